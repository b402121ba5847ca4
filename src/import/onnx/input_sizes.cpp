#include "import/onnx/input_sizes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune::onnx_import {
namespace {

using Dimension = onnx::TensorShapeProto::Dimension;

const auto& dimensions_of(const onnx::ValueInfoProto& info) { return info.type().tensor_type().shape().dim(); }
// Some exporters write 0 or -1 for an open size, or give all of them the name "?".
bool is_open(const Dimension& dimension) { return dimension.dim_value() < 1; }
bool has_name(const Dimension& dimension) { return !dimension.dim_param().empty() && dimension.dim_param() != "?"; }

// The first, unless an axis's name says otherwise, as in a sequence-first model.
int batch_axis(const onnx::ValueInfoProto& info) {
  const auto& dimensions = dimensions_of(info);
  const auto named = std::find_if(dimensions.begin(), dimensions.end(), [](const Dimension& dimension) {
    return lowercase(dimension.dim_param()).find("batch") != std::string::npos;
  });
  return named == dimensions.end() ? 0 : static_cast<int>(named - dimensions.begin());
}

// Models that are exported without their parameters take them as inputs.
std::set<std::string_view> weight_inputs(const onnx::GraphProto& graph, const std::vector<ModelInput>& inputs) {
  std::set<std::string_view> stacks;
  for (const ModelInput& input : inputs) {
    if (dimensions_of(*input.info).size() > 2) stacks.insert(input.info->name());
  }
  std::set<std::string_view> weights;
  for (const onnx::NodeProto& node : graph.node()) {
    const std::string& op = node.op_type();
    if (node.input_size() < 2) continue;
    if (op == "Conv" || op == "ConvTranspose" || op == "Gemm" || (op == "MatMul" && !stacks.contains(node.input(1)))) {
      weights.insert(node.input(1));
    }
  }
  return weights;
}

// If no batch is open, it is the first axis of the first input that has several, and of all that agree with it.
void find_fixed_batch(const onnx::GraphProto& graph, i64 batch, InputSizes& sizes) {
  const std::set<std::string_view> weights = weight_inputs(graph, sizes.inputs);
  std::vector<ModelInput*> batched;
  for (ModelInput& input : sizes.inputs) {
    const auto& dimensions = dimensions_of(*input.info);
    if (weights.contains(input.info->name())) continue;
    if (!input.info->type().tensor_type().has_shape()) return;
    if (!dimensions.empty() && is_open(dimensions[batch_axis(*input.info)])) return;
    if (dimensions.size() > 1) batched.push_back(&input);
  }
  if (batched.empty()) {
    sizes.notices.emplace_back("--batch changes nothing, since no input has a batch axis.");
    return;
  }
  const i64 own = dimensions_of(*batched[0]->info)[0].dim_value();
  if (own == batch) return;
  for (ModelInput* input : batched) input->has_fixed_batch = dimensions_of(*input->info)[0].dim_value() == own;
  sizes.replaced_batch = own;
  sizes.notices.push_back(fmt::format("The model's batch is taken to be {}, the first axis of '{}' {}, and becomes {}.",
                                      own, batched[0]->info->name(), stated_text(*batched[0]->info), batch));
}

InputShapes shapes_by_name(InputShapes shapes, const std::vector<ModelInput>& inputs) {
  std::set<std::string_view> names;
  for (const ModelInput& input : inputs) names.insert(input.info->name());
  if (inputs.size() == 1 && shapes.size() == 1 && shapes.contains("")) return {{inputs[0].info->name(), shapes[""]}};
  for (const auto& [name, shape] : shapes) {
    if (names.contains(name)) continue;
    const std::string known =
        names.empty() ? "it takes none" : fmt::format("its inputs are '{}'", fmt::join(names, "', '"));
    throw BadInput(name.empty() ? fmt::format("say which input is meant, as NAME=...: {}", known)
                                : fmt::format("it has no input '{}': {}", name, known));
  }
  return shapes;
}

void take_given_shape(ModelInput& input, const Shape& given, const ImportOptions& options, InputSizes& sizes) {
  const std::optional<i64> batch = options.batch;
  const onnx::ValueInfoProto& info = *input.info;
  const auto& dimensions = dimensions_of(info);
  const auto mismatch = [&](std::string_view cause) {
    return BadInput(fmt::format("the input '{}' is {} in the model, but is given as {}{}", info.name(),
                                stated_text(info), given, cause));
  };
  input.shape = given;
  if (!info.type().tensor_type().has_shape()) return;
  if (dimensions.size() != std::ssize(given)) throw mismatch("");
  for (int i = 0; i < dimensions.size(); ++i) {
    const Dimension& dimension = dimensions[i];
    const bool is_batch = i == batch_axis(info) && (input.has_fixed_batch || is_open(dimension));
    if (is_batch && batch && given[i] != *batch) throw mismatch(fmt::format(", while --batch is {}", *batch));
    if (is_batch && input.has_fixed_batch) {
      input.shape[i] = dimension.dim_value();
    } else if (!is_open(dimension) && given[i] != dimension.dim_value()) {
      if (!options.min_shapes.empty() || !options.max_shapes.empty())
        throw mismatch(fmt::format("; {}", kNeedsOpenAxes));
      throw mismatch(i == 0 && !batch && given.size() > 1 ? "; --batch replaces a fixed batch" : "");
    } else if (has_name(dimension)) {
      const i64 size = sizes.named.emplace(dimension.dim_param(), given[i]).first->second;
      if (size != given[i]) throw mismatch(fmt::format(", while '{}' is {} elsewhere", dimension.dim_param(), size));
    }
  }
}

Shape shape_from_model(const onnx::ValueInfoProto& info, i64 batch, const InputSizes& sizes) {
  if (!info.type().tensor_type().has_shape()) {
    throw BadInput(fmt::format("the input '{}' has no shape; give one with --shapes", info.name()));
  }
  Shape shape;
  for (const Dimension& dimension : dimensions_of(info)) {
    const auto named = sizes.named.find(dimension.dim_param());
    if (is_open(dimension) && named == sizes.named.end() && std::ssize(shape) != batch_axis(info)) {
      throw BadInput(fmt::format("the input '{}' {} leaves axis {} open; give its sizes with --shapes", info.name(),
                                 stated_text(info), shape.size()));
    }
    shape.push_back(!is_open(dimension) ? dimension.dim_value() : named != sizes.named.end() ? named->second : batch);
  }
  return shape;
}

}  // namespace

