#include "codegen/program.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "codegen/source_library.hpp"
#include "space/lowering.hpp"
#include "support/hash.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

bool mentions_constant(std::string_view code, const std::string& name) {
  const std::string use = "P::" + name;
  for (std::size_t at = code.find(use); at != std::string_view::npos; at = code.find(use, at + 1)) {
    const auto next = static_cast<unsigned char>(code[at + use.size()]);
    if (std::isalnum(next) == 0 && next != '_') return true;
  }
  return false;
}

std::string parameter_struct(const Kernel& kernel, std::string_view code) {
  std::string text = fmt::format("struct P {{\n  using Index = {};\n", kernel.wide_index ? "long long" : "int");
  for (const Constant& constant : kernel.constants) {
    if (!mentions_constant(code, constant.name)) continue;
    text += constant.is_flag ? fmt::format("  static constexpr bool {} = {};\n", constant.name, constant.value != 0)
                             : fmt::format("  static constexpr int {} = {};\n", constant.name, constant.value);
  }
  return text + "};\n\n";
}

// The kernel's arguments by name. The operands are always there, so that shared code may mention them.
std::string tensors_struct(const Kernel& kernel) {
  const std::vector<std::string> operands = {"bias", "input", "weights"};
  std::string text = "struct Tensors {\n";
  for (const std::string& name : operands) text += fmt::format("  const Half* {};\n", name);
  for (std::size_t i = 0; i < kernel.argument_types.size(); ++i) {
    const std::string& name = kernel.launch.arguments[i].name;
    if (std::find(operands.begin(), operands.end(), name) == operands.end()) {
      text += fmt::format("  {}* {};\n", kernel.argument_types[i], name);
    }
  }
  return text + "};\n";
}

// wgmma names each of its registers, so the one width in use is spelled out here.
std::string with_wgmma_operands(std::string code, i64 n) {
  std::string slots;
  std::string operands;
  for (i64 i = 0; i < n / 2; ++i) {
    const char* separator = i == 0 ? "" : ", ";
    slots += fmt::format("{}{}%{}", separator, i % 16 == 0 && i > 0 ? "\"\n      \"" : "", i);
    operands += fmt::format("{}\"+f\"(d[{}])", i % 8 == 0 && i > 0 ? ",\n        " : separator, i);
  }
  code = replace_all(replace_all(code, "$SUM_SLOTS", slots), "$SUM_OPERANDS", operands);
  for (i64 i = 0; i <= 5; ++i) code = replace_all(code, fmt::format("$AFTER_SUMS_{}", i), std::to_string(n / 2 + i));
  return replace_all(code, "$WGMMA_N", std::to_string(n));
}

std::string entry_point(const Kernel& kernel, const std::string& name, const std::string& space) {
  const Launch& launch = kernel.launch;
  std::vector<std::string> parameters;
  std::string body = fmt::format("  {}::Tensors tensors = {{}};\n", space);
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    const Argument& argument = launch.arguments[i];
    if (std::holds_alternative<TensorMap>(argument.value)) {
      parameters.push_back(fmt::format("const __grid_constant__ {}::TensorMap {}", space, argument.name));
      body += fmt::format("  tensors.{0} = &{0};\n", argument.name);
    } else {
      parameters.push_back(
          fmt::format("{}void* {}", kernel.argument_types[i].starts_with("const") ? "const " : "", argument.name));
      body += fmt::format("  tensors.{0} = static_cast<decltype(tensors.{0})>({0});\n", argument.name);
    }
  }
  // Swizzles follow address bits, and repeat every 1024 bytes.
  if (launch.dynamic_shared) {
    body += fmt::format("  extern __shared__ __align__(1024) char {0}_shared[];\n  char* shared = {0}_shared;\n", name);
  } else if (launch.shared_bytes > 0) {
    body += fmt::format("  __shared__ __align__(1024) char shared[{}];\n", launch.shared_bytes);
  }
  body += fmt::format("  {}::run(tensors, {});\n", space,
                      launch.shared_bytes > 0 ? "unsigned(__cvta_generic_to_shared(shared))" : "0");
  return fmt::format("extern \"C\" __global__ void __launch_bounds__({}, {}){} {}(\n    {}) {{\n{}}}\n",
                     launch.block[0] * launch.block[1] * launch.block[2], kernel.resident_blocks,
                     launch.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", launch.cluster) : "", name,
                     fmt::join(parameters, ",\n    "), body);
}

// Each kernel has a namespace of its own, so that any number of them can share a file.
std::string kernel_source(const Kernel& kernel) {
  const std::string name = std::string(kProgramName) + kernel.launch.suffix;
  const std::string space = name + "_detail";
  const std::string types = "common/types.cuh";
  std::vector<std::string> headers = kernel.headers;
  headers.insert(headers.begin(), types);
  std::vector<std::string> declarations = declarations_of(headers);
  declarations.insert(declarations.begin() + std::ssize(declarations_of({types})), tensors_struct(kernel));
  const std::string code = with_wgmma_operands(needed_by("run", declarations), kernel.wgmma_n);
  return fmt::format("namespace {0} {{\n\n{1}{2}}}  // namespace {0}\n\n{3}", space, parameter_struct(kernel, code),
                     code, entry_point(kernel, name, space));
}

}  // namespace

Program render_program(const Problem& problem, const Device& device, const Candidate& candidate) {
  const Recipe recipe = lower(problem, device, candidate);
  Program program{.source = "", .plan = {problem.batch, {}, recipe.workspace_bytes}, .arch = device.arch};
  for (const Kernel& kernel : recipe.kernels) {
    program.source += (program.source.empty() ? "" : "\n") + kernel_source(kernel);
    program.plan.launches.push_back(kernel.launch);
  }
  return program;
}

std::string program_hash(const Program& program) { return hash_hex(program.source + Json(program.plan).dump()); }

std::string renamed(std::string_view source, std::string_view name) { return replace_all(source, kProgramName, name); }

}  // namespace convtune
