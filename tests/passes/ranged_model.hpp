#pragma once

#include <vector>

#include "passes/model_builder.hpp"

namespace convtune {

// The smallest sizes at the first attempt, the largest at the second, and then any.
inline SizeValues sizes_within(const std::vector<SizeRange>& ranges, int attempt, Dice& dice) {
  SizeValues values;
  for (const SizeRange& range : ranges) {
    i64 value = attempt == 0 ? range.least : attempt == 1 ? range.most : dice.between(range.least, range.most);
    while (!range.admits(value)) ++value;
    values[range.name] = value;
  }
  return values;
}

// A small network of random layers whose batch, height and width may vary. As in RandomModel, no call has two
// arguments that throw the dice or add nodes.
class RandomRangedModel : public ModelBuilder {
 public:
  explicit RandomRangedModel(std::uint64_t seed, i64 most_layers = 4)
      : ModelBuilder(seed, seed % 3 == 0 ? DataType::f32 : DataType::f16) {
    const i64 fixed = dice.between(0, 5);  // the one axis that may not vary
    Shape sizes = {fixed == 0 ? Size(dice.between(1, 2)) : ranged(1, dice.between(1, 3), 3),
                   dice.one_in(4) ? 3 : channels()};
    for (i64 axis = 1; axis <= 2; ++axis) {
      const i64 step = dice.pick({1, 1, 4});
      sizes.push_back(fixed == axis ? Size(dice.between(2, 9))
                                    : ranged(step, step * dice.between(1, 12 / step), 12, step));
    }
    ValueId x = input(sizes);
    for (i64 layers = dice.between(1, most_layers); layers > 0; --layers) {
      if (dice.one_in(8)) output(x);
      x = any_layer(x);
    }
    output(dice.one_in(4) ? any_head(x) : x);
  }

  SizeValues sizes_to_try(int attempt) { return sizes_within(graph.ranges(), attempt, dice); }

 private:
  i64 channels() { return dice.pick({5, 8, 16, 32, 64}); }
  ValueId any_conv(ValueId x, i64 filters) {
    const i64 taps = dice.pick({1, 3, 3, 2});
    return conv(x, filters, taps, dice.pick({1, 1, 2}));
  }

  ValueId any_layer(ValueId x) {
    const i64 given = shape(x)[1], width = channels();
    const bool may_grow = shape(x)[2].most() + shape(x)[3].most() <= 24;
    // clang-format off
    switch (dice.between(0, 14)) {
      case 0: return relu(add(conv(relu(conv(x, width)), given, 1), x));
      case 1: return conv(relu(depthwise(relu(conv(x, width, 1)), dice.between(1, 2))), 16, 1);
      case 2: return conv(x, given, dice.pick({3, 7}), 1, given);
      case 3: return conv(conv(x, 32, 1), 32, 3, 1, dice.pick({2, 8}));
      case 4: return may_grow ? conv(upsampled(x), width) : x;
      case 5: return may_grow ? transposed_conv(x, width) : x;
      case 6: return pool(dice.pick<Op>({Op::sum, Op::maximum}), relu(conv(x, width)), 3, 2, 1);
      case 7: return conv(gated(silu(depthwise(x))), width, 1);
      case 8: return conv(silu(group_norm(conv(x, 32), 4)), width);
      case 9: return dice.one_in(2) ? spelt_layer_norm(x, 1) : softmax(x, dice.between(0, 3));
      case 10: return conv(concat({x, relu(conv(x, width))}), 16, 1);
      case 11: return along_an_axis(x);
      case 12: return self_attention(x);
      default: return silu(any_conv(x, width));
    }
    // clang-format on
  }

  ValueId transposed_conv(ValueId x, i64 filters) {
    const i64 taps = dice.between(2, 4), given = shape(x)[1];
    const std::vector<Axis> axes(2, {.stride = 2, .pad_begin = taps / 3, .pad_end = taps / 4});
    return graph.add_convolution(x, weights({given, filters, taps, taps}, given * taps), {axes, 1, true});
  }

  // Sizes and offsets that follow from one that varies.
  ValueId along_an_axis(ValueId x) {
    const size_t which = dice.pick<size_t>({0, 2, 3});
    const Size size = shape(x)[which];
    const i64 kind = dice.between(0, 3);
    if (kind == 0) return pad(x, which, 1, 2);
    if (kind == 1) return slice(x, which, size / 2, size - size / 2);
    if (kind == 2) return slice(x, which, size - 1, size, -1);
    const ValueId first = relu(conv(x, 8, 1));
    return concat({first, conv(x, 8)}, which);
  }

  ValueId as_tokens(ValueId x) {
    return transposed(reshaped(x, {shape(x)[0], shape(x)[1], shape(x)[2] * shape(x)[3]}), {0, 2, 1});
  }

  ValueId self_attention(ValueId x) {
    const i64 heads = dice.between(1, 2), width = heads * dice.pick({32, 64, 12});
    const ValueId packed = linear(spelt_layer_norm(as_tokens(x), 2), 3 * width);
    std::vector<ValueId> qkv;
    for (i64 i = 0; i < 3; ++i) qkv.push_back(slice(packed, 2, i * width, width));
    const ValueId mixed = attention(qkv[0], qkv[1], qkv[2], heads,
                                    [&](ValueId scores) { return dice.one_in(3) ? causally_masked(scores) : scores; });
    return reshaped(transposed(linear(mixed, 16), {0, 2, 1}), {shape(x)[0], 16, shape(x)[2], shape(x)[3]});
  }

  // A classifier's, or a detector's list of boxes from two scales.
  ValueId any_head(ValueId x) {
    if (dice.one_in(2))
      return linear(as_tokens(map({reduce(Op::sum, x, {2, 3})}, [](const Exprs& v) { return v[0]; })), 10);
    const ValueId fine = as_tokens(conv(x, 8, 1));
    return concat({fine, as_tokens(conv(x, 8, 3, 2))}, 1);
  }
};

}  // namespace convtune
