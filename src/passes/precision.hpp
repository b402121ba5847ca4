#pragma once

#include <optional>
#include <set>

#include "passes/rebuilder.hpp"

namespace convtune {

struct Precision {
  // Of inner reals: f16, bf16 or f32. By default each keeps the type that the model gives it.
  std::optional<DataType> inner{};
  bool tf32_products = false;  // f32 operands are multiplied as tf32
  std::set<ValueId> wide{};    // nodes of the imported graph that stay in f32, since a narrower type would harm them
  bool exact_convolutions = false, exact_matmuls = false;  // exceptions to tf32_products
};

// The type in which each node of an imported graph is stored, if it is stored at all. Inputs and 8-bit tensors keep
// theirs, and statistics are f32. For a constant, it is the type in which a product would read it.
std::vector<DataType> storage_types(const Graph& imported, const Precision& precision);

// The graph with those types. It must be as it was imported. Outputs are converted to their own types at the end.
TracedGraph with_precision(const TracedGraph& old, const Precision& precision);

}  // namespace convtune
