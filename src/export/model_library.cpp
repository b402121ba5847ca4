#include "export/model_library.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "export/cuda.hpp"
#include "export/fill.hpp"
#include "export/launch_code.hpp"
#include "export/library.hpp"
#include "export/shape_tables.hpp"
#include "plan/model_shapes.hpp"
#include "plan/weight_layout.hpp"
#include "support/files.hpp"
#include "support/hash.hpp"
#include "support/json_writing.hpp"

namespace convtune {
namespace {

constexpr const char* kModelManifestFormat = "convtune model library";

std::string model_kernel_name(const std::string& library, size_t index) {
  return fmt::format("{}_kernel{}", library, index);
}

// It takes the buffers that the kernel uses, in the order of their numbers.
std::string model_launcher_name(const std::string& library, size_t index) {
  return fmt::format("{}_launch_kernel{}", library, index);
}

std::string model_kernel_source(const ModelPlan& plan, const std::string& library, size_t index) {
  const ModelPlan::Kernel& kernel = plan.kernels[index];
  const std::string prefix = model_kernel_name(library, index);
  std::string members;
  std::vector<std::string> buffers;
  for (const Buffer buffer : buffers_used(kernel.plan)) {
    members += fmt::format("  void* {};\n", name_of(buffer));
    buffers.push_back(fmt::format("buffers[{}]", buffers.size()));
  }
  const bool needs_driver = has_tensor_map(kernel.plan);
  return comment_line(fmt::format("{}{}{}", prefix, kExportMark, CONVTUNE_VERSION)) +
         comment_line("Problem: " + kernel.problem) +
         comment_line(fmt::format("Kernel: {} {}", kernel.family, kernel.params)) + "\n" +
         renamed(kernel.source, prefix) + "\n" +
         fill_template("model_kernel.cu.in",
                       {{"PREFIX", prefix},
                        {"LAUNCHER", model_launcher_name(library, index)},
                        {"INCLUDES", needs_driver ? "#include <cuda.h>\n" : ""},
                        {"MEMBERS", members},
                        {"HELPERS", (plan.varies() ? "\n" + fill_template("sizes.h.in", {}) : "") +
                                        (needs_driver ? fill_template("context.cu.in", {}) : "")},
                        {"FUNCTIONS", run_function(kernel.plan, prefix, range_names(plan))},
                        {"BATCH", std::to_string(kernel.plan.batch)},
                        {"BUFFERS", fmt::format("{}", fmt::join(buffers, ", "))}});
}

size_t rows_of(const ModelPlan::Step& step) { return std::max<size_t>(step.choices.size(), 1); }

std::string step_row(const ModelPlan& plan, const ModelPlan::Step& step, size_t choice, const WeightLayout& layout,
                     const std::string& library) {
  constexpr std::array kAreas = {"kInput", "kOutput", "kWeights", "kWorkspace"};  // in the order of Binding::Area
  const size_t kernel = step.choices.empty() ? step.kernel : step.choices[choice].kernel;
  std::vector<std::string> places;
  for (const Buffer buffer : buffers_used(plan.kernels[kernel].plan)) {
    const auto& [area, index, offset] = step.buffers.at(buffer);
    const bool is_weight = area == Binding::Area::weight;
    const Dim place = offset + (is_weight ? layout.offsets[index] : 0);
    places.push_back(
        fmt::format("{{{}, {}, {}}}", kAreas.at(static_cast<size_t>(area)), is_weight ? 0 : index,
                    place.as_number() ? size_formula(place, {}) + ", nullptr" : "0, " + formula_function(place, plan)));
  }
  return "    " + comment_line(fmt::format("Nodes: {}.", fmt::join(step.nodes, ", "))) +
         fmt::format("    {{\"{}\", {}, {}, {{{}}}, {}, {}}},\n", c_string_text(step.name),
                     model_launcher_name(library, kernel), places.size(), fmt::join(places, ", "), rows_of(step),
                     step.choices.empty() ? "nullptr" : formula_function(step.choices[choice].cost, plan));
}

void add_profiles(const ModelPlan& plan, const WeightLayout& layout, const std::string& library,
                  std::map<std::string, std::string>& values) {
  const std::vector<double> elements = ModelShapes(plan).tuned_elements();
  std::string& rows = values["STEPS"];
  size_t count = 0;
  for (size_t profile = 0; profile < elements.size(); ++profile) {
    const size_t first = count;
    for (const ModelPlan::Step& step : profile == 0 ? plan.steps : plan.varying.profiles[profile - 1].steps) {
      for (size_t choice = 0; choice < rows_of(step); ++choice) rows += step_row(plan, step, choice, layout, library);
      count += rows_of(step);
    }
    values["PROFILES"] += fmt::format("    {{{}, {}, {:.1f}}},\n", first, count, elements[profile]);
  }
  values["STEP_COUNT"] = std::to_string(count);
}

// The block of GPU memory as it is, and then its hash, by which the library knows its own weights.
std::string weights_file(const ModelPlan& plan, const WeightLayout& layout) {
  std::string bytes;
  bytes.reserve(static_cast<size_t>(layout.bytes) + hash_hex("").size());
  for (size_t index = 0; index < plan.weights.size(); ++index) {
    bytes.resize(static_cast<size_t>(layout.offsets[index]));
    bytes += plan.weights[index].tensor.bytes;
  }
  bytes += hash_hex(bytes);
  return bytes;
}

std::string model_manifest(const std::string& name, const std::vector<OutputFile>& files) {
  Json manifest = {{"format", kModelManifestFormat}, {"version", 1}, {"name", name}};
  for (const OutputFile& file : files) {
    manifest["files"].push_back({{"path", file.path.string()}, {"hash", hash_hex(file.text)}});
  }
  return dump_any_text(manifest, 2) + "\n";
}

}  // namespace

std::vector<OutputFile> render_model_library(const ModelPlan& plan, const std::string& name) {
  const WeightLayout layout(plan);
  std::vector<OutputFile> files;
  files.push_back({name + ".weights", weights_file(plan, layout)});
  std::map<std::string, std::string> values = {
      {"NAME", name},
      {"VERSION", CONVTUNE_VERSION},
      {"HOST_SOURCE", "src/model.cpp"},
      {"ARCH", std::to_string(plan.hardware_arch)},
      {"WEIGHT_BYTES", std::to_string(layout.bytes)},
      {"WEIGHT_HASH", files.front().text.substr(static_cast<size_t>(layout.bytes))},
      {"WORKSPACE_BYTES", std::to_string(plan.workspace_bytes)},
      {"LAUNCHERS", ""}};
  values.merge(shape_tables(plan));
  add_profiles(plan, layout, name, values);

  Device written_for;
  written_for.arch = plan.arch;
  const std::string arch = written_for.arch_name().substr(std::string_view("sm_").size());
  size_t most_buffers = 1;
  for (size_t index = 0; index < plan.kernels.size(); ++index) {
    const std::string path = fmt::format("src/{}.cu", model_kernel_name(name, index));
    files.push_back({path, model_kernel_source(plan, name, index)});
    values["SOURCES"] +=
        fmt::format("add_kernel({} {} {})\n", path, arch, plan.hardware_arch > plan.arch ? "ON" : "OFF");
    values["LAUNCHERS"] += fmt::format("extern \"C\" Launcher {};\n", model_launcher_name(name, index));
    most_buffers = std::max(most_buffers, buffers_used(plan.kernels[index].plan).size());
  }
  values["MOST_BUFFERS"] = std::to_string(most_buffers);
  values["SOURCES"] += fill_template("model_example.cmake.in", values);
  values["DECLARATIONS"] = fill_template("model_declarations.h.in", values);
  values["COMMENT"] = comment_line(fmt::format("{}{}{}", name, kExportMark, CONVTUNE_VERSION)) +
                      comment_line(fmt::format("A whole model for {} (sm_{}). {}", plan.gpu, plan.hardware_arch,
                                               plan.verified ? "It was checked on a GPU against the unfused graph."
                                                             : "UNVERIFIED: it was built without a GPU."));

  files.push_back({"include/" + name + ".h", fill_template("header.h.in", values)});
  files.push_back({values["HOST_SOURCE"], fill_template("model.cpp.in", values)});
  files.push_back({"example.cpp", fill_template("model_example.cpp.in", values)});
  files.push_back({"CMakeLists.txt", fill_template("library.cmake.in", values)});
  files.insert(files.begin(), {kLibraryManifest, model_manifest(name, files)});
  return files;
}

std::optional<std::vector<std::filesystem::path>> files_of_model_library(const std::filesystem::path& folder) {
  if (!std::filesystem::is_regular_file(folder / kLibraryManifest)) return std::nullopt;
  try {
    const Json manifest = Json::parse(read_file(folder / kLibraryManifest));
    if (manifest.at("format") != kModelManifestFormat) return std::nullopt;
    std::vector<std::filesystem::path> paths;
    for (const Json& file : manifest.at("files")) {
      const std::filesystem::path path = file.at("path").get<std::string>();
      const bool is_inside = path.is_relative() && std::find(path.begin(), path.end(), "..") == path.end();
      if (is_inside && std::filesystem::is_regular_file(folder / path) &&
          file.at("hash") == hash_hex(read_file(folder / path))) {
        paths.push_back(path);
      }
    }
    return paths;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace convtune
