#pragma once

#include <map>
#include <string>
#include <vector>

#include "import/onnx/input_sizes.hpp"

namespace convtune::onnx_import {

// The axes of a model's inputs that vary between ImportOptions::min_shapes and max_shapes, and what the model's
// operators have been found to demand of them.
class SizeRanges {
 public:
  // Throws BadInput if the shapes contradict the model or each other.
  SizeRanges(const onnx::GraphProto& graph, const ImportOptions& options);

  // With formulas for the sizes that vary. Throws BadInput, naming an axis, if the model cannot take a given size.
  InputSizes sizes() const;

  // Narrows the ranges to the sizes at which each difference is 0, or ties two of them together. Returns whether that
  // changed anything.
  bool demand_zero(const std::vector<Size>& differences);

 private:
  struct RangedAxis {
    size_t input, axis;
    std::string range;
  };

  SizeRange& range_named(const std::string& name);
  bool tie(Size difference);

  InputSizes typical_;
  std::vector<RangedAxis> axes_;
};

}  // namespace convtune::onnx_import
