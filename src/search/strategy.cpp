#include "search/strategy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "search/model_strategy.hpp"
#include "search/random_strategies.hpp"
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

constexpr size_t kWiderForDraws = 4;

void require_strategy(const std::string& name) {
  const std::vector<std::string> names = strategy_names();
  if (std::find(names.begin(), names.end(), name) != names.end()) return;
  throw BadInput(fmt::format("there is no strategy '{}'; choose from {}", name, fmt::join(names, ", ")));
}

bool draws_at_random(const std::string& name) { return name == "random" || name == "evolution"; }

}  // namespace

std::unique_ptr<Strategy> make_strategy(const std::string& name, const std::vector<Candidate>& candidates,
                                        const StrategyOptions& options) {
  require_strategy(name);
  if (draws_at_random(name)) {
    const size_t draws = options.has_budget ? candidates.size() : kDrawsForEachTopk * options.topk;
    if (name == "random") return std::make_unique<RandomStrategy>(candidates, draws, options.seed);
    return std::make_unique<EvolutionStrategy>(candidates, draws, options.seed);
  }
  if (name == "exhaustive") return std::make_unique<ExhaustiveStrategy>(candidates.size());
  const auto quotas_for = !options.measuring       ? offline_quotas
                          : options.is_one_of_many ? sparing_quotas
                                                   : measuring_quotas;
  return std::make_unique<ModelStrategy>(candidates, quotas_for(options.topk), options);
}

SpaceOptions space_for_strategy(const std::string& name, SpaceOptions space) {
  require_strategy(name);
  if (draws_at_random(name)) space.shortlist *= kWiderForDraws;
  return space;
}

std::vector<std::string> strategy_names() { return {"model", "exhaustive", "random", "evolution"}; }

size_t differing_parameters(const Config& one, const Config& other) {
  return std::count_if(one.entries().begin(), one.entries().end(), [&](const Config::Entry& entry) {
    const Value* value = other.find(entry.first);
    return value == nullptr || *value != entry.second;
  });
}

}  // namespace convtune
