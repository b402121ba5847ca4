#pragma once

#include <onnx.pb.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "import/onnx.hpp"

namespace convtune::onnx_import {

inline constexpr std::string_view kNeedsOpenAxes =
    "a range needs a model that leaves its axes open, as `dynamic_axes` does in torch.onnx.export";

struct ModelInput {
  const onnx::ValueInfoProto* info = nullptr;
  Shape shape{};                 // at the model's own batch, if that is fixed
  bool has_fixed_batch = false;  // as its first axis, which ImportOptions::batch replaces
};

// The sizes of a model's inputs, from what the model states and what the user gives.
struct InputSizes {
  std::vector<ModelInput> inputs;    // without those that have an initializer, which are weights
  std::map<std::string, i64> named;  // the sizes that the model leaves open under a name
  std::vector<SizeRange> ranges;     // of the sizes in `inputs` that vary
  std::optional<i64> replaced_batch;
  std::vector<std::string> notices;

  // Nothing if the value has no shape, or one with a size that the inputs do not decide.
  std::optional<Shape> stated_shape(const onnx::ValueInfoProto& info) const;
};

std::string stated_text(const onnx::ValueInfoProto& info);  // "[batch, 3, ?, ?]"
// The same for all the axes that move together, and different for any other.
std::string axis_identity(const onnx::ValueInfoProto& info, size_t axis);

// Throws BadInput if a size stays open, or the options contradict the model.
InputSizes input_sizes(const onnx::GraphProto& graph, const ImportOptions& options);

}  // namespace convtune::onnx_import
