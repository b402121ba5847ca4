#include "search/ordered_news.hpp"

#include <utility>

namespace convtune {

void OrderedNews::problem_started(size_t index) {
  tell(index, [this, index] { observer_.problem_started(index); });
}

void OrderedNews::trial_stored(const Trial& trial, const SearchProgress& progress) {
  tell(progress.problem, [this, trial, progress] { observer_.trial_stored(trial, progress); });
}

void OrderedNews::problem_finished(size_t index, const SearchResult& result) {
  tell(index, [this, index, result] { observer_.problem_finished(index, results_.emplace_back(result)); });
}

void OrderedNews::tell(size_t index, std::function<void()> news) {
  const std::lock_guard lock(mutex_);
  held_.at(index).push_back(std::move(news));
  while (results_.size() < held_.size() && !held_[results_.size()].empty()) {
    auto& due = held_[results_.size()];
    const std::function<void()> next = std::move(due.front());
    due.pop_front();
    next();
  }
}

}  // namespace convtune
