#include "export/launch_code.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace convtune {
namespace {

// As C++, in which each named size is a variable.
std::string expression(const Dim& size) {
  if (const std::optional<i64> number = size.as_number()) return fmt::to_string(*number);
  if (size.kind() == Dim::Kind::name) return size.name();
  const auto factor = [](const Dim& part) {
    return part.kind() == Dim::Kind::sum ? "(" + expression(part) + ")" : expression(part);
  };
  const std::string left = expression(size.left());
  const Dim& right = size.right();
  const std::string operand = right.kind() > Dim::Kind::name ? "(" + expression(right) + ")" : expression(right);
  switch (size.kind()) {
    case Dim::Kind::sum:
      return fmt::format("{} + {}", left, operand);
    case Dim::Kind::product:
      return fmt::format("{} * {}", factor(size.left()), operand);
    case Dim::Kind::ceil_div:
      return right == 1 ? factor(size.left()) : fmt::format("({} + {}) / {}", left, expression(right + -1), operand);
    default:
      return fmt::format("at_most({}, {})", left, operand);
  }
}

std::string expression(const Pointer& pointer) {
  return fmt::format("at({}, {})", name_of(pointer.buffer), expression(pointer.offset));
}

template <class Sizes>
std::string expressions(const Sizes& sizes) {
  std::vector<std::string> texts;
  texts.reserve(sizes.size());
  for (const Dim& size : sizes) texts.push_back(expression(size));
  return fmt::format("{}", fmt::join(texts, ", "));
}

// The driver reads rank - 1 strides, and C++ has no empty array.
std::string array_of(std::string_view type, std::string_view name, const std::vector<Dim>& values) {
  return fmt::format("    const {} {}[{}] = {{{}}};\n", type, name, std::max<size_t>(values.size(), 1),
                     expressions(values));
}

std::string array_of(std::string_view type, std::string_view name, const std::vector<i64>& values) {
  return array_of(type, name, std::vector<Dim>(values.begin(), values.end()));
}

std::string bytes_or_none(i64 bytes) { return bytes == 0 ? "NONE" : fmt::format("{}B", bytes); }

std::string declaration(const std::string& variable, const TensorMap& map) {
  std::string text = fmt::format("  CUtensorMap {};\n  {{\n    const cuuint64_t dims[{}] = {{{}}};\n", variable,
                                 map.dims.size(), expressions(map.dims));
  text += array_of("cuuint64_t", "byte_strides", map.byte_strides);
  text += array_of("cuuint32_t", "element_strides", map.element_strides);
  std::string window = "box";
  if (map.im2col) {
    text += array_of("int", "lower_corner", map.im2col->lower_corner);
    text += array_of("int", "upper_corner", map.im2col->upper_corner);
    window = fmt::format("lower_corner, upper_corner, {}, {}", map.im2col->channels, map.im2col->pixels);
  } else {
    text += array_of("cuuint32_t", "box", map.box);
  }
  return text +
         fmt::format(
             "    const int error = cuTensorMapEncode{}(\n"
             "        &{}, CU_TENSOR_MAP_DATA_TYPE_UINT{}, {}, {}, dims, byte_strides,\n"
             "        {}, element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE,\n"
             "        CU_TENSOR_MAP_SWIZZLE_{}, CU_TENSOR_MAP_L2_PROMOTION_{}{}, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);\n"
             "    if (error != 0) return error;\n"
             "  }}\n",
             map.im2col ? "Im2col" : "Tiled", variable, map.element_bytes * 8, map.dims.size(), expression(map.base),
             window, bytes_or_none(map.swizzle_bytes), map.l2_promotion_bytes == 0 ? "" : "L2_",
             bytes_or_none(map.l2_promotion_bytes));
}

std::string declaration(const std::string& variable, const Pointer& pointer) {
  return fmt::format("  void* {} = {};\n", variable, expression(pointer));
}

std::string declaration(const std::string& variable, const Scalar& scalar) {
  return fmt::format("  int {} = {};\n", variable, expression(scalar.value));
}

std::string buffer_list(const Launch& launch, std::string_view type) {
  std::string text;
  for (const Buffer buffer : buffers_used(launch)) text += fmt::format("{}{}, ", type, name_of(buffer));
  return text;
}

std::string configuration(const Launch& launch) {
  std::string text = fmt::format(
      "  cudaLaunchConfig_t config = {{}};\n"
      "  config.gridDim = dim3({});\n"
      "  config.blockDim = dim3({});\n"
      "  config.stream = static_cast<cudaStream_t>(stream);\n",
      expressions(launch.grid), fmt::join(launch.block, ", "));
  if (launch.dynamic_shared) {
    text += fmt::format(
        "  config.dynamicSmemBytes = {0};\n"
        "  // On every call, since each GPU keeps its own setting.\n"
        "  if (const int error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, {0})) "
        "return error;\n",
        launch.shared_bytes);
  }
  if (launch.dependent) {
    text +=
        "  // The kernel may start before the previous one ends. It waits for that before it touches memory.\n"
        "  cudaLaunchAttribute overlap = {};\n"
        "  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;\n"
        "  overlap.val.programmaticStreamSerializationAllowed = 1;\n"
        "  config.attrs = &overlap;\n"
        "  config.numAttrs = 1;\n";
  }
  return text;
}

bool names_any(const Dim& size, const std::vector<std::string>& names) {
  if (size.kind() == Dim::Kind::name) return std::ranges::count(names, size.name()) > 0;
  return size.kind() != Dim::Kind::number && (names_any(size.left(), names) || names_any(size.right(), names));
}

// Puts a variable in place of each formula of the ranges, and returns their definitions.
std::string name_formulas(Launch& launch, const std::vector<std::string>& ranges) {
  std::string text;
  int count = 0;
  for_each_size(launch, [&](Dim& size) {
    if (!names_any(size, ranges)) return;
    const std::string variable = fmt::format("value{}", count++);
    text += fmt::format("  const size_t {} = {};\n", variable, size_formula(size, ranges));
    size = Dim::named(variable);
  });
  return text;
}

std::string launch_function(Launch launch, const std::string& prefix, const std::vector<std::string>& ranges) {
  std::string text = fmt::format("\ninline int launch_{}{}([[maybe_unused]] size_t batch, {}{}void* stream) {{\n",
                                 prefix, launch.suffix, ranges.empty() ? "" : "[[maybe_unused]] const int64_t* sizes, ",
                                 buffer_list(launch, "const void* "));
  text += name_formulas(launch, ranges);
  std::vector<std::string> addresses;
  for (const Argument& argument : launch.arguments) {
    const std::string variable = argument.name + "_argument";
    text += std::visit([&](const auto& value) { return declaration(variable, value); }, argument.value);
    addresses.push_back("&" + variable);
  }
  return text + fmt::format(
                    "  void* arguments[] = {{{}}};\n"
                    "  const void* kernel = reinterpret_cast<const void*>(::{}{});\n"
                    "{}"
                    "  return cudaLaunchKernelExC(&config, kernel, arguments);\n"
                    "}}\n",
                    fmt::join(addresses, ", "), prefix, launch.suffix, configuration(launch));
}

}  // namespace

