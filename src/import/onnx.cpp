#include "import/onnx.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <utility>

#include "import/onnx/importer.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/size_ranges.hpp"
#include "support/error.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

using onnx_import::Importer;

constexpr i64 kNewestOpset = 26;
constexpr int kMostImports = 32;
constexpr size_t kMostModelBytes = size_t{1} << 31;  // protobuf's limit

// One line for each operator. A node that only reads what another failed to give is no cause.
void refuse_failures(const Importer& importer, std::string_view circumstance) {
  std::map<std::string_view, std::vector<const LeftOutNode*>> by_operator;
  for (const auto& [node, is_consequence] : importer.failures()) {
    if (!is_consequence) by_operator[node.op].push_back(&node);
  }
  if (by_operator.empty()) return;
  std::string message = fmt::format("these nodes cannot be imported{}:", circumstance);
  for (const auto& [op, nodes] : by_operator) {
    message += fmt::format("\n  {} ({} {} '{}'): {}", op, nodes.size(), nodes.size() == 1 ? "node," : "nodes, such as",
                           nodes[0]->name, nodes[0]->reason);
  }
  throw BadInput(message);
}

ImportedModel import_model(const onnx_import::ModelFile& model, const ImportOptions& options) {
  onnx_import::SizeRanges ranges(model.graph(), options);
  onnx_import::InputSizes sizes = ranges.sizes();
  std::optional<onnx_import::BatchChange> change;
  if (sizes.replaced_batch) {
    Importer at_own_batch(model, sizes, options.lenient, std::nullopt);
    if (!options.lenient) refuse_failures(at_own_batch, "");
    change.emplace(*sizes.replaced_batch, *options.batch, std::move(at_own_batch.shapes()));
  }
  // An operator may take only some sizes of a range, as a U-Net takes only multiples of 16. Each import finds more.
  std::optional<Importer> attempt(std::in_place, model, sizes, options.lenient, std::move(change));
  for (int round = 0; round < kMostImports && ranges.demand_zero(attempt->differences()); ++round) {
    sizes = ranges.sizes();
    attempt.emplace(model, sizes, options.lenient, std::nullopt);
  }
  Importer& importer = *attempt;
  if (!options.lenient) {
    refuse_failures(importer, sizes.replaced_batch   ? " at another batch; export the model with an open one"
                              : sizes.ranges.empty() ? ""
                                                     : " for a range of sizes");
  }

  ImportedModel imported{std::move(importer.graph()), sizes.notices, {}, std::move(importer.nodes())};
  for (const Importer::Failure& failure : importer.failures()) imported.left_out.push_back(failure.node);
  if (model.opset() > kNewestOpset) {
    imported.notices.push_back(fmt::format("The model's opset is {}; its operators are read as those of opset {}.",
                                           model.opset(), kNewestOpset));
  }
  return imported;
}

}  // namespace

ImportedModel import_onnx(const std::filesystem::path& path, const ImportOptions& options) {
  std::string bytes = read_file(path, kMostModelBytes);
  return at_place(path.string(), [&] {
    const onnx_import::ModelFile model(path, std::exchange(bytes, {}));  // the file's bytes go once they are parsed
    return import_model(model, options);
  });
}

bool is_onnx_model(const std::filesystem::path& path) {
  if (lowercase(path.extension().string()) == ".onnx") return true;
  constexpr char kIrVersionTag = 0x08;  // a model's first field, and no text's first letter
  std::error_code unreadable;
  return std::filesystem::is_regular_file(path, unreadable) &&
         std::ifstream(path, std::ios::binary).get() == kIrVersionTag;
}

std::vector<std::filesystem::path> onnx_data_files(const std::filesystem::path& path) {
  const std::string bytes = read_file(path, kMostModelBytes);
  const std::set<std::string> locations =
      at_place(path.string(), [&] { return onnx_import::ModelFile(path, bytes).data_locations(); });
  std::vector<std::filesystem::path> files;
  files.reserve(locations.size());
  for (const std::string& location : locations) files.push_back(path.parent_path() / location);
  return files;
}

std::vector<std::string> onnx_operators() {
  std::vector<std::string> names = {"If"};
  for (const auto& [name, op] : onnx_import::operator_table()) names.emplace_back(name);
  std::ranges::sort(names);
  return names;
}

}  // namespace convtune
