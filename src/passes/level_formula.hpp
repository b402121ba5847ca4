#pragma once

#include "ir/expr.hpp"

namespace convtune {

// An epilogue whose result is stored as a level: formula(variable(0) + offset, variable(1)).
struct LevelFormula {
  Expr formula;
  double offset = 0;
};

// The same function of variable(0) and variable(1) in few operations. Scales and zero points are multiplied out, and
// the rounding and saturation that the store repeats are dropped. Most layers are then left with no constant of their
// own, and so share a kernel: a ReLU between any two scales becomes max(variable(0), 0).
LevelFormula simplified_for_store(const Expr& level, DataType dtype);

}  // namespace convtune
