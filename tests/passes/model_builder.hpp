#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "ir/graph.hpp"
#include "ir/values.hpp"
#include "space/samples.hpp"

namespace convtune {

// Builds a network from layers, which it spells out as an importer would. Tensors are [N][C][sizes...]. Its weights
// keep values near 1, and it makes data for each input.
class ModelBuilder {
 public:
  using Formula = std::function<Expr(const Exprs&)>;
  using Axes = std::vector<size_t>;

  explicit ModelBuilder(std::uint64_t seed = 1, DataType real = DataType::f32) : dice(seed), dtype(real) {}

  Dice dice;
  DataType dtype;  // of its reals
  Graph graph;
  std::vector<HostTensor> inputs;

  Shape shape(ValueId x) const { return graph.shape(x); }
  size_t rank(ValueId x) const { return graph.shape(x).size(); }
  void output(ValueId x) { graph.add_output(fmt::format("y{}", graph.outputs().size()), x); }

  // A size that varies, for an input. It is a multiple of `step`.
  Size ranged(i64 least, i64 typical, i64 most, i64 step = 1) {
    std::vector<SizeRange> ranges = graph.ranges();
    SizeRange& range = ranges.emplace_back(SizeRange{fmt::format("s{}", ranges.size()), least, most, typical});
    if (step > 1) range.conditions.push_back(size_in(range) % step);
    graph.set_ranges(ranges);
    return size_in(range);
  }
  // New data for inputs of reals, at other sizes.
  std::vector<HostTensor> inputs_at(const SizeValues& values) {
    std::vector<HostTensor> tensors;
    for (const ValueId x : graph.inputs()) tensors.push_back(random_reals(substitute(shape(x), values), 1));
    return tensors;
  }

  ValueId input(const Shape& sizes) {
    inputs.push_back(random_reals(typical(sizes), 1));
    return graph.add_input(fmt::format("x{}", inputs.size() - 1), {dtype, sizes});
  }
  ValueId integer_input(const Shape& sizes, DataType type, i64 least, i64 most) {
    std::vector<i64> values(elements_of(sizes));
    for (i64& value : values) value = dice.between(least, most);
    return add_input(integer_tensor(sizes, type, values));
  }
  ValueId constant(const Shape& sizes, double deviation = 1) {
    return graph.add_constant(random_reals(sizes, deviation));
  }
  ValueId weights(const Shape& sizes, i64 terms) { return constant(sizes, 1 / std::sqrt(static_cast<double>(terms))); }
  // A constant that varies along one of x's axes.
  ValueId along(ValueId x, size_t which) {
    Shape sizes(rank(x) - which, 1);
    sizes[0] = shape(x)[which];
    return constant(sizes, 0.7);
  }

  // With broadcasting.
  ValueId map(const std::vector<ValueId>& operands, const Formula& formula, std::optional<DataType> type = {}) {
    Shape sizes;
    for (const ValueId x : operands) sizes = broadcast_shape(sizes, shape(x));
    Exprs values;
    for (const ValueId x : operands) values.push_back(graph.broadcast_at(x, axes_of(sizes)));
    return graph.add_compute({type.value_or(dtype), sizes}, formula(values));
  }
  ValueId unary(Op op, ValueId x) {
    return map({x}, [&](const Exprs& v) { return apply(op, v); });
  }
  ValueId binary(Op op, ValueId a, ValueId b) {
    return map({a, b}, [&](const Exprs& v) { return apply(op, v); });
  }
  ValueId with_number(Op op, ValueId x, double number) {
    return map({x}, [&](const Exprs& v) { return apply(op, {v[0], number}); });
  }
  ValueId add(ValueId a, ValueId b) { return binary(Op::add, a, b); }
  ValueId mul(ValueId a, ValueId b) { return binary(Op::mul, a, b); }
  ValueId relu(ValueId x) { return with_number(Op::max, x, 0); }
  ValueId silu(ValueId x) { return mul(x, unary(Op::sigmoid, x)); }
  ValueId gelu(ValueId x) {
    const ValueId step = with_number(Op::add, unary(Op::erf, with_number(Op::div, x, std::sqrt(2.0))), 1);
    return with_number(Op::mul, mul(x, step), 0.5);
  }

