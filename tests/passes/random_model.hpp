#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <vector>

#include "passes/model_builder.hpp"

namespace convtune {

// A small network of random layers, with data for it. Every real that it computes is a well-conditioned function of
// the inputs, so a narrow type changes the outputs only a little. Any layer may follow any other, since every tensor
// has three to five axes.
//
// No call has two arguments that throw the dice or add nodes, so a seed gives the same model with every compiler.
class RandomModel : public ModelBuilder {
 public:
  explicit RandomModel(std::uint64_t seed) : ModelBuilder(seed, seed % 5 == 0 ? DataType::f16 : DataType::f32) {
    Shape sizes = {dice.pick({1, 1, 2, 3}), channels()};
    for (i64 i = dice.pick({1, 2, 2, 2, 2, 3}); i > 0; --i) sizes.push_back(dice.between(1, sizes.size() < 4 ? 7 : 3));
    tensors_ = {input(sizes)};
    for (i64 layers = dice.between(2, 9); layers > 0; --layers) {
      const ValueId x = dice.one_in(4) ? dice.pick(tensors_) : tensors_.back();
      const ValueId y = (this->*dice.pick(layer_kinds()))(x);
      graph[y].type.elements() <= kMostElements ? tensors_.push_back(y) : output(y);
    }
    add_outputs();
  }

 private:
  using Self = RandomModel;
  using LayerKind = ValueId (Self::*)(ValueId);

  static constexpr i64 kMostElements = 2500;

  static std::vector<LayerKind> layer_kinds() {
    return {&Self::any_convolution, &Self::any_convolution, &Self::any_convolution, &Self::any_matmul,
            &Self::any_matmul,      &Self::elementwise,     &Self::concatenation,   &Self::concatenation,
            &Self::dense_block,     &Self::split_block,     &Self::resampling,      &Self::resampling,
            &Self::any_pool,        &Self::any_norm,        &Self::any_norm,        &Self::any_attention,
            &Self::any_view,        &Self::any_view,        &Self::with_integers,   &Self::layers_in_a_row,
            &Self::layers_in_a_row, &Self::layers_in_a_row};
  }

  // Only channels that fill whole vectors let kernels work on slices in place.
  i64 channels() { return aligned_ ? dice.pick({8, 8, 16}) : dice.pick({1, 2, 3, 4, 5, 6, 8, 12}); }
  size_t any_axis(ValueId x) { return dice.between(0, static_cast<i64>(rank(x)) - 1); }
  size_t mostly_channel_axis(ValueId x) { return dice.one_in(3) ? any_axis(x) : 1; }
  i64 divisor_of(i64 number) { return std::gcd(number, dice.pick({2, 3, 4, 6, 8})); }

  // Lets later layers and the outputs use it too, now and then.
  ValueId exposed(ValueId x) {
    if (dice.one_in(5) && graph[x].type.elements() <= kMostElements) tensors_.push_back(x);
    return x;
  }

  // An earlier tensor or a slice of one, or else something new.
  ValueId any_tensor(Shape sizes) {
    std::vector<ValueId> larger = tensors_;
    std::erase_if(larger, [&](ValueId x) { return !std::ranges::equal(shape(x), sizes, std::greater_equal<>()); });
    if (larger.empty() && dice.one_in(5)) return constant(sizes);
    ValueId x = 0;
    if (larger.empty()) {
      Shape wider = sizes;
      if (dice.one_in(2)) wider[1] += channels();
      x = input(wider);
      if (dice.one_in(2) && elements_of(wider) <= kMostElements) x = conv(x, wider[1], 1);
    } else {
      x = dice.pick(larger);
    }
    for (size_t i = 0; i < sizes.size(); ++i) {
      const i64 spare = shape(x)[i] - sizes[i];
      if (spare > 0) x = slice(x, i, dice.pick({i64{0}, spare, spare, dice.between(0, spare)}), sizes[i]);
    }
    return x;
  }

