#include "cli/model_files.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "cli/json_output.hpp"
#include "cli/tensor_files.hpp"
#include "cli/terminal.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

// The name is empty if there is none.
std::pair<std::string, std::string> name_and_path(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos) return {"", text};
  return {text.substr(0, equals), text.substr(equals + 1)};
}

size_t place_among(const std::vector<std::string>& names, const std::string& name, std::string_view role,
                   std::string_view owner) {
  if (name.empty() && names.size() == 1) return 0;
  if (const auto found = std::ranges::find(names, name); found != names.end()) return found - names.begin();
  const std::string known = names.empty() ? "It has none." : fmt::format("It has '{}'.", fmt::join(names, "', '"));
  if (!name.empty()) throw BadInput(fmt::format("the {} has no {} '{}'. {}", owner, role, name, known));
  throw BadInput(fmt::format("say which {0} of the {2} is meant, as --{0} NAME=FILE. {1}", role, known, owner));
}

}  // namespace

ModelInputs::ModelInputs(const std::vector<std::string>& given, std::string owner) : owner_(std::move(owner)) {
  for (const std::string& text : given) {
    const auto [name, path] = name_and_path(text);
    if (files_.contains(name)) {
      throw BadInput(name.empty() ? "say which input each file is, as --input NAME=FILE."
                                  : fmt::format("--input gives '{}' twice. Keep one.", name));
    }
    if (std::error_code absent; !std::filesystem::exists(path, absent) && std::filesystem::exists(text, absent)) {
      throw BadInput(fmt::format("'{0}' has a '=', so the input's name must come first, as in --input NAME={0}", text));
    }
    files_.emplace(name, load_npy(path));
  }
}

InputShapes ModelInputs::shapes() const {
  InputShapes shapes;
  for (const auto& [name, file] : files_) shapes[name] = file.header.shape;
  return shapes;
}

std::vector<const NpyFile*> ModelInputs::files_for(const std::vector<std::string>& names) const {
  std::vector<const NpyFile*> files(names.size());
  for (const auto& [name, file] : files_) {
    if (std::exchange(files[place_among(names, name, "input", owner_)], &file) == nullptr) continue;
    throw BadInput(fmt::format("--input gives '{}' twice. Keep one.", name));
  }
  return files;
}

std::vector<std::optional<HostTensor>> ModelInputs::sample_for(const Graph& graph) const {
  std::vector<std::string> names;
  for (const ValueId input : graph.inputs()) names.push_back(graph[input].name);
  std::vector<std::optional<HostTensor>> sample;
  for (const NpyFile* file : files_for(names)) {
    const DataType dtype = graph.dtype(graph.inputs()[sample.size()]);
    sample.push_back(file != nullptr ? std::optional(to_tensor(*file, dtype)) : std::nullopt);
  }
  return sample;
}

std::vector<HostTensor> ModelInputs::tensors(const std::vector<std::pair<std::string, DataType>>& wanted) const {
  std::vector<std::string> names;
  for (const auto& [name, dtype] : wanted) names.push_back(name);
  const std::vector<const NpyFile*> files = files_for(names);
  std::vector<HostTensor> tensors;
  for (size_t i = 0; i < files.size(); ++i) {
    if (files[i] == nullptr)
      throw BadInput(fmt::format("the input '{0}' is not given; add --input {0}=FILE.npy", names[i]));
    tensors.push_back(to_tensor(*files[i], wanted[i].second));
  }
  return tensors;
}

std::vector<std::optional<std::string>> ModelInputs::paths() const {
  std::vector<std::optional<std::string>> all;
  for (const auto& [name, file] : files_) all.emplace_back(file.path);
  return all;
}

Outputs ModelInputs::guard(Selection selection, const std::string& model) const {
  selection.workload = model;  // which also protects its external data
  return outputs_for(selection, std::nullopt, paths());
}

std::optional<i64> parse_model_batch(const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  return parse_product({.gemm = "1,1,1", .batch = text}).batch;  // as a GEMM's M, to be checked like any other
}

ModelOutputs::ModelOutputs(const std::vector<std::string>& given, const std::vector<std::string>& names, Outputs guard,
                           bool json)
    : guard_(std::move(guard)), json_(json) {
  std::set<std::filesystem::path> places;
  for (const std::string& text : given.empty() ? std::vector<std::string>{kDefaultArrayFile} : given) {
    const auto [name, path] = name_and_path(text);
    const size_t index = place_among(names, name, "output", "model");
    if (path == kStandardOutput && given.size() > 1)
      throw BadInput("-o - prints one array, so it cannot go with another -o.");
    guard_.mark_as_named(path);
    check_array_output(guard_, path, json);
    std::error_code absent;
    if (!places.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(path), absent)).second) {
      throw BadInput(fmt::format("two outputs would be written to '{}'. Give each its own file.", path));
    }
    wanted_.push_back({index, names[index], path});
  }
}

void ModelOutputs::write(const std::vector<HostTensor>& tensors) const {
  std::vector<OutputFile> files;
  std::vector<WrittenOutput> written;
  for (const auto& [index, name, path] : wanted_) {
    files.push_back({path, npy_bytes(tensors.at(index))});
    written.push_back({name, tensors[index].type(), path});
  }
  guard_.write(files);
  for (const auto& [name, type, path] : written) {
    print_notice(printable(fmt::format("Wrote '{}' to {}, of shape {}.", name, path, shape_text(type.shape))));
  }
  if (json_) print_json(written);
}

}  // namespace convtune