  // Along one axis, element i is element `place(i)` of x, or zero if there is none.
  ValueId pick(ValueId x, size_t which, Size size, const std::function<Expr(const Expr&)>& place) {
    Shape sizes = shape(x);
    sizes[which] = size;
    Exprs index = axes_of(sizes);
    index[which] = place(index[which]);
    return graph.add_compute({graph.dtype(x), sizes}, graph.at(x, index));
  }
  ValueId slice(ValueId x, size_t which, Size first, Size size, i64 step = 1) {
    return pick(x, which, size, [&](const Expr& i) { return i * step + first; });
  }
  ValueId pad(ValueId x, size_t which, i64 before, i64 after) {
    return slice(x, which, -before, shape(x)[which] + before + after);
  }
  ValueId concat(const std::vector<ValueId>& pieces, size_t which = 1) { return graph.add_concat(pieces, which); }
  ValueId reshaped(ValueId x, const Shape& sizes) { return reshape(graph, x, sizes); }
  ValueId transposed(ValueId x, const Axes& order) { return transpose(graph, x, order); }

  // It has a bias, and without a stride it keeps the sizes.
  ValueId conv(ValueId x, i64 filters, i64 taps = 3, i64 stride = 1, i64 groups = 1) {
    Shape sizes(rank(x), taps);
    sizes[0] = filters, sizes[1] = shape(x)[1] / groups;
    const std::vector<Axis> axes(rank(x) - 2, {.stride = stride, .pad_begin = taps / 2, .pad_end = (taps - 1) / 2});
    const ValueId y = graph.add_convolution(x, weights(sizes, elements_of(sizes) / filters), {axes, groups});
    return add(y, along(y, 1));
  }
  ValueId depthwise(ValueId x, i64 stride = 1) { return conv(x, shape(x)[1], 3, stride, shape(x)[1]); }
  ValueId upsampled(ValueId x, i64 factor = 2) {
    for (size_t i = 2; i < rank(x); ++i)
      x = pick(x, i, factor * shape(x)[i], [&](const Expr& at) { return floor_div(at, factor); });
    return x;
  }
  // Over the last axis, with a bias.
  ValueId linear(ValueId x, i64 columns) {
    Shape sizes = shape(x);
    const i64 depth = std::exchange(sizes.back(), columns);
    const ValueId rows = reshaped(x, {1, elements_of(sizes) / columns, depth});
    const ValueId y = reshaped(graph.add_matmul(rows, weights({1, depth, columns}, depth)), sizes);
    return add(y, along(y, sizes.size() - 1));
  }

  // The reduced axes stay, with one element. Op::sum gives the mean unless `total` is set.
  ValueId reduce(Op op, ValueId x, const Axes& axes, bool total = false) {
    Shape sizes = shape(x), reduced;
    for (const size_t which : axes) reduced.push_back(std::exchange(sizes[which], 1));
    Exprs index = axes_of(sizes);
    for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = axis(sizes.size() + i, reduced[i]);
    const Size count = op == Op::sum && !total ? elements_of(reduced) : Size(1);
    const Expr share = count.varies() ? Expr(1.0) / to_real(count) : Expr(1 / real(count));
    return graph.add_compute({DataType::f32, sizes}, apply(op, {graph.at(x, index)}) * share, reduced);
  }
  ValueId pool(Op op, ValueId x, i64 taps, i64 stride, i64 padding) {
    Shape sizes = shape(x);
    const Shape window(sizes.size() - 2, taps);
    for (size_t i = 2; i < sizes.size(); ++i) sizes[i] = max(0, sizes[i] + 2 * padding - taps) / stride + 1;
    Exprs index = axes_of(sizes);
    for (size_t i = 2; i < sizes.size(); ++i) index[i] = index[i] * stride + axis(sizes.size() + i - 2, taps) - padding;
    const Expr inside = in_range(index, shape(x)), value = graph.at(x, index);
    return graph.add_compute({dtype, sizes},
                             op == Op::sum ? apply(op, {value}) / apply(op, {to_real(inside)})
                                           : apply(op, {select(inside, value, -HUGE_VAL)}),
                             window);
  }

  // A squeeze-and-excitation block, for two spatial axes.
  ValueId gated(ValueId x) {
    const ValueId mean = map({reduce(Op::sum, x, {2, 3})}, [](const Exprs& v) { return v[0]; });
    return mul(x, unary(Op::sigmoid, conv(silu(conv(mean, 4, 1)), shape(x)[1], 1)));
  }

