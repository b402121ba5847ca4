#include "search/budgets.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "space/cost.hpp"

namespace convtune {
namespace {

constexpr double kLeastKernelUs = 2;

// Roughly: its rests, and about 500 calls, which the timer cuts short after a second.
Seconds final_round_time(const Candidate& leader) {
  return Seconds(0.1 + std::min(1.0, 500 * leader.predicted_us / 1e6));
}

}  // namespace

Budgets::Budgets(const std::vector<Problem>& problems, const SearchOptions& options)
    : trials_(options.trials), time_limit_s_(options.time_limit_s) {
  // Not the GPU in use, since a finished search must be recognised before the driver has started.
  const Device typical = target_device(SearchOptions().target);
  for (size_t index = 0; index < problems.size(); ++index) {
    const i64 count = options.counts.empty() ? 1 : options.counts.at(index);
    workload_us_.push_back(real(count) * (kLeastKernelUs + roofline_us(problems[index], typical)));
  }
}

double Budgets::share_from(size_t first, size_t index) const {
  const auto start = workload_us_.begin() + static_cast<std::ptrdiff_t>(first);
  return workload_us_[index] / std::accumulate(start, workload_us_.end(), 0.0);
}

Budget Budgets::of(size_t index, const Candidate* leader) const {
  const double share = share_from(index, index);
  Budget budget;
  if (trials_) {
    const i64 after_one_each = *trials_ - trials_spent_ - static_cast<i64>(workload_us_.size() - index);
    budget.trials = 1 + std::llround(share * real(std::max<i64>(0, after_one_each)));
  }
  if (time_limit_s_) {
    const Seconds time = share * (Seconds(*time_limit_s_) - (Clock::now() - began_));
    budget.time = leader == nullptr ? time : time - std::min(time / 2, final_round_time(*leader));
  }
  return budget;
}

}  // namespace convtune