std::string size_formula(const Dim& size, const std::vector<std::string>& ranges) {
  if (const std::optional<i64> number = size.as_number()) return fmt::to_string(*number);
  if (size.kind() == Dim::Kind::name) {
    const auto found = std::ranges::find(ranges, size.name());
    return found == ranges.end() ? fmt::format("int64_t({})", size.name())
                                 : fmt::format("sizes[{}]", found - ranges.begin());
  }
  const std::string left = size_formula(size.left(), ranges), right = size_formula(size.right(), ranges);
  if (size.kind() == Dim::Kind::sum) return fmt::format("({} + {})", left, right);
  if (size.kind() == Dim::Kind::product) return fmt::format("({} * {})", left, right);
  return fmt::format("{}({}, {})", size.kind() == Dim::Kind::min ? "smaller" : "ceil_div", left, right);
}

bool has_tensor_map(const LaunchPlan& plan) {
  return std::any_of(plan.launches.begin(), plan.launches.end(), [](const Launch& launch) {
    return std::any_of(launch.arguments.begin(), launch.arguments.end(),
                       [](const Argument& argument) { return std::holds_alternative<TensorMap>(argument.value); });
  });
}

std::string run_function(const LaunchPlan& plan, const std::string& prefix, const std::vector<std::string>& ranges) {
  std::string launches;
  std::string body = has_tensor_map(plan) ? "  if (const int error = bind_context()) return error;\n" : "";
  for (const Launch& launch : plan.launches) {
    launches += launch_function(launch, prefix, ranges);
    body += fmt::format("  if (const int error = launch_{}{}(batch, {}{}stream)) return error;\n", prefix,
                        launch.suffix, ranges.empty() ? "" : "call.sizes, ", buffer_list(launch, "call."));
  }
  return fmt::format(
      "{}\ninline int run_{}(size_t batch, [[maybe_unused]] const Call& call, void* stream) {{\n{}  return 0;\n}}\n",
      launches, prefix, body);
}

}  // namespace convtune