  ValueId softmax(ValueId x, size_t which) {
    const ValueId power = map(
        {x, reduce(Op::maximum, x, {which})}, [](const Exprs& v) { return apply(Op::exp, {v[0] - v[1]}); },
        DataType::f32);
    return binary(Op::div, power, reduce(Op::sum, power, {which}, true));
  }
  // One node for each step, as opsets before 17 have it.
  ValueId spelt_layer_norm(ValueId x, size_t which) {
    const ValueId centred = binary(Op::sub, x, reduce(Op::sum, x, {which}));
    const ValueId variance = reduce(Op::sum, with_number(Op::pow, centred, 2), {which});
    return affine(binary(Op::div, centred, unary(Op::sqrt, with_number(Op::add, variance, kEpsilon))), which);
  }
  ValueId standardised(ValueId x, const Axes& axes) {
    const ValueId mean = reduce(Op::sum, x, axes);
    const ValueId inverse = map(
        {reduce(Op::variance, x, axes)}, [](const Exprs& v) { return apply(Op::rsqrt, {v[0] + kEpsilon}); },
        DataType::f32);
    return map({x, mean, inverse}, [](const Exprs& v) { return (v[0] - v[1]) * v[2]; });
  }
  ValueId group_norm(ValueId x, i64 groups) {
    const Shape sizes = shape(x);
    const ValueId grouped = reshaped(x, {sizes[0], groups, elements_of(sizes) / sizes[0] / groups});
    return affine(reshaped(standardised(grouped, {2}), sizes), 1);
  }
  ValueId affine(ValueId x, size_t which) {
    const ValueId scaled = mul(x, along(x, which));
    return add(scaled, along(x, which));
  }

  // The operands and the result are [B][tokens][heads * size]. `mask` changes the scores, [B][heads][queries][keys].
  ValueId attention(ValueId q, ValueId k, ValueId v, i64 heads, const std::function<ValueId(ValueId)>& mask = {}) {
    const Size batch = shape(q)[0], queries = shape(q)[1], keys = shape(k)[1];
    const auto stacked = [&](ValueId x, const Axes& order) {
      const ValueId apart = transposed(reshaped(x, {batch, shape(x)[1], heads, shape(x)[2] / heads}), order);
      return reshaped(apart, {batch * heads, shape(apart)[2], shape(apart)[3]});
    };
    const ValueId left = stacked(q, {0, 2, 1, 3}), right = stacked(k, {0, 2, 3, 1}), values = stacked(v, {0, 2, 1, 3});
    ValueId scores = reshaped(graph.add_matmul(left, right), {batch, heads, queries, keys});
    scores = with_number(Op::div, scores, 2 * std::sqrt(static_cast<double>(shape(left)[2])));
    const ValueId shares = reshaped(softmax(mask ? mask(scores) : scores, 3), {batch * heads, queries, keys});
    const ValueId mixed = reshaped(graph.add_matmul(shares, values), {batch, heads, queries, shape(values)[2]});
    return reshaped(transposed(mixed, {0, 2, 1, 3}), {batch, queries, shape(v)[2]});
  }
  ValueId causally_masked(ValueId scores) {
    const Exprs i = axes_of({shape(scores)[2], shape(scores)[3]});
    const ValueId hidden =
        graph.add_compute({DataType::boolean, {shape(scores)[2], shape(scores)[3]}}, less(i[0], i[1]));
    return map({hidden, scores}, [](const Exprs& v) { return select(v[0], -HUGE_VAL, v[1]); });
  }

 private:
  // So large that a norm of nearly equal values does not magnify their rounding.
  static constexpr double kEpsilon = 0.25;

  HostTensor random_reals(const Shape& sizes, double deviation) {
    std::vector<double> values(elements_of(sizes));
    for (double& value : values) value = deviation * static_cast<double>(dice.between(-17320, 17320)) / 1e4;
    return real_tensor(sizes, dtype, values);
  }

  ValueId add_input(HostTensor data) {
    const TensorType type = inputs.emplace_back(std::move(data)).type();
    return graph.add_input(fmt::format("x{}", inputs.size() - 1), type);
  }
};

}  // namespace convtune
