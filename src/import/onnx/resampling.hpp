#pragma once

#include <string_view>

#include "ir/graph.hpp"

namespace convtune::onnx_import {

// The attributes of a Resize.
struct Resampling {
  std::string_view mode;
  std::string_view coordinates = "asymmetric";
  std::string_view rounding{};  // of the nearest mode; before opset 11 there is no choice
  double cubic_coefficient = -0.75;
  double outside_value = 0;
  bool excludes_outside = false;
  bool antialiases = false;
  // With aligned corners, ONNX spreads the samples over the unrounded length, but PyTorch over the output's.
  bool aligns_to_output = false;

  bool crops() const { return coordinates == "tf_crop_and_resize"; }
};

// An axis whose size varies, so that no table can hold its samples. A step along the output is `over / under` steps
// along the input.
struct VaryingAxis {
  size_t axis = 0;
  Size input, output;
  Size over = 1, under = 1;

  // These throw BadInput unless whole numbers can give the samples' places exactly.
  static VaryingAxis scaled(size_t axis, Size input, double scale);
  static VaryingAxis sized(size_t axis, Size input, Size output);
};

// Throws BadInput for the modes that need tables.
ValueId resample_varying_axis(Graph& graph, ValueId x, const Resampling& how, const VaryingAxis& along);

}  // namespace convtune::onnx_import
