#pragma once

#include "problem/problem.hpp"
#include "problem/regime.hpp"

namespace convtune {

enum class TestData { normal, integers, uniform, ones };

TestData as_test_data(TimingData data);
// Throws BadInput if a right kernel could fail the check on such data.
void require_checkable(const Problem& problem, TimingData data);

// What the random numbers of each tensor are multiplied by.
struct Spread {
  float operands = 1;
  float scales = 1;
  float biases = 1;
  float residual = 1;
};

// Before it is rounded, an output may be off by relative * (|wanted| + typical).
struct Tolerance {
  float relative = 0;
  float typical = 0;  // the root mean square of the longest sums, scaled, or of what is added to them if that is larger
};

Spread spread_of(const Problem& problem, TestData data);
Tolerance tolerance_of(const Problem& problem, TestData data);

}  // namespace convtune
