#pragma once

#include "problem/product_problem.hpp"

namespace convtune {

struct PackedMatrix {
  HostTensor bytes;
  double error = 0;  // the norm of the change that quantising made, over the matrix's norm
};

// Quantises a GEMM's B, which has the problem's b_shape(), and packs it. Each group takes the scale with the least
// error among those that put its extremes on levels, so weights that were quantised before keep their values.
// Throws BadInput for a value that is not finite.
PackedMatrix packed_matrix(const ProductProblem& problem, const HostTensor& matrix);

}  // namespace convtune
