#pragma once

#include "passes/rebuilder.hpp"

namespace convtune {

// Lets a convolution or a matrix product of two dequantised tensors multiply their 8-bit levels. A node after it then
// takes away what the first operand's zero point added, and applies both scales. A product stays in floating point if
// a scale varies along its sum, or its second operand's levels are not centred on zero.
TracedGraph with_quantised_products(const TracedGraph& old);

}  // namespace convtune
