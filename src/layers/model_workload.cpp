#include "layers/model_workload.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "import/onnx.hpp"
#include "import/workload.hpp"
#include "import/workload/readers.hpp"
#include "layers/arguments.hpp"
#include "layers/model_layers.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

ImportedModel import_leniently(const std::filesystem::path& path, const ProblemFlags& flags) {
  ImportOptions options{.lenient = true};
  if (flags.shapes) options.shapes = parse_input_shapes(*flags.shapes);
  // As the M of a GEMM, to have it checked as any --batch is.
  if (flags.batch) options.batch = parse_product({.gemm = "1,1,1", .batch = flags.batch}).batch;
  return import_onnx(path, options);
}

std::string defaults_notice(const ProblemFlags& overrides) {
  if (overrides.dtype) return "The model is tuned as NHWC; --layout changes that.";
  if (overrides.layout) return "The model is tuned as f16; --dtype changes that.";
  return "The model is tuned as f16 NHWC; --dtype and --layout change that.";
}

std::string place_of_node(const std::string& name) { return fmt::format("node '{}'", name); }

// Erases from `found` the layers that the workload leaves out.
Workload workload_of(const ImportedModel& model, ModelLayers& found, ProblemFlags overrides) {
  if (overrides.weight_dtype)
    throw BadInput("--weight-dtype does not apply to a model. Quantise its weights, and use `convtune compile`.");
  overrides.batch.reset();  // the import has applied these two
  overrides.shapes.reset();
  const Operation pass = take_pass(overrides).value_or(Operation::fprop);
  Drafts drafts{.notices = model.notices, .may_mix_kinds = true};
  for (const std::string& notice : found.notices) drafts.note(notice);
  if (!overrides.dtype || !overrides.layout) drafts.note(defaults_notice(overrides));
  check_layer_count(found.layers.size());
  std::erase_if(found.layers, [&](const ModelLayer& layer) {
    const std::string& name = layer.product().name;
    try {
      check(layer.problem);
      if (layer.problem.is_gemm() && pass != Operation::fprop) throw BadInput("--op applies only to convolutions");
      ProblemFlags flags = flags_in_json(Json(layer.problem));
      flags.out_dtype.reset();  // these two follow --dtype and --epilogue
      if (layer.problem.epilogue.beta == 1) flags.beta.reset();
      drafts.add({name, place_of_node(name), pass_of(flags, pass)});
      return false;
    } catch (const BadInput& error) {
      drafts.left_out.push_back({name, error.what()});
      return true;
    }
  });
  drafts.left_out.insert(drafts.left_out.end(), found.left_out.begin(), found.left_out.end());
  return resolve(std::move(drafts), overrides);
}

}  // namespace

Workload read_workload_or_model(const std::filesystem::path& path, const ProblemFlags& overrides) {
  if (!is_onnx_model(path)) return read_workload(path, overrides);
  refuse_shape_flags(overrides);
  ImportedModel model = import_leniently(path, overrides);
  ModelLayers found = find_layers(model);
  return at_place(path.string(), [&] { return workload_of(model, found, overrides); });
}

std::vector<ModelNode> read_model_nodes(const std::filesystem::path& path, const ProblemFlags& overrides) {
  ProblemFlags others = overrides;
  for (const auto harmless : {&ProblemFlags::batch, &ProblemFlags::shapes, &ProblemFlags::layout, &ProblemFlags::dtype,
                              &ProblemFlags::out_dtype, &ProblemFlags::accumulate}) {
    (others.*harmless).reset();
  }
  if (others != ProblemFlags{}) {
    throw BadInput(
        fmt::format("{}: its weights fit only the layers that it shows; give no problem flags but --batch, --shapes, "
                    "--layout, --dtype, --out-dtype and --accumulate",
                    path.string()));
  }
  ImportedModel model = import_leniently(path, overrides);
  ModelLayers found = find_layers(model);
  return at_place(path.string(), [&] {
    std::vector<ModelNode> nodes;
    for (const Layer& stated : workload_of(model, found, overrides).layers) {
      const ModelLayer& layer = found.layers.at(nodes.size());
      nodes.push_back(at_place(place_of_node(stated.name), [&] { return with_arguments(model.graph, layer, stated); }));
    }
    return nodes;
  });
}

}  // namespace convtune
