#include "search/strategy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <utility>

#include "search/model_strategy.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

class ExhaustiveStrategy : public Strategy {
 public:
  explicit ExhaustiveStrategy(size_t candidates) : left_(candidates) {}

  std::vector<size_t> propose(const std::vector<Timing>& /*timings*/, size_t /*pending*/) override {
    std::vector<size_t> all(std::exchange(left_, 0));
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  size_t still_to_propose() const override { return left_; }

 private:
  size_t left_;
};

}  // namespace

std::unique_ptr<Strategy> make_strategy(const std::string& name, const std::vector<Candidate>& candidates, i64 topk,
                                        bool measuring) {
  if (name == "model") {
    return std::make_unique<ModelStrategy>(candidates, measuring ? measuring_quotas(topk) : offline_quotas(topk));
  }
  if (name == "exhaustive") return std::make_unique<ExhaustiveStrategy>(candidates.size());
  throw BadInput(fmt::format("there is no strategy '{}'; choose from {}", name, fmt::join(strategy_names(), ", ")));
}

std::vector<std::string> strategy_names() { return {"model", "exhaustive"}; }

}  // namespace convtune