  ValueId activation(ValueId x) {
    // clang-format off
    switch (dice.between(0, 7)) {
      case 0: return silu(x);
      case 1: return gelu(x);
      case 2: return unary(dice.pick<Op>({Op::tanh, Op::sigmoid, Op::sin, Op::abs}), x);
      case 3: return binary(Op::max, x, with_number(Op::mul, x, 0.2));
      case 4: return with_number(Op::min, relu(x), dice.pick<double>({1, 6}));
      case 5: return map({x, along(x, 1)}, [](const Exprs& v) { return select(less(v[0], 0.0), v[0] * v[1], v[0]); });
      default: return relu(x);
    }
    // clang-format on
  }

  // A few steps of the kinds that epilogues take, and of some that they do not.
  ValueId elementwise(ValueId x) {
    for (i64 steps = dice.between(1, 4); steps > 0; --steps) {
      const i64 kind = dice.between(0, 8);
      exposed(x);
      if (kind < 2) {
        const ValueId other = along(x, dice.pick<size_t>({1, 1, rank(x) - 1, any_axis(x)}));
        x = binary(dice.pick<Op>({Op::add, Op::sub, Op::mul}), x, other);
      } else if (kind < 3) {
        const Op op = dice.pick<Op>({Op::add, Op::mul, Op::div});
        x = with_number(op, x, dice.pick<double>({-1.5, 0.75, 2}));
      } else if (kind < 5) {
        ValueId other = any_tensor(shape(x));
        if (dice.one_in(4)) other = with_number(Op::mul, other, 0.5);
        x = dice.one_in(4) ? binary(Op::sub, other, x) : add(x, other);
      } else if (kind < 6) {
        Shape sizes = shape(x);
        for (Size& size : sizes) size = dice.one_in(3) ? Size(1) : size;
        x = mul(x, unary(Op::sigmoid, any_tensor(sizes)));
      } else {
        x = activation(x);
      }
    }
    return x;
  }

  ValueId shared_weights(const Shape& sizes, i64 terms) {
    if (dice.one_in(10)) return with_number(Op::div, input(sizes), std::sqrt(static_cast<double>(terms)));
    const auto [entry, is_new] = weights_.try_emplace({sizes, terms});
    if (is_new) entry->second = weights(sizes, terms);
    return entry->second;
  }

  ValueId any_convolution(ValueId x) {
    const bool is_transposed = dice.one_in(4);
    if (dice.one_in(4)) x = padded(x, rank(x) - 1);
    const i64 given = shape(x)[1], groups = dice.pick({i64{1}, i64{1}, i64{1}, given, divisor_of(given)});
    const i64 filters = groups == 1 ? channels() : groups * dice.between(1, 2);
    Shape sizes = is_transposed ? Shape{given, filters / groups} : Shape{filters, given / groups};
    node::Convolution convolution{{}, groups, is_transposed};
    for (size_t i = 2; i < rank(x); ++i) {
      Axis axis{.size = shape(x)[i],
                .filter = dice.between(1, 3),
                .stride = dice.pick({1, 1, 2}),
                .dilation = dice.pick({1, 1, 2})};
      axis.pad_begin = dice.between(0, axis.reach() / 2);
      axis.pad_end = is_transposed ? dice.between(0, (axis.reach() - 1) / 2)
                                   : std::max<i64>(dice.between(0, 1), axis.reach() - axis.size - axis.pad_begin);
      if (is_transposed) axis.output_pad = dice.between(0, axis.stride - 1);
      convolution.axes.push_back(axis);
      sizes.push_back(axis.filter);
    }
    const ValueId w = shared_weights(sizes, elements_of(sizes) / filters);
    const ValueId y = graph.add_convolution(x, w, convolution);
    if (!dice.one_in(5)) return dice.one_in(5) ? y : elementwise(y);
    // The same weights again, under another epilogue.
    const ValueId first = affine(y, 1);
    return add(first, elementwise(graph.add_convolution(any_tensor(shape(x)), w, convolution)));
  }

