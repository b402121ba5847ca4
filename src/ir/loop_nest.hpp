#pragma once

#include <string>
#include <vector>

#include "ir/expr.hpp"
#include "ir/size_formula.hpp"
#include "support/json.hpp"

namespace convtune {

// A map, a reduction, a pool, a norm or a softmax, as loops over flat arrays. For example, a softmax over the rows of
// a 100 x 64 matrix has the parallel axis i0 < 100, the reduced axis i1 < 64, and one output:
//
//   out[64 * i0 + i1] = e / sum(e),  where x = in[64 * i0 + i1] and e = exp(x - maximum(x))
//
// Each point of the parallel axes is a *row*, and every reduction in a row runs over all the reduced axes.
struct LoopNest {
  struct Input {
    DataType dtype = DataType::f32;
    Size elements = 0;  // from its pointer to the last element that may be read

    bool operator==(const Input&) const = default;
  };

  // One element for each row or, if the offset mentions a reduced axis, for each point. No element is written twice.
  // Some may not be written at all, as when the output is a slice of a wider tensor, and those must be left alone.
  struct Output {
    DataType dtype = DataType::f32;
    Size elements = 0;  // from its pointer to the last element that is written
    Expr offset{};
    Expr value{};

    bool operator==(const Output&) const = default;
  };

  Shape parallel;  // axes 0, 1, ...
  Shape reduced;   // the axes after those
  std::vector<Input> inputs;
  std::vector<Output> outputs;

  Shape extents() const;               // of all axes
  std::uint64_t reduced_axes() const;  // as a mask for Expr::axes
  bool is_per_point(const Output& output) const { return (output.offset.axes() & reduced_axes()) != 0; }
  // Each output's offset, then its value.
  Exprs roots() const;
  void set_roots(const Exprs& roots);

  double least_traffic_bytes() const;  // each value that is needed read once, each output written once
  double flops() const;

  bool operator==(const LoopNest&) const = default;
};

// Throws BadInput unless the nest is well formed, and every access provably lies within its array or has a guard.
void check(const LoopNest& nest);

// The same computation in a normal form, so that equal jobs are equal nests. Axes are split where that removes a
// division, sorted from the largest stride to the smallest, and merged where they are contiguous in every array.
LoopNest normalised(LoopNest nest);

LoopNest with_sizes(LoopNest nest, const SizeValues& values);

// For people: one line for each output.
std::string to_string(const LoopNest& nest);

// Exact. Reading throws BadInput, or Json's own exceptions.
void to_json(Json& json, const LoopNest& nest);
void from_json(const Json& json, LoopNest& nest);

}  // namespace convtune
