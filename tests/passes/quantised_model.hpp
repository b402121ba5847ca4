#pragma once

#include "ir/quantisation.hpp"
#include "passes/model_builder.hpp"
#include "problem/activation.hpp"

namespace convtune {

// Builds networks as quantisers write them. Scales are powers of two, so sums are exact and often land on ties. An
// engine must therefore give the interpreter's very levels.
class QuantisedBuilder : public ModelBuilder {
 public:
  explicit QuantisedBuilder(std::uint64_t seed = 1, DataType levels_type = DataType::s8)
      : ModelBuilder(seed), levels(levels_type) {}

  DataType levels;  // of activations and weights

  ValueId quantised(ValueId x, double scale, i64 zero_point = 0) {
    return map(
        {with_number(Op::div, x, scale)}, [&](const Exprs& v) { return quantise(v[0], zero_point, levels); }, levels);
  }
  ValueId dequantised(ValueId x, double scale, i64 zero_point = 0) {
    return map({x}, [&](const Exprs& v) { return dequantise(v[0], zero_point, scale); });
  }
  ValueId pair(ValueId x, double scale = 0x1p-5, i64 zero_point = 0) {
    return dequantised(quantised(x, scale, zero_point), scale, zero_point);
  }

  // With a scale for each place along an axis, or else one for all.
  ValueId level_weights(const Shape& sizes, i64 terms, std::optional<size_t> filter_axis) {
    std::vector<double> values(elements_of(sizes));
    for (double& value : values) value = static_cast<double>(dice.between(-15, 15) * 8);
    const ValueId stored = graph.add_constant(real_tensor(sizes, levels, values));
    const double scale = std::exp2(std::round(-std::log2(70 * std::sqrt(static_cast<double>(terms)))));
    if (!filter_axis) return dequantised(stored, scale);
    return map({stored, table(sizes, *filter_axis, 1, 2, scale / 2)},
               [](const Exprs& v) { return dequantise(v[0], 0, v[1]); });
  }

  ValueId layer(ValueId x, i64 filters, i64 taps = 3, i64 stride = 1, i64 groups = 1) {
    const Shape sizes = {filters, shape(x)[1] / groups, taps, taps};
    const ValueId w =
        level_weights(sizes, elements_of(sizes) / filters, dice.one_in(3) ? std::nullopt : std::optional<size_t>(0));
    const std::vector<Axis> axes(2, {.stride = stride, .pad_begin = taps / 2, .pad_end = (taps - 1) / 2});
    return biased(graph.add_convolution(x, w, {axes, groups}), 1);
  }
  ValueId transposed_layer(ValueId x, i64 filters) {
    const ValueId w = level_weights({shape(x)[1], filters, 2, 2}, shape(x)[1], 1);
    return biased(graph.add_convolution(x, w, {std::vector<Axis>(2, {.stride = 2}), 1, true}), 1);
  }
  // Of all that follows the batch.
  ValueId dense(ValueId x, i64 columns) {
    const i64 depth = elements_of(shape(x)) / shape(x)[0];
    return biased(graph.add_matmul(reshaped(x, {1, shape(x)[0], depth}), level_weights({1, depth, columns}, depth, 2)),
                  2);
  }

 private:
  // Whole multiples of `unit`, which vary along one axis of a tensor of these sizes.
  ValueId table(const Shape& sizes, size_t which, i64 least, i64 most, double unit) {
    Shape own(sizes.size() - which, 1);
    std::vector<double> values(own[0] = sizes[which]);
    for (double& value : values) value = unit * static_cast<double>(dice.between(least, most));
    return graph.add_constant(real_tensor(own, DataType::f32, values));
  }
  ValueId biased(ValueId y, size_t which) { return add(y, table(shape(y), which, -32, 32, 0x1p-6)); }
};

// Any mix of layers, with a pair after most of them.
class RandomQuantisedModel : public QuantisedBuilder {
 public:
  explicit RandomQuantisedModel(std::uint64_t seed)
      : QuantisedBuilder(seed, seed % 5 == 0 ? DataType::e4m3 : DataType::s8), is_symmetric_(seed % 5 < 2) {
    values_.push_back(any_pair(input({dice.between(1, 2), width(), dice.between(3, 6), dice.between(3, 6)})));
    for (i64 count = dice.between(2, 9); count > 0; --count) {
      const ValueId y = any_layer(dice.one_in(4) ? any_value() : values_.back());
      values_.push_back(dice.one_in(5) ? y : any_pair(y));
      if (dice.one_in(8)) output(dice.one_in(2) ? y : quantised(y, 0x1p-4));
    }
    output(any_pair(dice.one_in(3) ? dense(values_.back(), width()) : values_.back()));
  }