  // Layers that may become one kernel, unless something else reads what lies between them.
  ValueId layers_in_a_row(ValueId x) {
    const auto layer = [&](ValueId from, i64 filters, i64 stride = 1) {
      const ValueId y = conv(from, filters, dice.pick({1, 1, 3}), stride);
      return exposed(dice.one_in(3) ? affine(y, 1) : y);
    };
    const i64 width = channels(), stride = dice.between(1, 2), kind = dice.between(0, 5);
    if (kind == 0) {
      const ValueId shortcut = layer(x, width, stride);
      return layer(exposed(relu(add(layer(activation(layer(x, width, stride)), width), shortcut))), width);
    }
    if (kind == 1) return layer(exposed(activation(depthwise(activation(layer(x, width)), stride))), width);
    if (kind == 2) return elementwise(layer(exposed(upsampled(x, rank(x) < 5 ? dice.between(2, 3) : 2)), width));
    const ValueId y = exposed(activation(layer(x, width)));
    if (kind == 3) return pool(Op::maximum, y, stride + 1, 2, stride - 1);
    if (kind == 4 && rank(x) == 4) return layer(exposed(gated(y)), width);
    return layer(exposed(silu(group_norm(y, divisor_of(width)))), width);
  }

  ValueId as_matrices(ValueId x) {
    return reshaped(x, {shape(x)[0], shape(x)[1], elements_of(shape(x)) / shape(x)[0] / shape(x)[1]});
  }

  ValueId any_matmul(ValueId x) {
    ValueId a = as_matrices(x);
    if (dice.one_in(2)) a = transposed(a, {0, 2, 1});
    if (dice.one_in(2)) return elementwise(linear(a, channels()));
    const i64 batch = shape(a)[0], rows = shape(a)[1], depth = shape(a)[2], kind = dice.between(0, 2);
    if (kind == 0) {
      const ValueId left = broadcast_to(graph, shared_weights({1, 8, rows}, rows), {batch, 8, rows});
      return elementwise(graph.add_matmul(left, a));
    }
    const ValueId b = kind == 1 && rows <= 24 ? transposed(unary(Op::tanh, a), {0, 2, 1})
                                              : unary(Op::tanh, any_tensor({batch, depth, channels()}));
    return elementwise(with_number(Op::div, graph.add_matmul(a, b), static_cast<double>(depth)));
  }

  ValueId concatenation(ValueId x) {
    const size_t which = mostly_channel_axis(x);
    std::vector<ValueId> pieces = {x};
    for (i64 more = dice.pick({1, 1, 2, 5}); more > 0; --more) {
      Shape sizes = shape(x);
      sizes[which] = which == 1 ? channels() : dice.between(1, 2);
      const i64 kind = dice.between(0, 4);
      const ValueId piece = kind == 0   ? dice.pick(pieces)
                            : kind == 1 ? activation(dice.pick(pieces))
                            : kind == 2 ? any_tensor(sizes)
                                        : exposed(relu(conv(x, which == 1 ? sizes[1] : shape(x)[1], 1)));
      pieces.insert(pieces.begin() + dice.between(0, std::ssize(pieces)), piece);
      if (dice.one_in(5)) pieces = {exposed(concat(pieces, which))};
    }
    const ValueId whole = exposed(concat(pieces, which));
    return dice.one_in(2) ? whole : conv(whole, channels(), 1);
  }

  // Each concatenation has either all the pieces so far, or the last concatenation and one more.
  ValueId dense_block(ValueId x) {
    std::vector<ValueId> pieces = {dice.one_in(2) ? x : conv(x, channels(), 1)};
    const bool nests = dice.one_in(2);
    for (i64 layers = dice.between(2, 3); layers > 0; --layers) {
      ValueId known = exposed(concat(pieces));
      if (nests) pieces = {known};
      if (dice.one_in(3)) known = relu(affine(known, 1));
      pieces.push_back(exposed(activation(conv(known, channels(), 1))));
    }
    return concat(pieces);
  }

  ValueId split_block(ValueId x) {
    const i64 half = channels();
    const ValueId whole = exposed(activation(conv(x, 2 * half, 1)));
    std::vector<ValueId> pieces = {slice(whole, 1, 0, half), slice(whole, 1, half, half)};
    if (dice.one_in(4)) std::swap(pieces[0], pieces[1]);
    for (i64 layers = dice.between(1, 2); layers > 0; --layers) {
      const ValueId last = exposed(pieces.back());
      pieces.push_back(add(last, silu(conv(last, half, dice.pick({1, 1, 2})))));
    }
    if (dice.one_in(4)) pieces.erase(pieces.begin() + 1);
    const ValueId joined = concat(pieces);
    return dice.one_in(3) ? joined : conv(joined, channels(), 1);
  }

