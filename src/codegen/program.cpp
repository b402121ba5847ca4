#include "codegen/program.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "codegen/source_library.hpp"
#include "problem/names.hpp"
#include "space/recipe.hpp"
#include "support/hash.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

constexpr std::string_view kSizeArgument = "size_";

// Makes a size that varies an argument of the kernel, and gives the member of `P` that reads it. That member names the
// argument as PTX does, so that the templates' functions need not pass it along.
std::string varying_member(Kernel& kernel, const std::string& name, Size size) {
  if (size.least() < std::numeric_limits<int>::min() || size.most() > std::numeric_limits<int>::max())
    throw BadInput(fmt::format("a kernel would need a size of {} at run time, and the limit is 2^31 - 1", size.most()));
  std::vector<Argument>& arguments = kernel.launch.arguments;
  const decltype(Argument::value) value = Scalar{size};
  const auto place = static_cast<size_t>(std::ranges::find(arguments, value, &Argument::value) - arguments.begin());
  if (place == kMostArguments) throw BadInput(fmt::format("a kernel would need over {} arguments", kMostArguments));
  if (place == arguments.size()) kernel.add_argument(fmt::format("{}{}", kSizeArgument, place), "int", value);
  return fmt::format(R"(  __device__ __forceinline__ static int {}() {{
    int value;
    asm("ld.param.s32 %0, [{}{}_param_{}];" : "=r"(value));
    __builtin_assume(value >= {} && value <= {});
    return value;
  }}
)",
                     name, kProgramName, kernel.launch.suffix, place, size.least(), size.most());
}

// Where a member is a function, `code` then calls it.
std::string parameter_struct(Kernel& kernel, std::string& code) {
  std::string text = "struct P {\n";
  for (const Constant& constant : kernel.constants) {
    if (!mentions(code, "P::" + constant.name)) continue;
    if (constant.varying) {
      text += varying_member(kernel, constant.name, *constant.varying);
      code = with_calls_of("P::" + constant.name, std::move(code));
      continue;
    }
    text += fmt::format("  {}{} {} = {};\n", constant.type == "using" ? "" : "static constexpr ", constant.type,
                        constant.name, constant.spelling);
  }
  return text + "};\n\n";
}

// The kernel's arguments by name.
std::string tensors_struct(const Kernel& kernel) {
  std::string text = "struct Tensors {\n";
  const auto add = [&](const std::string& name, const std::string& type) {
    const std::string member = fmt::format("* {};\n", name);
    if (name != kBatchArgument && text.find(member) == std::string::npos) text += "  " + type + member;
  };
  for (const auto& [name, type] : kernel.null_members) add(name, type);
  for (std::size_t i = 0; i < kernel.argument_types.size(); ++i)
    add(kernel.launch.arguments[i].name, kernel.argument_types[i]);
  if (std::ranges::count(kernel.constants, kDynamicParameter, &Constant::name) > 0) text += "  int batch;\n";
  return text + "};\n";
}

// wgmma names its shape and each of its registers, so the one form in use is spelled out here.
std::string with_wgmma_spelled_out(std::string code, const WgmmaShape& shape, DataType dtype) {
  std::string slots;
  std::string operands;
  for (i64 i = 0; i < shape.n / 2; ++i) {
    const char* separator = i == 0 ? "" : ", ";
    slots += fmt::format("{}{}%{}", separator, i % 16 == 0 && i > 0 ? "\"\n      \"" : "", i);
    operands += fmt::format("{}\"+$SUM\"(d[{}])", i % 8 == 0 && i > 0 ? ",\n        " : separator, i);
  }
  code = replace_all(replace_all(code, "$SUM_SLOTS", slots), "$SUM_OPERANDS", operands);
  for (i64 i = 0; i <= 5; ++i) {
    code = replace_all(code, fmt::format("$AFTER_SUMS_{}", i), std::to_string(shape.n / 2 + i));
  }
  std::string options = dtype == DataType::s8 ? "" : ", 1, 1";
  code = replace_all(code, "$REGISTER_OPTIONS", options + (size_of(dtype) == 2 ? ", 0" : ""));
  if (size_of(dtype) == 2) options += fmt::format(", {:d}, {:d}", shape.a_transposed, shape.b_transposed);
  return replace_all(replace_all(code, "$WGMMA_OPTIONS", options), "$WGMMA_SHAPE", fmt::format("m64n{}", shape.n));
}

