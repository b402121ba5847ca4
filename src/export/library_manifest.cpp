// library.json, and the weights that it lists.
#include <fmt/core.h>

#include <algorithm>

#include "export/json_parts.hpp"
#include "export/library_functions.hpp"

namespace convtune {
namespace {

Json name_or_null(const std::string& name) { return name.empty() ? Json() : Json(name); }

Json describe_kernel(const ExportedKernel& kernel) {
  return {{"device", kernel.device.name},
          {"arch", kernel.device.arch_name()},
          {"source", source_file(kernel)},
          {"params", parameters_with_family(kernel.trial.family, kernel.trial.config)},
          {"latency", or_null(kernel.trial.latency_ms)},
          {"measured", kernel.measured()},
          {"regime", to_string(kernel.trial.regime)},
          {"batches", kernel.batches()}};
}

Json describe_function(const LibraryFunction& function) {
  Json kernels = Json::array();
  for (const ExportedKernel* kernel : function.kernels) kernels.push_back(describe_kernel(*kernel));
  return {{"function", function.name},
          {"layer", name_or_null(function.layer.name)},
          {"dynamic", function.is_dynamic()},
          {"problem", function.layer.problem},
          {"computes", formula(function.layer.problem)},
          {"tensors", describe_tensors(function.layer.problem)},
          {"kernels", std::move(kernels)}};
}

// Adds its weights to `files`. A node that was never tuned has neither those nor a function.
Json describe_node(const ModelNode& node, const std::vector<LibraryFunction>& functions,
                   std::vector<OutputFile>& files) {
  const auto function = std::find_if(functions.begin(), functions.end(),
                                     [&](const LibraryFunction& each) { return each.layer.name == node.layer.name; });
  const auto file_of = [&](const std::optional<HostTensor>& tensor, std::string_view argument) {
    if (!tensor || function == functions.end()) return Json();
    files.push_back({fmt::format("weights/{}.{}.bin", function->name, argument), tensor->bytes});
    return Json(files.back().path.string());
  };
  return {{"node", node.layer.name},
          {"folded", node.folded},
          {"function", function == functions.end() ? Json() : Json(function->name)},
          {"values",
           {{"a", name_or_null(node.input)},
            {"b", name_or_null(node.weights_input)},
            {"bias", name_or_null(node.bias_input)},
            {"residual", name_or_null(node.residual)},
            {"out", name_or_null(node.output)}}},
          {"files", {{"b", file_of(node.weights, "b")}, {"bias", file_of(node.bias, "bias")}}}};
}

}  // namespace

std::vector<OutputFile> describe_library(const Library& library, const std::vector<LibraryFunction>& functions) {
  std::vector<OutputFile> files = {{kLibraryManifest, ""}};
  Json manifest = {{"format", "convtune library"}, {"version", 1}, {"name", library.name}};
  for (const LibraryFunction& function : functions) manifest["functions"].push_back(describe_function(function));
  for (const ModelNode& node : library.nodes) manifest["nodes"].push_back(describe_node(node, functions, files));
  files.front().text = dump_any_text(manifest, 2) + "\n";
  return files;
}

}  // namespace convtune