  // With zeros, with another value, or with the edge. A negative amount crops.
  ValueId padded(ValueId x, size_t which) {
    const i64 size = shape(x)[which], before = dice.between(size > 1 ? -1 : 0, 2), after = dice.between(0, 2);
    if (dice.one_in(4)) {
      return pick(x, which, size + before + after, [&](const Expr& i) { return clamp(i - before, 0, size - 1); });
    }
    if (!dice.one_in(4)) return pad(x, which, before, after);
    return with_number(Op::add, pad(with_number(Op::sub, x, 1), which, before, after), 1);
  }

  ValueId resampling(ValueId x) {
    for (i64 steps = dice.between(1, 2); steps > 0; --steps) {
      const size_t which = any_axis(x);
      const i64 size = shape(x)[which], first = dice.between(0, size - 1), kind = dice.between(0, 5);
      const auto halved = [&](i64 shift) {
        return pick(x, which, 2 * size, [&](const Expr& i) { return min(floor_div(i + shift, 2), size - 1); });
      };
      if (kind < 2) {
        x = padded(x, which);
      } else if (kind < 4) {
        const ValueId nearest = halved(0);
        x = kind == 2 ? nearest : with_number(Op::mul, add(nearest, halved(1)), 0.5);
      } else {
        const i64 step = dice.pick({1, 2, -1});
        x = slice(x, which, first, step < 0 ? first + 1 : ceil_div(size - first, step), step);
      }
    }
    return x;
  }

  Axes axes_from(size_t first, ValueId x) const {
    Axes axes(rank(x) - first);
    std::iota(axes.begin(), axes.end(), first);
    return axes;
  }

  ValueId narrowed(ValueId x) {
    return map({x}, [](const Exprs& v) { return v[0]; });
  }

  ValueId any_pool(ValueId x) {
    const Op op = dice.pick<Op>({Op::sum, Op::maximum});
    const i64 taps = dice.between(2, 3), stride = dice.between(1, 2);
    if (!dice.one_in(3)) return pool(op, x, taps, stride, dice.between(0, taps / 2));
    const ValueId squeezed = exposed(narrowed(reduce(op, x, axes_from(2, x))));
    return dice.one_in(3) ? squeezed : mul(x, unary(Op::sigmoid, conv(squeezed, shape(x)[1], 1)));
  }

  ValueId any_norm(ValueId x) {
    const size_t which = dice.one_in(2) ? rank(x) - 1 : any_axis(x);
    // clang-format off
    switch (dice.between(0, 5)) {
      case 0: return spelt_layer_norm(x, which);
      case 1: return affine(standardised(x, axes_from(which, x)), which);
      case 2: return silu(group_norm(x, divisor_of(shape(x)[1])));
      case 3: return binary(Op::sub, x, reduce(Op::minimum, x, {0, rank(x) - 1}));
      case 4: return softmax(standardised(x, {mostly_channel_axis(x)}), which);
      default: return softmax(x, which);
    }
    // clang-format on
  }

  ValueId any_attention(ValueId x) {
    x = transposed(as_matrices(x), {0, 2, 1});
    x = standardised(slice(x, 1, 0, std::min<i64>(shape(x)[1], dice.between(2, 9))), {2});
    const i64 heads = dice.between(1, 2), width = heads * dice.pick({32, 32, 32, 40, 12}), batch = shape(x)[0];
    std::vector<ValueId> qkv;
    if (dice.one_in(2)) {
      const ValueId packed = linear(x, 3 * width);
      for (i64 i = 0; i < 3; ++i) qkv.push_back(slice(packed, 2, i * width, width));
    } else {
      const ValueId context = dice.one_in(2) ? x : input({batch, dice.between(1, 9), 8});
      qkv = {linear(x, width), linear(context, width), linear(context, dice.one_in(4) ? heads * 48 : width)};
    }
    if (dice.one_in(4)) qkv[0] = with_number(Op::mul, qkv[0], 0.5);
    const ValueId mixed = attention(qkv[0], qkv[1], qkv[2], heads, [&](ValueId scores) {
      Shape sizes = shape(scores);
      for (size_t i = 0; i < 3; ++i) sizes[i] = dice.one_in(2) ? Size(1) : sizes[i];
      const i64 kind = dice.between(0, 5);
      if (kind < 2) scores = causally_masked(scores);
      if (kind == 1) return add(scores, constant(sizes));
      if (kind == 2) return add(scores, input(sizes));
      // Masked scores hold -infinity, of which any other layer would make NaN.
      return dice.one_in(6) && kind > 2 ? exposed(scores) : scores;
    });
    return dice.one_in(3) ? mixed : add(x, linear(mixed, shape(x)[2]));
  }

