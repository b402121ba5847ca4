#include "emulator/loop_cases.hpp"

#include <limits>
#include <utility>

#include "ir/quantisation.hpp"

namespace convtune::emulator {
namespace {

using enum DataType;

// Writes a nest by the indices of dense tensors.
class NestDraft {
 public:
  explicit NestDraft(Shape parallel, Shape reduced = {}) : nest_{std::move(parallel), std::move(reduced), {}, {}} {}

  Exprs axes() const { return axes_of(nest_.extents()); }

  // An element of a new input, or zero outside it.
  Expr input(DataType dtype, const Shape& shape, const Exprs& index) {
    nest_.inputs.push_back({dtype, elements_of(shape)});
    return read(nest_.inputs.size() - 1, dtype, offset_of(index, dense_strides(shape)), in_range(index, shape));
  }
  Expr input(DataType dtype) { return input(dtype, nest_.extents(), axes()); }

  NestDraft& output(DataType dtype, const Shape& shape, const Exprs& index, const Expr& value) {
    const Expr offset = offset_of(index, dense_strides(shape));
    nest_.outputs.push_back({dtype, offset.range().most + 1, offset, converted(value, dtype)});
    return *this;
  }
  NestDraft& row_output(DataType dtype, const Expr& value) {
    return output(dtype, nest_.parallel, axes_of(nest_.parallel), value);
  }
  NestDraft& point_output(DataType dtype, const Expr& value) { return output(dtype, nest_.extents(), axes(), value); }

  LoopNest nest() const { return normalised(nest_); }