std::string stated_text(const onnx::ValueInfoProto& info) {
  std::vector<std::string> sizes;
  for (const Dimension& size : dimensions_of(info)) {
    sizes.push_back(!is_open(size) ? std::to_string(size.dim_value()) : has_name(size) ? size.dim_param() : "?");
  }
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

std::string axis_identity(const onnx::ValueInfoProto& info, size_t axis) {
  const auto place = static_cast<int>(axis);
  const bool is_named = place < dimensions_of(info).size() && has_name(dimensions_of(info)[place]);
  return is_named ? "name " + dimensions_of(info)[place].dim_param() : fmt::format("axis {} of {}", axis, info.name());
}

std::optional<Shape> InputSizes::stated_shape(const onnx::ValueInfoProto& info) const {
  if (!info.type().tensor_type().has_shape()) return std::nullopt;
  Shape shape;
  for (const Dimension& dimension : dimensions_of(info)) {
    if (is_open(dimension) && !named.contains(dimension.dim_param())) return std::nullopt;
    shape.push_back(is_open(dimension) ? named.at(dimension.dim_param()) : dimension.dim_value());
  }
  return shape;
}

InputSizes input_sizes(const onnx::GraphProto& graph, const ImportOptions& options) {
  if (options.batch && (*options.batch < 1 || *options.batch > Graph::kMostElements)) {
    throw BadInput(fmt::format("a batch of {} is out of range", *options.batch));
  }
  InputSizes sizes;
  std::set<std::string_view> initialized;
  for (const onnx::TensorProto& tensor : graph.initializer()) initialized.insert(tensor.name());
  for (const onnx::ValueInfoProto& info : graph.input()) {
    if (!initialized.contains(info.name())) sizes.inputs.push_back({&info});
  }
  if (options.batch) find_fixed_batch(graph, *options.batch, sizes);

  const InputShapes given = shapes_by_name(options.shapes, sizes.inputs);
  std::vector<ModelInput*> others;
  for (ModelInput& input : sizes.inputs) {
    if (const auto shape = given.find(input.info->name()); shape != given.end()) {
      take_given_shape(input, shape->second, options, sizes);
    } else if (options.needs_every_input) {
      throw BadInput(fmt::format("the input '{0}' is not given; add --input {0}=FILE.npy", input.info->name()));
    } else if (input.info->type().has_tensor_type()) {
      others.push_back(&input);
    }
  }
  // Every batch is named before any shape is read, since its name may recur on another axis of an earlier input.
  const i64 batch = options.batch.value_or(1);
  bool fills_batch = false;
  for (const ModelInput* input : others) {
    if (dimensions_of(*input->info).empty()) continue;
    const Dimension& dimension = dimensions_of(*input->info)[batch_axis(*input->info)];
    fills_batch |= has_name(dimension) ? sizes.named.emplace(dimension.dim_param(), batch).second : is_open(dimension);
  }
  for (ModelInput* input : others) input->shape = shape_from_model(*input->info, batch, sizes);
  if (fills_batch && !options.batch) {
    sizes.notices.emplace_back("The model leaves its batch open, so it is 1; --batch changes that.");
  }
  return sizes;
}

}  // namespace convtune::onnx_import
