#pragma once

#include <string>
#include <vector>

#include "problem/problem.hpp"

namespace convtune {

// Small problems that between them have every operation, type, layout and epilogue, and every shape of tile.
std::vector<ProductProblem> awkward_problems();

// Counts through a box, last axis fastest. False after its last place.
inline bool advance(Shape& place, const Shape& box) {
  for (size_t axis = box.size(); axis-- > 0; place[axis] = 0) {
    place[axis] += 1;
    if (place[axis] < box[axis]) return true;
  }
  return false;
}

// The bytes of a call's inputs, with the gaps that their pitches leave.
struct HostInputs {
  explicit HostInputs(const ProductProblem& problem);

  std::string a, b, bias, residual;
};

std::vector<double> values_of(DataType type, const std::string& bytes);
// In the order of b_shape(), also if they are packed.
std::vector<double> weights_of(const ProductProblem& problem, const std::string& bytes);

// A tensor's dense bytes at a pitch, with kPoison in the gaps, and the reverse.
std::string with_gaps(const std::string& dense, const TensorType& type, i64 pitch);
std::string without_gaps(const std::string& spread, const TensorType& type, i64 pitch);

// The unrounded outputs, without gaps, from the definition of each operation.
std::vector<double> outputs_by_definition(const ProductProblem& problem, const HostInputs& inputs);
// The same, with sums that start from these, if there are any.
std::vector<double> outputs_from_sums(const ProductProblem& problem, const HostInputs& inputs,
                                      const std::vector<double>& first_sums);

// With `sum` for variable(0), and `residual` for variable(1).
double formula_at(const Expr& formula, double sum, double residual);

// Fails the test unless the reference's outputs for normal data are well within even the tightest tolerance.
void expect_float64_agrees(const ProductProblem& problem, const HostInputs& inputs,
                           const std::vector<float>& reference);

}  // namespace convtune
