// Convolutions and pools: a window that slides over the axes after the batch and the channels.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "import/onnx/operators.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

// Below this, no arithmetic on a window overflows.
constexpr i64 kLargestWindowValue = (i64{1} << 31) - 1;

void check_window_values(std::string_view name, const Integers& values, size_t count, i64 least) {
  const auto is_in_range = [&](i64 value) { return value >= least && value <= kLargestWindowValue; };
  if (values.size() == count && std::ranges::all_of(values, is_in_range)) return;
  throw BadInput(fmt::format("its {} {} must be {} numbers from {} to 2^31 - 1", name, values, count, least));
}

// The default is also the least value.
Integers window_attribute(OnnxNode& node, std::string_view name, size_t count, i64 least) {
  Integers values = node.integers(name, Integers(count, least));
  check_window_values(name, values, count, least);
  return values;
}

std::string_view auto_pad(OnnxNode& node) {
  // Some converters write an empty text for the default.
  if (node.has("auto_pad") && node.text("auto_pad").empty()) return "NOTSET";
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

void share_padding(Axis& axis, i64 total, bool more_at_end) {
  axis.pad_begin = more_at_end ? total / 2 : total - total / 2;
  axis.pad_end = total - axis.pad_begin;
}

// With the padding that the node states, if it states any.
std::vector<Axis> stated_windows(OnnxNode& node, const Integers& filter) {
  node.require_rank(3);
  const Shape sizes = part_of(node.shape(), 2);
  const size_t rank = sizes.size();
  for (const Size size : sizes) check_window_values("size", {size.most()}, 1, 0);
  check_window_values("kernel_shape", filter, rank, 1);
  const Integers strides = window_attribute(node, "strides", rank, 1);
  const Integers dilations = window_attribute(node, "dilations", rank, 1);
  Integers pads = window_attribute(node, "pads", 2 * rank, 0);
  if (auto_pad(node) != "NOTSET") pads.assign(2 * rank, 0);
  std::vector<Axis> axes;
  for (size_t i = 0; i < rank; ++i) {
    axes.push_back({sizes[i], filter[i], strides[i], dilations[i], pads[i], pads[rank + i]});
    check_window_values("window's span", {axes[i].reach()}, 1, 1);
  }
  return axes;
}

// That of a forward window. With a stride, `same` padding depends on the size.
struct Padding {
  Padding(OnnxNode& node, const Axis& axis) : before(axis.pad_begin), after(axis.pad_end) {
    if (!auto_pad(node).starts_with("SAME")) return;
    const Size total = max((ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.reach() - axis.size, 0);
    before = auto_pad(node) == "SAME_UPPER" ? total / 2 : total - total / 2;
    after = total - before;
  }

  Size before, after;
};

// Gives the windows their padding. Any that varies goes into the input instead, which it returns.
ValueId pad_forward_windows(OnnxNode& node, std::vector<Axis>& axes) {
  Shape shape = node.shape();
  Shape shifts(shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto [before, after] = Padding(node, axes[i]);
    if (before.varies() || after.varies()) {
      shifts[2 + i] = before;
      shape[2 + i] += before + after;
    } else {
      axes[i].pad_begin = before;
      axes[i].pad_end = after;
    }
  }
  return view(node.graph(), node.input(0), shape, [&](Exprs index) {
    for (size_t i = 0; i < index.size(); ++i) index[i] = index[i] - shifts[i];
    return index;
  });
}

std::vector<Axis> transposed_windows(OnnxNode& node, const Integers& filter) {
  std::vector<Axis> axes = stated_windows(node, filter);
  const Integers output_pads = window_attribute(node, "output_padding", axes.size(), 0);
  Integers outputs = node.integers("output_shape", Integers());
  if (outputs.size() == axes.size() + 2) outputs = part_of(outputs, 2);
  if (!outputs.empty()) check_window_values("output_shape", outputs, axes.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    Axis& axis = axes[i];
    axis.output_pad = output_pads[i];
    if (outputs.empty() && !auto_pad(node).starts_with("SAME")) continue;
    const Size wanted = outputs.empty() ? axis.size * axis.stride : Size(outputs[i]);
    const i64 excess = axis.transposed_output() + axis.pad_begin + axis.pad_end - wanted;
    share_padding(axis, std::max<i64>(excess, 0), auto_pad(node) == "SAME_UPPER");
    axis.output_pad += std::max<i64>(-excess, 0);
  }
  return axes;
}

ValueId convolve(OnnxNode& node, bool transposed) {
  Graph& graph = node.graph();
  const Integers filter = numbers_of(part_of(node.shape(1), 2));
  if (node.integers("kernel_shape", filter) != filter) {
    throw BadInput(fmt::format("its kernel_shape does not match its weights of shape {}", node.shape(1)));
  }
  const DataType dtype = node.common_dtype({node.input(0), node.input(1)});
  std::vector<Axis> axes = transposed ? transposed_windows(node, filter) : stated_windows(node, filter);
  const ValueId input = transposed ? node.input(0) : pad_forward_windows(node, axes);
  const i64 groups = node.integer("group", 1);
  const ValueId product = graph.add_convolution(input, node.input(1), {std::move(axes), groups, transposed});
  if (!node.has_input(2)) return product;
  const Shape shape = graph.shape(product);
  check_along_axis(graph, node.input(2), shape, 1);
  return compute(graph, {dtype, shape},
                 [&](const Exprs& i) { return graph.at(product, i) + graph.at(node.input(2), {i[1]}); });
}

struct Pool {
  std::vector<Axis> windows;
  Shape shape;   // of the output
  Shape filter;  // the reduced axes
  Exprs starts;  // of each window, on the input's axes
  Exprs source;  // the index into the input
};

Pool pool_of(OnnxNode& node) {
  Pool pool;
  pool.filter = shape_from(node.integers("kernel_shape"));
  pool.windows = stated_windows(node, numbers_of(pool.filter));
  pool.shape = part_of(node.shape(), 0, 2);
  pool.source = axes_of(pool.shape);
  const bool rounds_up = node.flag("ceil_mode");
  for (size_t i = 0; i < pool.windows.size(); ++i) {
    const Axis& window = pool.windows[i];
    const auto [before, after] = Padding(node, window);
    const Size room = window.size + before + after - window.reach();
    Size count = (rounds_up ? ceil_div(room, window.stride) : floor_div(room, window.stride)) + 1;
    // Rounding up adds no window that would start in the padding at the end.
    if (rounds_up) count = max(count - 1, min(count, ceil_div(window.size + before, window.stride)));
    if (count.least() < 1) throw BadInput(fmt::format("a window of {} does not fit in {}", pool.filter, node.shape()));
    pool.shape.push_back(count);
    pool.starts.push_back(axis(2 + i, count) * window.stride - before);
    pool.source.push_back(pool.starts[i] + axis(node.rank() + i, window.filter) * window.dilation);
  }
  return pool;
}

Values max_pool(OnnxNode& node) {
  Graph& graph = node.graph();
  const Pool pool = pool_of(node);
  const Shape input = node.shape();
  const bool is_column_major = node.flag("storage_order");
  const Expr is_inside = in_range(pool.source, input);
  const Expr lowest = is_real(node.dtype()) ? Expr(-HUGE_VAL) : Expr(range_of(node.dtype()).least);
  const Expr element = select(is_inside, graph.at(node.input(0), pool.source), lowest);
  const ValueId largest = graph.add_compute({node.dtype(), pool.shape}, apply(Op::maximum, {element}), pool.filter);
  if (!node.has_output(1)) return {largest};

  Strides strides = dense_strides(input);
  const Expr position = select(is_inside, offset_of(pool.source, strides), elements_of(input));
  const ValueId positions =
      graph.add_compute({DataType::s64, pool.shape}, apply(Op::argmax, {element, position}), pool.filter);
  if (!is_column_major) return {largest, positions};
  for (size_t i = 2; i < input.size(); ++i) strides[i] = elements_of(part_of(input, 2, i));
  return {largest, elementwise(graph, DataType::s64, {positions},
                               [&](const Exprs& x) { return offset_of(index_at(x[0], input), strides); })};
}

ValueId average_pool(OnnxNode& node) {
  const Pool pool = pool_of(node);
  const bool counts_padding = node.flag("count_include_pad");
  Expr count = 1;
  for (size_t i = 0; i < pool.windows.size(); ++i) {
    const Axis& window = pool.windows[i];
    const auto [before, after] = Padding(node, window);
    const Size low = counts_padding ? -before : Size(0);
    const Size high = window.size - 1 + (counts_padding ? after : Size(0));
    const Expr first_tap = max(-floor_div(pool.starts[i] - low, window.dilation), 0);
    const Expr last_tap = min(floor_div(high - pool.starts[i], window.dilation), window.filter - 1);
    count = count * (last_tap - first_tap + 1);
  }
  const Expr total = apply(Op::sum, {node.graph().at(node.input(0), pool.source)});
  return node.graph().add_compute({node.dtype(), pool.shape}, total * (1 / to_real(count)), pool.filter);
}

}  // namespace

Operators window_operators() {
  return {
      {"AveragePool", {1, average_pool}},
      {"Conv", {3, [](OnnxNode& node) { return convolve(node, false); }}},
      {"ConvTranspose", {3, [](OnnxNode& node) { return convolve(node, true); }}},
      {"MaxPool", {1, max_pool}},
  };
}

}  // namespace convtune::onnx_import
