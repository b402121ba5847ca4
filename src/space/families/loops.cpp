#include "space/family.hpp"
#include "space/loops/kernels.hpp"

namespace convtune {
namespace {

// Both families of loop nests. They differ only in their parameters.
class LoopFamily final : public DirectFamily {
 public:
  explicit LoopFamily(bool reduces) : reduces_(reduces) {}

  std::string_view name() const override { return reduces_ ? "reduce" : "map"; }

  bool takes(const Problem& problem) const override {
    return problem.as<LoopProblem>() != nullptr && problem.as<LoopProblem>()->reduces() == reduces_;
  }

  Assessor assessor(const Problem& problem, const Device& device) const override {
    return [survey = loops::Survey(problem.as<LoopProblem>()->nest), &device](const Config& config) {
      loops::Schedule unused;
      return plan_schedule(survey, device, config, unused);
    };
  }

  Recipe build(const Problem& problem, const Device& device, const Config& config) const override {
    const loops::Survey survey(problem.as<LoopProblem>()->nest);
    loops::Schedule schedule;
    plan_schedule(survey, device, config, schedule);
    return build_kernels(survey, schedule);
  }

 private:
  bool reduces_;
};

}  // namespace

const DirectFamily& map_family() {
  static const LoopFamily family(false);
  return family;
}

const DirectFamily& reduce_family() {
  static const LoopFamily family(true);
  return family;
}

}  // namespace convtune
