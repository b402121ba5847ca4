#include "profiler/check/layer.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace convtune::reference {
namespace {

template <typename Factor>
i64 over_axes(const Layer& layer, Factor factor) {
  i64 product = 1;
  for (const LayerAxis& axis : layer.axes) product *= std::invoke(factor, axis);
  return product;
}

i64 phase_taps(const LayerAxis& axis) { return ceil_div(axis.filter, axis.tap_step); }

// Of a tensor [outer][cells...][groups * channels], or with its channels second.
Strides strides_of(const Layer& layer, i64 LayerAxis::*size, i64 groups, i64 channels, i64 pitch = 0) {
  const i64 pixel = pitch != 0 ? pitch : groups * channels;
  Strides strides;
  i64 stride = layer.channels_last ? pixel : 1;
  for (size_t axis = layer.axes.size(); axis-- > 0;) {
    strides.cell.at(axis) = stride;
    stride *= layer.axes.at(axis).*size;
  }
  strides.channel = layer.channels_last ? 1 : stride;
  strides.group = channels * strides.channel;
  strides.outer = pixel * over_axes(layer, size);
  return strides;
}

Layer gemm_layer(const ProductProblem& problem) {
  const i64 m = problem.batch;
  const i64 n = problem.filters;
  const i64 k = problem.channels;
  const bool has_rows_of_k = problem.trans_b || problem.packed;
  return {.batch = m,
          .groups = problem.gemm_batch,
          .channels = k,
          .filters = n,
          .x = {.outer = problem.trans_a ? 1 : std::max(k, problem.pitch.a),
                .group = m * k,
                .channel = problem.trans_a ? m : 1},
          .w = {.outer = has_rows_of_k ? k : 1, .group = n * k, .channel = has_rows_of_k ? 1 : n},
          .y = {.outer = n, .group = m * n, .channel = 1}};
}

}  // namespace

i64 Layer::phases() const {
  if (unknown != Unknown::x) return 1;
  return over_axes(*this, [](const LayerAxis& axis) { return std::min(axis.stride, axis.size); });
}

i64 Layer::rows() const {
  if (unknown == Unknown::w) return channels * over_axes(*this, &LayerAxis::filter);
  if (unknown == Unknown::y) return batch * over_axes(*this, &LayerAxis::outputs);
  return batch * over_axes(*this, [](const LayerAxis& axis) { return ceil_div(axis.size, axis.stride); });
}

i64 Layer::depth() const {
  if (unknown == Unknown::w) return batch * over_axes(*this, &LayerAxis::outputs);
  if (unknown == Unknown::y) return channels * over_axes(*this, &LayerAxis::filter);
  return filters * over_axes(*this, phase_taps);
}

i64 Layer::longest_sum() const {
  const i64 outside_axes = unknown == Unknown::w ? batch : unknown == Unknown::y ? channels : filters;
  return outside_axes * over_axes(*this, [&](const LayerAxis& axis) {
           if (unknown == Unknown::w) return std::min(axis.outputs, ceil_div(axis.size, axis.stride));
           if (unknown == Unknown::y) return std::min(axis.filter, ceil_div(axis.size, axis.dilation));
           return std::min(phase_taps(axis), axis.outputs);
         });
}

Layer layer_of(const ProductProblem& problem) {
  if (problem.is_gemm()) return gemm_layer(problem);
  const bool mirrored = problem.operation == Operation::transposed;
  Layer layer{.channels_last = problem.layout == Layout::nhwc,
              .batch = problem.batch,
              .groups = problem.groups,
              .channels = problem.group_channels(),
              .filters = problem.group_filters()};
  if (problem.operation == Operation::wgrad) layer.unknown = Unknown::w;
  if (problem.operation == Operation::dgrad || mirrored) layer.unknown = Unknown::x;
  if (mirrored) std::swap(layer.channels, layer.filters);

  size_t place = layer.axes.size() - problem.axes.size();
  for (const Axis& axis : problem.axes) {
    layer.axes.at(place++) = {.size = mirrored ? problem.y_size(axis) : axis.size,
                              .outputs = mirrored ? axis.size : problem.y_size(axis),
                              .filter = axis.filter,
                              .stride = axis.stride,
                              .dilation = axis.dilation,
                              .pad = axis.pad_begin,
                              .tap_step = axis.stride / std::gcd(axis.stride, axis.dilation)};
  }
  layer.x = strides_of(layer, &LayerAxis::size, layer.groups, layer.channels, mirrored ? 0 : problem.pitch.a);
  layer.y = strides_of(layer, &LayerAxis::outputs, layer.groups, layer.filters, mirrored ? problem.pitch.a : 0);
  layer.w = strides_of(layer, &LayerAxis::filter, 1, layer.channels);
  layer.w.group = layer.filters * layer.w.outer;
  return layer;
}

}  // namespace convtune::reference
