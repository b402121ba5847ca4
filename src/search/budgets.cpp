#include "search/budgets.hpp"

#include <algorithm>
#include <cmath>

#include "space/cost.hpp"

namespace convtune {
namespace {

constexpr double kLeastKernelUs = 2;

// Roughly: its rests, and about 500 calls, which the timer cuts short after a second.
Seconds final_round_time(const Candidate& leader) {
  return Seconds(0.1 + std::min(1.0, 500 * leader.predicted_us / 1e6));
}

}  // namespace

double estimated_us(const Problem& problem) {
  static const Device typical = target_device(kDefaultTarget);
  return kLeastKernelUs + roofline_us(problem, typical);
}

Budgets::Budgets(const std::vector<Problem>& problems, const SearchOptions& options)
    : trials_(options.trials), time_limit_s_(options.time_limit_s) {
  for (size_t index = 0; index < problems.size(); ++index) {
    const i64 count = options.counts.empty() ? 1 : options.counts.at(index);
    accounts_.push_back({.workload_us = real(count) * estimated_us(problems[index])});
  }
}

double Budgets::share_of_all(size_t index) const {
  double all_us = 0;
  for (const Account& account : accounts_) all_us += account.workload_us;
  return accounts_[index].workload_us / all_us;
}

double Budgets::share_of_waiting(size_t index) const {
  double waiting_us = 0;
  for (const Account& account : accounts_) waiting_us += account.waiting ? account.workload_us : 0;
  return accounts_[index].workload_us / waiting_us;
}

std::optional<size_t> Budgets::trials_of(size_t index) const {
  if (!trials_) return std::nullopt;
  i64 after_one_each = *trials_;
  for (const Account& account : accounts_) after_one_each -= account.waiting ? 1 : account.trials;
  return 1 + std::llround(share_of_waiting(index) * real(std::max<i64>(0, after_one_each)));
}

Budget Budgets::start(size_t index, const Candidate* leader) {
  Budget budget{.trials = trials_of(index), .time = std::nullopt};
  Account& account = accounts_[index];
  if (time_limit_s_) {
    const Seconds now = Clock::now() - began_;
    const Seconds left = Seconds(*time_limit_s_) - now;
    Seconds unclaimed = static_cast<double>(side_by_side_) * left;
    for (const Account& other : accounts_) unclaimed -= std::max(other.due - now, Seconds(0));
    const Seconds time = std::min(left, share_of_waiting(index) * unclaimed);
    account.due = now + time;
    budget.time = leader == nullptr ? time : time - std::min(time / 2, final_round_time(*leader));
  }
  account.waiting = false;
  account.trials = static_cast<i64>(budget.trials.value_or(0));
  return budget;
}

void Budgets::finish(size_t index, size_t trials) {
  accounts_[index] = {
      .workload_us = accounts_[index].workload_us, .waiting = false, .trials = static_cast<i64>(trials)};
}

}  // namespace convtune
