#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "search/search.hpp"

namespace convtune {

// Tells an observer of problems that are tuned side by side as if they were tuned one after another: what happens to
// one is held back until all before it have finished. Any thread may bring news.
class OrderedNews : public SearchObserver {
 public:
  OrderedNews(SearchObserver& observer, size_t problems) : observer_(observer), held_(problems) {}

  void problem_started(size_t index) override;
  void trial_stored(const Trial& trial, const SearchProgress& progress) override;
  void problem_finished(size_t index, const SearchResult& result) override;

  // Those that the observer has been told, once no more news can come.
  std::vector<SearchResult> take_results() { return std::move(results_); }

 private:
  void tell(size_t index, std::function<void()> news);

  SearchObserver& observer_;
  std::mutex mutex_;
  std::vector<std::deque<std::function<void()>>> held_;  // for each problem
  std::vector<SearchResult> results_;                    // so its size is the problem whose turn it is
};

}  // namespace convtune