  ValueId any_view(ValueId x) {
    const Shape sizes = shape(x);
    const i64 kind = dice.between(0, 3), elements = elements_of(sizes), part = divisor_of(sizes[1]);
    if (kind == 0) {
      Axes order = axes_from(0, x);
      for (size_t i = order.size() - 1; i > 0; --i) std::swap(order[i], order[dice.between(0, static_cast<i64>(i))]);
      return transposed(x, order);
    }
    if (kind == 1) {
      const i64 first = divisor_of(elements), second = divisor_of(elements / first);
      return reshaped(x, {first, second, elements / first / second});
    }
    const ValueId apart = reshaped(x, {sizes[0], sizes[1] / part, part, elements / sizes[0] / sizes[1]});
    if (kind == 2) return reshaped(transposed(apart, {0, 2, 1, 3}), sizes);  // a channel shuffle
    Shape spread = sizes;                                                    // a pixel shuffle
    spread[1] /= part, spread.back() *= part;
    return reshaped(transposed(apart, {0, 1, 3, 2}), spread);
  }

  // Integers come only from inputs, since rounding a computed real could change them.
  ValueId with_integers(ValueId x) {
    const size_t which = any_axis(x);
    const i64 size = shape(x)[which], count = dice.between(1, 5), kind = dice.between(0, 3);
    if (kind == 0) {
      const ValueId hidden = integer_input({shape(x).back()}, DataType::boolean, 0, 1);
      return map({hidden, x}, [](const Exprs& v) { return select(v[0], 0.5, v[1]); });
    }
    if (kind == 1) {
      const ValueId bytes = integer_input(shape(x), DataType::u8, 0, 255);
      const ValueId wrapped = map(
          {bytes}, [](const Exprs& v) { return v[0] * 3 + 1; }, DataType::s8);
      if (dice.one_in(2)) output(concat({wrapped, wrapped}, which));
      return add(x, map({wrapped}, [](const Exprs& v) { return to_real(v[0]) / 100.0; }));
    }
    ValueId places = 0;
    if (kind == 2) {
      const ValueId given =
          integer_input({count}, dice.pick<DataType>({DataType::s32, DataType::s64}), -size, size - 1);
      places = map(
          {given}, [&](const Exprs& v) { return select(less(v[0], 0), v[0] + size, v[0]); }, DataType::s64);
    } else {
      const Exprs i = axes_of({count, size});
      places = graph.add_compute({DataType::s64, {count}}, apply(Op::argmax, {graph.at(input({count, size}), i), i[1]}),
                                 {size});
    }
    if (dice.one_in(2)) output(places);
    return pick(x, which, count, [&](const Expr& i) { return graph.at(places, {i}); });
  }

  // Nearly all tensors that nothing uses, and a few others, which may be inputs or outputs already.
  void add_outputs() {
    std::set<ValueId> used;
    for (ValueId id = 0; id < graph.size(); ++id) used.insert(graph[id].inputs.begin(), graph[id].inputs.end());
    for (const ValueId x : tensors_) {
      if (x == tensors_.back() || (used.contains(x) ? dice.one_in(6) : !dice.one_in(8))) output(x);
    }
    if (dice.one_in(6)) output(dice.pick(graph.outputs()).value);
    if (dice.one_in(20)) output(relu(constant({2, 3})));
    if (dice.one_in(20)) output(slice(tensors_.back(), 1, 0, 0));
  }

  const bool aligned_ = !dice.one_in(3);
  std::vector<ValueId> tensors_;  // that layers may read
  std::map<std::pair<Shape, i64>, ValueId> weights_;
};

}  // namespace convtune
