#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>
#include <sstream>
#include <vector>

#include "support/integers.hpp"

namespace convtune {

// Tries the same cases every time, unless RC_PARAMS chooses others, as in "seed=7 max_success=100000".
template <typename Property>
void expect_property(int cases, const Property& property) {
  rc::detail::TestParams parameters;
  parameters.seed = 1;
  parameters.maxSuccess = cases;
  const rc::detail::TestResult result =
      std::getenv("RC_PARAMS") == nullptr ? rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters)
                                          : rc::detail::checkTestable(property, rc::detail::TestMetadata());
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

// These draw within a property, and shrink towards the least or the first.
inline i64 any_between(i64 least, i64 most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

inline bool any_flag() { return any_between(0, 1) == 1; }

template <typename Item>
Item any_of(const std::vector<Item>& items) {
  return items.at(any_between(0, std::ssize(items) - 1));
}

}  // namespace convtune
