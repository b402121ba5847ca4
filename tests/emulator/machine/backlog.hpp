#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

namespace convtune::emulator {

// Asynchronous operations, committed in groups. None takes effect until a wait demands it.
class Backlog {
 public:
  void add(std::function<void()> operation) { operations_.push_back(std::move(operation)); }
  void commit() { group_ends_.push_back(issued()); }

  void wait_until_pending(std::size_t groups) {
    if (group_ends_.size() > groups) complete_first(group_ends_[group_ends_.size() - 1 - groups]);
  }

  void complete_first(std::size_t count) {
    while (completed_ < count) std::exchange(operations_[completed_++], nullptr)();
  }

  std::size_t issued() const { return operations_.size(); }
  bool is_complete() const { return completed_ == issued(); }

 private:
  std::vector<std::function<void()>> operations_;
  std::vector<std::size_t> group_ends_;
  std::size_t completed_ = 0;
};

}  // namespace convtune::emulator
