#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "problem/problem.hpp"

namespace convtune {

// The problem flags as the user typed them; those not given are empty.
struct ProblemFlags {
  std::optional<std::string> shape{};
  std::optional<std::string> shape1d{};
  std::optional<std::string> shape3d{};
  std::optional<std::string> gemm{};
  std::optional<std::string> gemm_batch{};
  std::optional<std::string> alpha{};
  std::optional<std::string> beta{};
  std::optional<std::string> output_pad{};
  std::optional<std::string> accumulate{};
  std::optional<std::string> dilation{};
  std::optional<std::string> groups{};
  std::optional<std::string> pads{};
  std::optional<std::string> epilogue{};
  std::optional<std::string> dtype{};
  std::optional<std::string> out_dtype{};
  std::optional<std::string> op{};
  std::optional<std::string> layout{};
  std::optional<std::string> batch{};  // in place of the shape's N, or a GEMM's M
  std::optional<std::string> map{};
  std::optional<std::string> reduce{};
  std::optional<std::string> axes{};
  std::optional<std::string> shapes{};  // of the inputs of a map, a reduction or an ONNX model
  std::optional<std::string> weight_dtype{};
  std::optional<std::string> group_size{};
  bool trans_a = false;
  bool trans_b = false;

  bool operator==(const ProblemFlags&) const = default;
};

// A problem flag that takes a value; --trans-a and --trans-b take none.
struct ValueFlag {
  enum class Kind { any, product, convolution, gemm, loops };

  std::string_view name;  // "out-dtype"
  std::optional<std::string> ProblemFlags::*field;
  Kind applies_to = Kind::any;
};

const std::vector<ValueFlag>& value_flags();

// Those of --shape, --shape1d, --shape3d, --gemm, --map and --reduce that are given.
std::vector<std::string_view> shape_flags_in(const ProblemFlags& flags);

// The result has passed check(). Throws BadInput, also when there is no shape.
Problem parse_problem(const ProblemFlags& flags);
// The same, for a convolution or a GEMM.
ProductProblem parse_product(const ProblemFlags& flags);

}  // namespace convtune
