#pragma once

#include <optional>
#include <string>

#include "support/error.hpp"

namespace convtune {

// Most engines refuse most problems, so a refusal matters only when nothing is left.
class Refusals {
 public:
  template <typename Action>
  void attempt(const Action& action) {
    try {
      action();
    } catch (const Error& error) {
      if (!first_) first_ = error.what();
    }
  }

  void add(const Refusals& later) {
    if (!first_) first_ = later.first_;
  }

  std::string first() const { return first_.value_or("it offers none"); }

 private:
  std::optional<std::string> first_;
};

}  // namespace convtune
