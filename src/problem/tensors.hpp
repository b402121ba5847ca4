#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "problem/problem.hpp"

namespace convtune {

// One tensor of a problem's call, as users are told about it.
struct TensorInfo {
  std::string_view argument;  // "a", "b", "bias", "residual" or "out"; or "t0", "t1", ...
  std::string meaning;        // "weight tensor"
  std::string axes;           // "[F][Kh][Kw][C/G]"
  Shape shape;
  DataType dtype;
  Strides strides{};  // in elements; empty if it is dense and in C order
  bool is_output = false;
  std::string name{};        // what the formula calls it, if that is not `argument`
  bool is_constant = false;  // it may be read while the kernel before still runs, which must not write it

  i64 span_bytes() const;  // from its first element to its last, with the gaps between
};

// Those that the problem uses, in the order of the call: a, b, bias, residual, out; or inputs, then outputs.
std::vector<TensorInfo> tensors_of(const Problem& problem);
std::optional<TensorInfo> find_tensor(const Problem& problem, std::string_view argument);

// What the call computes: "out = relu(conv(a, b) + bias), with f32 sums".
std::string formula(const Problem& problem);

}  // namespace convtune