// An instruction's text must be a literal, so the depth and the types of the tensor cores' are filled in.
std::string with_types_spelled_out(std::string code, DataType dtype) {
  const std::string_view sum = sum_type_name(dtype);
  code = replace_all(code, "$DEPTH", fmt::format("k{}", 32 / size_of(dtype)));
  code = replace_all(code, "$TYPES", fmt::format("{0}.{1}.{1}", sum, to_string(dtype)));
  return replace_all(replace_all(code, "$TOTAL", sum), "$SUM", dtype == DataType::s8 ? "r" : "f");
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
    } else if (std::holds_alternative<Scalar>(argument.value)) {
      parameters.push_back("int " + argument.name);
      if (!argument.name.starts_with(kSizeArgument)) body += fmt::format("  tensors.{0} = {0};\n", argument.name);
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
  body += fmt::format("  {}::{}(tensors, {});\n", space, kernel.root,
                      launch.shared_bytes > 0 ? "unsigned(__cvta_generic_to_shared(shared))" : "0");
  return fmt::format("extern \"C\" __global__ void __launch_bounds__({}, {}){} {}(\n    {}) {{\n{}}}\n",
                     launch.block[0] * launch.block[1] * launch.block[2], kernel.resident_blocks,
                     launch.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", launch.cluster) : "", name,
                     fmt::join(parameters, ",\n    "), body);
}

// Each kernel has a namespace of its own, so that any number of them can share a file.
std::string kernel_source(Kernel& kernel, DataType dtype) {
  const std::string name = std::string(kProgramName) + kernel.launch.suffix;
  const std::string space = name + "_detail";
  const std::vector<std::string> basics = {"common/types.cuh", "common/math.cuh"};
  std::vector<std::string> headers = kernel.headers;
  headers.insert(headers.begin(), basics.begin(), basics.end());
  std::vector<std::string> declarations = declarations_of(headers);
  declarations.insert(declarations.begin() + std::ssize(declarations_of(basics)),
                      {tensors_struct(kernel), kernel.prelude});
  if (!kernel.code.empty()) declarations.push_back(kernel.code);
  std::string code = needed_by(kernel.root, declarations);
  if (kernel.wgmma) code = with_wgmma_spelled_out(std::move(code), *kernel.wgmma, dtype);
  code = with_types_spelled_out(std::move(code), dtype);
  const std::string parameters = parameter_struct(kernel, code);
  return fmt::format("namespace {0} {{\n\n{1}\n{2}{3}}}  // namespace {0}\n\n{4}", space,
                     fmt::join(declarations_of({"common/names.cuh"}), "\n"), parameters, code,
                     entry_point(kernel, name, space));
}

}  // namespace

Program render_program(const Problem& problem, const Device& device, const Candidate& candidate) {
  return render_recipe(lower(problem, device, candidate), problem.arithmetic_type(), device);
}

Program render_recipe(const Recipe& recipe, DataType dtype, const Device& device) {
  Program program{.source = "", .plan = {recipe.batch, {}, recipe.workspace_bytes}, .arch = device.arch};
  for (Kernel kernel : recipe.kernels) {
    program.source += (program.source.empty() ? "" : "\n") + kernel_source(kernel, dtype);
    program.plan.launches.push_back(kernel.launch);
  }
  return program;
}

std::string program_hash(const Program& program) { return hash_hex(program.source + Json(program.plan).dump()); }

// It reads the source, since a stored program has nothing else that tells its instructions.
CudaVersion oldest_cuda_for(const Program& program) {
  CudaVersion oldest = kOldestCuda;
  const auto needs = [&](bool used, CudaVersion version) { oldest = used ? std::max(oldest, version) : oldest; };
  const auto has = [&](std::string_view text) { return program.source.find(text) != std::string::npos; };
  needs(has("st.async"), kCudaForAsyncStores);
  needs(program.arch == 89 && (has("format = Format::e4m3;") || has("format = Format::e5m2;")), kCudaForFloat8OnSm89);
  needs(has("row.col.f32.e4m3") || has("row.col.f32.e5m2"), kCudaForFloat8Mma);
  for (const Launch& launch : program.plan.launches) {
    needs(!launch.dynamic_shared && launch.shared_bytes > Device::kPortableSharedBytes, kCudaForLargeStaticShared);
  }
  // The releases that brought each of Blackwell's architectures.
  needs(program.arch >= 100, {12, 8});
  needs(program.arch == 103 || program.arch == 121, {12, 9});
  needs(program.arch == 110, {13, 0});
  return oldest;
}

std::string renamed(std::string_view source, std::string_view name) { return replace_all(source, kProgramName, name); }

}  // namespace convtune