 private:
  i64 width() { return dice.one_in(3) ? dice.between(1, 24) : 16 * dice.between(1, 2); }
  ValueId any_value() { return values_[dice.between(0, std::ssize(values_) - 1)]; }

  ValueId any_pair(ValueId x) {
    const i64 zero_point = is_symmetric_ || dice.one_in(3) ? 0 : dice.one_in(2) ? -128 : dice.between(-40, 40);
    return pair(x, std::exp2(-dice.between(4, 6)), zero_point);
  }

  // An earlier value whose sizes are x's from this axis on. There is always one.
  ValueId partner(ValueId x, i64 first_axis) {
    for (ValueId other = any_value();; other = any_value()) {
      const Shape& sizes = graph.shape(other);
      if (std::equal(sizes.begin() + first_axis, sizes.end(), graph.shape(x).begin() + first_axis)) return other;
    }
  }

  // The two parts may overlap, and the first may reach the concatenation unquantised.
  ValueId split_and_joined(ValueId x) {
    const i64 half = shape(x)[1] / 2;
    const ValueId first = slice(x, 1, 0, dice.one_in(4) ? half + 1 : half);
    return concat({layer(any_pair(slice(x, 1, half, half)), width()), dice.one_in(2) ? first : any_pair(first)});
  }

  ValueId any_layer(ValueId x) {
    const i64 channels = shape(x)[1];
    const bool can_grow = shape(x)[2] < 7;
    // A sum of values that are not levels is not exact, and would flip a level now and then.
    const ValueId exact = dequantisation_behind(graph, graph.at(x, axes_of(shape(x)))) ? x : any_pair(x);
    switch (dice.between(0, 13)) {
      case 0:
        return layer(exact, channels, 3, dice.between(1, 2), channels);
      case 1:
        return relu(add(layer(exact, channels, dice.between(1, 3)), partner(x, 1)));
      case 2:
        return add(partner(x, 1), any_pair(layer(exact, channels, 1)));
      case 3:
        return concat({relu(layer(exact, width(), 1)), partner(x, 2)});
      case 4:
        return concat({any_pair(layer(exact, width())), x});
      case 5:
        return pool(Op::maximum, x, dice.between(2, 3), dice.between(1, 2), 1);
      case 6:
        return can_grow ? layer(upsampled(exact), width()) : slice(x, 2, 1, 3);
      case 7:
        return can_grow ? transposed_layer(exact, width()) : slice(x, 1, channels / 2, channels - channels / 2);
      case 8:
        return map({layer(pad(exact, 3, 1, 0), width())}, [](const Exprs& v) { return clamp(v[0], 0, 1.5); });
      case 9:
        return map({layer(exact, width(), 1)},
                   [](const Exprs& v) { return activate(Activation::leaky_relu, v[0], 0.25); });
      case 10:
        return split_and_joined(relu(layer(exact, 2 * width(), dice.between(1, 3))));
      case 11: {
        const ValueId pooled = pool(Op::maximum, x, 3, 1, 1);
        return concat({x, pooled, pool(Op::maximum, pooled, 3, 1, 1)});
      }
      default:
        return relu(layer(exact, width(), dice.between(1, 3), dice.between(1, 2)));
    }
  }

  bool is_symmetric_;
  std::vector<ValueId> values_;
};

}  // namespace convtune
