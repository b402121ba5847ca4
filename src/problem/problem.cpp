#include "problem/problem.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "support/error.hpp"

namespace convtune {
namespace {

constexpr i64 kLargestSize = (i64{1} << 31) - 1;  // kernels hold single sizes in an int
constexpr i64 kMostElements = i64{1} << 56;       // leaves room for bytes and for sums of tensors

void check_axis(const Axis& axis, std::string_view name) {
  check_size(name, axis.size, 1);
  check_size("filter size", axis.filter, 1);
  check_size("stride", axis.stride, 1);
  check_size("dilation", axis.dilation, 1);
  check_size("padding", axis.pad_begin, 0);
  check_size("padding", axis.pad_end, 0);
  const i64 padded = axis.size + axis.pad_begin + axis.pad_end;
  check_size(fmt::format("padded {}", name), padded, 1);
  if (axis.reach() > padded) {
    const std::string dilated =
        axis.dilation > 1 ? fmt::format(" ({} with dilation {})", axis.reach(), axis.dilation) : "";
    throw BadInput(
        fmt::format("filter {0} {1}{2} is larger than the padded {0} {3}; use a smaller filter or more padding", name,
                    axis.filter, dilated, padded));
  }
}

void check_groups_divide(i64 groups, i64 count, std::string_view name) {
  if (count % groups != 0) {
    throw BadInput(fmt::format("{} groups do not divide {} {}; use a number that divides both channels and filters",
                               groups, count, name));
  }
}

void check_elements(std::string_view tensor, const std::vector<i64>& sizes) {
  i64 elements = 1;
  for (const i64 size : sizes) {
    if (elements > kMostElements / size) {
      throw BadInput(fmt::format("the {} is too large: its size overflows 2^56 values; use smaller sizes", tensor));
    }
    elements *= size;
  }
}

i64 bytes_with(const Problem& problem, i64 input_elements) {
  const i64 bias_elements = problem.epilogue.bias ? problem.filters : 0;
  return (input_elements + problem.weight_elements()) * size_of(problem.dtype) +
         (problem.output_elements() + bias_elements) * size_of(problem.out_dtype);
}

}  // namespace

i64 Problem::taps() const {
  i64 product = 1;
  for (const Axis& axis : axes) product *= axis.filter;
  return product;
}

i64 Problem::image_pixels() const {
  i64 product = 1;
  for (const Axis& axis : axes) product *= axis.output();
  return product;
}

i64 Problem::input_elements() const {
  i64 product = batch * channels;
  for (const Axis& axis : axes) product *= axis.size;
  return product;
}

i64 Problem::tensor_bytes() const { return bytes_with(*this, input_elements()); }

double Problem::flops() const { return 2.0 * static_cast<double>(output_elements()) * static_cast<double>(depth()); }

double Problem::least_traffic_bytes() const {
  i64 needed = batch * channels;
  // A stride past the filter leaves cells unread.
  for (const Axis& axis : axes) needed *= std::min(axis.size, axis.output() * axis.filter);
  return static_cast<double>(bytes_with(*this, needed));
}

i64 size_of(DataType type) {
  switch (type) {
    case DataType::f16:
      return 2;
  }
  throw std::logic_error("a data type without a size");
}

void check_size(std::string_view name, i64 value, i64 least) {
  if (value < least) throw BadInput(fmt::format("{} is {}, but must be at least {}", name, value, least));
  if (value > kLargestSize) {
    throw BadInput(fmt::format("{} {} is too large; it must be at most {}", name, value, kLargestSize));
  }
}

void check(const Problem& problem) {
  if (problem.axes.size() != 2) {
    throw BadInput(fmt::format("{}D convolution is not supported; give a height and a width", problem.axes.size()));
  }
  check_size("batch", problem.batch, 1);
  check_size("channels", problem.channels, 1);
  check_size("filters", problem.filters, 1);
  check_size("groups", problem.groups, 1);
  check_axis(problem.height(), "height");
  check_axis(problem.width(), "width");
  check_groups_divide(problem.groups, problem.channels, "channels");
  check_groups_divide(problem.groups, problem.filters, "filters");
  const Axis& height = problem.height();
  const Axis& width = problem.width();
  check_elements("input", {problem.batch, height.size, width.size, problem.channels});
  check_elements("weight tensor", {problem.filters, height.filter, width.filter, problem.group_channels()});
  check_elements("output", {problem.batch, height.output(), width.output(), problem.filters});
}

}  // namespace convtune
