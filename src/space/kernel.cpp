#include "space/kernel.hpp"

#include <algorithm>
#include <numeric>

namespace convtune {
namespace {

bool needs_wide_index(const Problem& problem) {
  // Tiles reach past the edges before their accesses are masked.
  constexpr double kOverhang = 1024;
  const auto extent = [](const Axis& axis) { return static_cast<double>(axis.size + axis.pad_begin + axis.pad_end); };
  const double input_row = extent(problem.width()) * static_cast<double>(problem.channels);
  const double input = (static_cast<double>(problem.batch) * extent(problem.height()) + kOverhang) * input_row;
  const double output = (static_cast<double>(problem.pixels()) + kOverhang) * static_cast<double>(problem.filters);
  const double weights = (static_cast<double>(problem.filters) + kOverhang) * static_cast<double>(problem.depth());
  return std::max({input, output, weights}) >= 0x1p31;
}

}  // namespace

void Kernel::add_argument(std::string name, std::string type, decltype(Argument::value) value) {
  launch.arguments.push_back({std::move(name), std::move(value)});
  argument_types.push_back(std::move(type));
}

void Kernel::add_constants(const std::vector<Constant>& more) {
  constants.insert(constants.end(), more.begin(), more.end());
}

Kernel kernel_for(const Problem& problem) {
  const Axis& y = problem.height();
  const Axis& x = problem.width();
  Kernel kernel;
  kernel.wide_index = needs_wide_index(problem);
  kernel.constants = {
      {"batch", problem.batch},
      {"height", y.size},
      {"width", x.size},
      {"channels", problem.channels},
      {"filters", problem.filters},
      {"groups", problem.groups},
      {"out_height", y.output()},
      {"out_width", x.output()},
      {"filter_height", y.filter},
      {"filter_width", x.filter},
      {"stride_y", y.stride},
      {"stride_x", x.stride},
      {"dilation_y", y.dilation},
      {"dilation_x", x.dilation},
      {"pad_top", y.pad_begin},
      {"pad_left", x.pad_begin},
      {"padded", is_padded(problem)},
      {"has_bias", problem.epilogue.bias},
      {"relu", problem.epilogue.activation == Activation::relu},
      {"store_vector", vector_width(problem.group_filters())},
  };
  return kernel;
}

void add_operands(Kernel& kernel, const Problem& problem) {
  if (problem.epilogue.bias) kernel.add_argument("bias", "const Half", Pointer{Buffer::bias});
  kernel.add_argument("input", "const Half", Pointer{Buffer::a});
  kernel.add_argument("weights", "const Half", Pointer{Buffer::b});
}

void add_output(Kernel& kernel) { kernel.add_argument("output", "Half", Pointer{Buffer::out}); }

i64 vector_width(i64 row_elements) { return std::gcd(row_elements, i64{8}); }

bool is_padded(const Problem& problem) {
  return std::any_of(problem.axes.begin(), problem.axes.end(),
                     [](const Axis& axis) { return axis.pad_begin > 0 || axis.pad_end > 0; });
}

}  // namespace convtune