 private:
  LoopNest nest_;
};

Expr mean_of(const Expr& value, i64 count) { return apply(Op::sum, {value}) * (1 / static_cast<double>(count)); }

LoopNest broadcasts(const Shape& shape) {
  NestDraft draft(shape);
  const Exprs i = draft.axes();
  const Expr x = draft.input(f16);
  const Expr gate = draft.input(f32, {shape[0], shape[2]}, {i[0], i[2]});
  const Expr shift = draft.input(f16, {shape[1]}, {i[1]});
  return draft.row_output(f16, apply(Op::gelu, {x * apply(Op::sigmoid, {gate}) + shift})).nest();
}

// [B][R][C] to [B][C][R].
LoopNest transposition(const Shape& shape, DataType from, DataType to) {
  NestDraft draft(shape);
  const Exprs i = draft.axes();
  return draft.output(to, {shape[0], shape[2], shape[1]}, {i[0], i[2], i[1]}, draft.input(from)).nest();
}

// Into a slice of a wider tensor.
LoopNest padding(i64 rows, i64 columns, i64 channels) {
  NestDraft draft({rows + 3, columns + 2, channels});
  const Exprs i = draft.axes();
  const Expr x = draft.input(f16, {rows, columns, channels}, {i[0] - 1, i[1] - 2, i[2]});
  return draft.output(f16, {rows + 3, columns + 2, channels + 8}, i, x).nest();
}

// Unlike a padding of whole pixels, this one cuts through vectors.
LoopNest shifted_and_upsampled(i64 rows, i64 columns) {
  NestDraft draft({rows, 2 * columns});
  const Exprs i = draft.axes();
  const Expr shifted = draft.input(f16, {rows, 2 * columns - 5}, {i[0], i[1] - 3});
  const Expr mirrored = draft.input(f16, {rows, columns}, {rows - 1 - i[0], floor_div(i[1], 2)});
  return draft.row_output(f16, shifted + mirrored).nest();
}

LoopNest gathering(i64 tokens, i64 columns) {
  NestDraft draft({tokens, columns});
  const Exprs i = draft.axes();
  const Expr row = draft.input(s64, {tokens}, {i[0]});
  return draft.row_output(f16, draft.input(f16, {60, columns}, {row, i[1]})).nest();
}

LoopNest integers_and_booleans(i64 count) {
  NestDraft draft({count});
  const Expr wide = draft.input(s64), word = draft.input(s32), byte = draft.input(u8), small = draft.input(s8);
  const Expr chosen = select(draft.input(boolean), wide * word * (i64{1} << 33), word / small);
  return draft.row_output(s64, chosen)
      .row_output(boolean, less(small, byte - 100))
      .row_output(s8, byte * 3 + small)
      .row_output(s32, modulo(word, 7))
      .nest();
}

LoopNest ragged_map(i64 count) {
  NestDraft draft({count});
  const Expr x = draft.input(f32);
  return draft.row_output(f32, apply(Op::tanh, {x}) / (apply(Op::exp, {draft.input(f16)}) + 1.0)).nest();
}

// A 3 x 3 window with padding, over [N][H][W][C].
LoopNest pool(Op op, const Shape& image, i64 stride) {
  NestDraft draft({image[0], ceil_div(image[1], stride), ceil_div(image[2], stride), image[3]}, {3, 3});
  const Exprs i = draft.axes();
  const Exprs cell = {i[0], i[1] * stride + i[4] - 1, i[2] * stride + i[5] - 1, i[3]};
  const Expr x = draft.input(f16, image, cell);
  const Expr inside = in_range(cell, image);
  const Expr value = op == Op::sum ? apply(op, {x}) / apply(op, {to_real(inside)})
                                   : apply(op, {select(inside, x, -std::numeric_limits<double>::infinity())});
  return draft.row_output(f16, value).nest();
}

// The ratio of the two scales gives ties, and saturates at both ends.
LoopNest pool_of_levels(const Shape& image) {
  NestDraft draft(image, {3, 3});
  const Exprs i = draft.axes();
  const Exprs cell = {i[0], i[1] + i[4] - 1, i[2] + i[5] - 1, i[3]};
  const Expr largest = apply(Op::maximum, {select(in_range(cell, image), draft.input(s8, image, cell), -128)});
  return draft.row_output(s8, largest).row_output(s8, quantise(dequantise(largest, 75, 0.875) / 0.25, -5, s8)).nest();
}

LoopNest layer_norm(i64 rows, i64 columns) {
  NestDraft draft({rows}, {columns});
  const Expr column = draft.axes()[1];
  const Expr x = draft.input(f16);
  const Expr scale = draft.input(f16, {columns}, {column}), bias = draft.input(f16, {columns}, {column});
  const Expr inverse = apply(Op::rsqrt, {apply(Op::variance, {x}) + 1e-5});
  return draft.point_output(f16, (x - mean_of(x, columns)) * inverse * scale + bias).nest();
}

LoopNest softmax(i64 rows, i64 columns, DataType dtype) {
  NestDraft draft({rows}, {columns});
  const Expr x = draft.input(dtype) * 3.0;
  const Expr power = apply(Op::exp, {x - apply(Op::maximum, {x})});
  return draft.point_output(dtype, power / apply(Op::sum, {power})).nest();
}

// A choice between a reduction's result and zero. The second sum reads it in its own pass.
LoopNest chosen_results(i64 rows, i64 columns) {
  NestDraft draft({rows}, {columns});
  const Expr x = draft.input(f32), count = draft.input(s32);
  const Expr largest = apply(Op::maximum, {x});
  const Expr shift = select(less(0.9, largest), largest, 0.0);
  return draft.row_output(f32, shift + apply(Op::log, {apply(Op::sum, {apply(Op::exp, {x - shift})})}))
      .point_output(s64, select(less(x, 0.0), apply(Op::sum, {count}), 0))
      .nest();
}

// The mean is far from zero, so that a variance from the mean square would be wrong.
LoopNest group_statistics(i64 images, i64 pixels, i64 groups, i64 channels) {
  NestDraft draft({images, groups}, {pixels, channels});
  const Exprs i = draft.axes();
  const Expr x = draft.input(f16, {images, pixels, groups, channels}, {i[0], i[2], i[1], i[3]}) + 20.0;
  return draft.row_output(f32, mean_of(x, pixels * channels)).row_output(f32, apply(Op::variance, {x})).nest();
}

// Neighbours in memory belong to different rows.
LoopNest column_sums(i64 rows, i64 columns) {
  NestDraft draft({columns}, {rows});
  const Exprs i = draft.axes();
  const Expr x = draft.input(f32, {rows, columns}, {i[1], i[0]});
  const Expr count = draft.input(s32, {rows, columns}, {i[1], i[0]});
  return draft.row_output(f32, apply(Op::sum, {x}))
      .row_output(s64, apply(Op::sum, {count}))
      .row_output(s32, apply(Op::minimum, {count}))
      .nest();
}

// The bytes have many ties.
LoopNest argmax(i64 rows, i64 columns) {
  NestDraft draft({rows}, {columns});
  const Expr column = draft.axes()[1];
  const Expr x = draft.input(f16), byte = draft.input(s8);
  return draft.row_output(s64, apply(Op::argmax, {x, column}))
      .row_output(s32, apply(Op::argmax, {byte, column}))
      .nest();
}

}  // namespace

std::vector<LoopCase> loop_cases(LoopSizes sizes) {
  const auto size = [&](i64 small, i64 realistic) { return sizes == LoopSizes::small ? small : realistic; };
  return {{"Broadcasts", broadcasts({size(3, 32), size(7, 784), size(24, 240)}), {"vector_bytes=16,unroll=2"}},
          {"Transpose", transposition({size(2, 16), size(24, 384), size(40, 1024)}, f16, f16), {"vector_bytes=16"}},
          {"ThreeChannelsLast", transposition({size(2, 32), 3, size(88, 224 * 224)}, f32, f16), {"vector_bytes=16"}},
          {"Pad", padding(size(5, 224), size(7, 224), size(16, 64)), {"vector_bytes=16"}},
          {"ShiftAndUpsample", shifted_and_upsampled(size(9, 4096), size(20, 512)), {"vector_bytes=16"}},
          {"Gather", gathering(size(21, 4096), size(24, 768)), {"vector_bytes=16"}},
          {"IntegersAndBooleans", integers_and_booleans(size(304, 1 << 20)), {"vector_bytes=16"}},
          {"RaggedMap", ragged_map(size(1031, 3000017)), {"unroll=4"}},
          {"MaxPool",
           pool(Op::maximum, {size(2, 16), size(7, 112), size(9, 112), size(8, 64)}, 2),
           {"vector_bytes=16,lanes=1"}},
          {"PoolOfLevels",
           pool_of_levels({size(2, 8), size(5, 20), size(6, 20), size(16, 256)}),
           {"vector_bytes=16,lanes=1", "lanes=2"}},
          {"AveragePool", pool(Op::sum, {size(1, 16), size(5, 35), size(6, 35), size(6, 192)}, 1), {"lanes=2"}},
          {"LayerNorm", layer_norm(size(5, 6304), size(200, 768)), {"lanes=1,vector_bytes=16", "lanes=64"}},
          {"RaggedSoftmax", softmax(size(7, 12 * 197), size(77, 197), f16), {"lanes=1", "lanes=16,unroll=2"}},
          {"LongSoftmax", softmax(size(2, 64), size(600, 32000), f32), {"lanes=4"}},
          {"ChosenResults", chosen_results(size(9, 512), size(6, 1000)), {"lanes=1", "lanes=2"}},
          {"GroupStatistics",
           group_statistics(size(1, 2), size(150, 128 * 128), size(4, 32), 4),
           {"split_waves=1,lanes=8", "split_waves=1,lanes=64", "split_waves=0"}},
          {"ColumnSums", column_sums(size(67, 3136), size(20, 256)), {"split_waves=1", "split_waves=0,lanes=8"}},
          {"Argmax", argmax(size(3, 128), size(333, 1000)), {"split_waves=1", "split_waves=0,lanes=64"}}};
}

}  // namespace convtune::emulator
