#include "import/workload.hpp"

#include <fmt/format.h>

#include "import/workload/readers.hpp"
#include "plan/engine_file.hpp"
#include "support/resources.hpp"
#include "support/text.hpp"
#include "support/text_file.hpp"

namespace convtune {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostTextBytes = size_t{256} << 20;
constexpr std::string_view kBuiltInFolder = "configs/workloads";

// A file of that name comes first.
std::string workload_text(const fs::path& path) {
  std::error_code unreadable;
  const fs::file_status status = fs::status(path, unreadable);
  if (path.has_parent_path() || path.has_extension() || (fs::exists(status) && !fs::is_directory(status))) {
    return read_text_file(path, kMostTextBytes);
  }
  for (const std::string& built_in : resources_under(kBuiltInFolder)) {
    if (fs::path(built_in).stem() == path) return std::string(resource(built_in));
  }
  throw BadInput(fmt::format("'{}' is neither a file nor a built-in workload; those are {}", path.string(),
                             fmt::join(built_in_workloads(), ", ")));
}

// With "\n" line ends, plain spaces and no byte order marks, of which joined files have several.
std::string plain_text(std::string text) {
  for (const auto& [from, to] : {std::pair("\uFEFF", ""), {"\u00A0", " "}, {"\r\n", "\n"}, {"\r", "\n"}}) {
    text = replace_all(text, from, to);
  }
  return text;
}

bool starts_like_json(std::string_view text) {
  text = trimmed(text);
  return text.starts_with('[') || text.starts_with('{') || text.starts_with("//") || text.starts_with("/*");
}

Workload read_text(const fs::path& path, std::string_view text, const ProblemFlags& overrides) {
  const std::string extension = lowercase(path.extension().string());
  const bool is_json = extension == ".json" || extension == ".jsonc";
  const bool is_named = is_json || extension == ".csv" || extension == ".tsv";
  if (!is_named && has_miopen_command(text)) return read_miopen(text, overrides);
  return resolve(is_json || (!is_named && starts_like_json(text)) ? read_json(text) : read_csv(text), overrides);
}

}  // namespace

void refuse_shape_flags(const ProblemFlags& overrides) {
  if (const std::vector<std::string_view> shapes = shape_flags_in(overrides); !shapes.empty()) {
    throw BadInput(fmt::format("{} and --workload both say what to compute; give only one", shapes.front()));
  }
}

Workload read_workload(const fs::path& path, const ProblemFlags& overrides) {
  refuse_shape_flags(overrides);
  if (is_engine_file(path)) {
    throw BadInput(fmt::format("'{}' is an engine, not a workload. Give the ONNX model that it was compiled from.",
                               path.string()));
  }
  if (overrides.shapes) {
    throw BadInput(
        fmt::format("--shapes is for an ONNX model's inputs, and '{}' is none; leave it out", path.string()));
  }
  const std::string text = plain_text(workload_text(path));
  return at_place(path.string(), [&] { return read_text(path, text, overrides); });
}

std::vector<std::string> built_in_workloads() { return resource_names(kBuiltInFolder); }

}  // namespace convtune
