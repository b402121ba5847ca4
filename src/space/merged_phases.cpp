#include "space/merged_phases.hpp"

#include <algorithm>
#include <utility>

namespace convtune {
namespace {

// The copies here have nine axes: for each axis of the layer a phase and a place, then three others.
constexpr std::size_t kAxes = 9;
constexpr std::size_t phase_axis(std::size_t axis) { return 2 * axis; }
constexpr std::size_t place_axis(std::size_t axis) { return 2 * axis + 1; }

Repack::Bound bound_on(std::size_t axis, i64 place_step, i64 offset, i64 limit) {
  Repack::Bound bound{std::vector<i64>(kAxes), offset, limit};
  bound.steps[phase_axis(axis)] = 1;
  bound.steps[place_axis(axis)] = place_step;
  return bound;
}

Sweep forward_sweep(const Sweep& sweep) {
  const bool strided = sweep.stride > 1;
  return {.size = sweep.size,
          .outputs = sweep.positions(),
          .filter = strided ? sweep.reach() : sweep.filter,
          .dilation = strided ? 1 : sweep.dilation,
          .pad = sweep.lead()};
}

// A window's cells meet a phase's taps in descending order.
Repack weight_copy(const Product& given, const Product& core) {
  const Tensor& from = given.weights;
  const Tensor& to = core.weights;
  Repack copy{.from = from.at, .to = to.at, .element_bytes = from.element_bytes};
  copy.axes.resize(6);
  i64 tap_stride = from.stride(TensorAxis::cell);
  i64 phase_stride = from.rows * to.stride(TensorAxis::row);
  i64 cell_stride = to.stride(TensorAxis::cell);
  for (std::size_t axis = given.axes.size(); axis-- > 0;) {
    const Sweep& sweep = given.axes.at(axis);
    const i64 cells = core.axes.at(axis).filter;
    const i64 first_tap = sweep.stride > 1 ? sweep.pad + sweep.stride * sweep.lead() : sweep.filter - 1;
    copy.axes[phase_axis(axis)] = {sweep.stride, tap_stride, phase_stride};
    copy.axes[place_axis(axis)] = {cells, -sweep.stride * tap_stride, cell_stride};
    copy.from_offset += first_tap * tap_stride;
    if (cells * sweep.stride != sweep.filter)
      copy.reads.push_back(bound_on(axis, -sweep.stride, first_tap, sweep.filter));
    tap_stride *= sweep.filter;
    phase_stride *= sweep.stride;
    cell_stride *= cells;
  }
  copy.axes.push_back({from.groups, from.stride(TensorAxis::group), to.stride(TensorAxis::group)});
  copy.axes.push_back({from.rows, from.stride(TensorAxis::row), to.stride(TensorAxis::row)});
  copy.axes.push_back({to.channels, from.stride(TensorAxis::channel), 1});
  if (to.channels > from.channels) copy.reads.push_back({{0, 0, 0, 0, 0, 0, 0, 0, 1}, 0, from.channels});
  return copy;
}

Repack output_copy(const Product& given, const Product& core) {
  const Tensor& from = core.output;
  const Tensor& to = given.output;
  Repack copy{.from = from.at, .to = to.at, .element_bytes = from.element_bytes};
  copy.axes.resize(6);
  i64 phase_stride = to.channels;
  i64 position_stride = from.stride(TensorAxis::cell);
  i64 cell_stride = to.stride(TensorAxis::cell);
  for (std::size_t axis = given.axes.size(); axis-- > 0;) {
    const Sweep& sweep = given.axes.at(axis);
    copy.axes[phase_axis(axis)] = {sweep.stride, phase_stride, cell_stride};
    copy.axes[place_axis(axis)] = {sweep.positions(), position_stride, sweep.stride * cell_stride};
    if (sweep.outputs % sweep.stride != 0) copy.writes.push_back(bound_on(axis, sweep.stride, 0, sweep.outputs));
    phase_stride *= sweep.stride;
    position_stride *= sweep.positions();
    cell_stride *= sweep.outputs;
  }
  for (const TensorAxis dim : {TensorAxis::row, TensorAxis::group, TensorAxis::channel}) {
    copy.axes.push_back({to.size(dim), from.stride(dim), to.stride(dim), core.dynamic_batch && dim == TensorAxis::row});
  }
  return copy;
}

// To where the core will write its output over it.
Repack residual_copy(const Product& given, const Product& core) {
  Repack copy = output_copy(given, core);
  copy.to = std::exchange(copy.from, given.residual);
  for (Repack::Axis& axis : copy.axes) std::swap(axis.from_stride, axis.to_stride);
  std::swap(copy.reads, copy.writes);
  return copy;
}

// Repeats the scales and the biases for each phase.
void repeat_terms(Steps& steps, const Product& given) {
  Product& core = steps.core;
  const i64 tables = core.epilogue.bias_tables();
  if (tables == 0) return;
  const i64 bytes = size_of(core.epilogue.bias_dtype(core.out_dtype));
  const i64 filters = given.group_filters();
  core.bias = steps.take_workspace(tables * core.terms() * bytes);
  steps.before.push_back(
      {.from = given.bias,
       .to = core.bias,
       .element_bytes = bytes,
       .axes = {
           {tables * core.groups(), filters, core.group_filters()}, {given.phases(), 0, filters}, {filters, 1, 1}}});
}

}  // namespace

bool merging_adds_zeros(const Product& given) {
  return std::any_of(given.axes.begin(), given.axes.end(),
                     [](const Sweep& axis) { return axis.stride > 1 && axis.reach() * axis.stride != axis.filter; });
}

bool merging_spreads_nan(const Product& given) { return given.dtype != DataType::s8 && merging_adds_zeros(given); }

void merge_phases_of(Steps& steps, const Product& given) {
  Product& core = steps.core;
  for (Sweep& sweep : core.axes) sweep = forward_sweep(sweep);
  core.weights.order = kByRows;
  core.weights.slack = 0;
  core.weights.rows *= given.phases();
  core.weights.cells = core.most_taps();
  core.weights.at = steps.take_workspace(core.weights.bytes());
  steps.before.push_back(weight_copy(given, core));
  if (given.phases() == 1) return;

  core.output.cells = core.positions();
  core.output.channels = core.weights.rows;
  core.residual = core.output.at = steps.take_workspace(core.output.bytes());
  steps.after.push_back(output_copy(given, core));
  if (core.epilogue.residual) steps.before.push_back(residual_copy(given, core));
  repeat_terms(steps, given);
}

}  // namespace convtune
