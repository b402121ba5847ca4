#pragma once

#include <array>
#include <memory>

#include "problem/chain.hpp"
#include "space/tensor.hpp"

namespace convtune {

// How a window moves along one axis; templates/common/sweep.cuh explains it.
struct Sweep {
  Size size = 1;  // of the tensor that is read
  Size outputs = 1;
  i64 filter = 1;
  i64 stride = 1;
  i64 dilation = 1;
  i64 pad = 0;  // before the first cell; negative where cells are skipped
  bool transposed = false;

  i64 phases() const { return transposed ? stride : 1; }
  Size positions() const { return ceil_div(outputs, phases()); }
  i64 step() const { return transposed ? 1 : stride; }
  i64 lead() const;
  i64 reach() const;      // the cells that a window spans
  i64 most_taps() const;  // in one phase
  // The cells that the windows of `count` neighbouring positions span.
  i64 extent(i64 count) const { return (count - 1) * step() + reach(); }
  Size whole_extent() const { return (positions() - 1) * step() + reach(); }
  bool is_padded() const { return lead() > 0 || !always_at_most(whole_extent() - lead(), size); }
  bool is_pointwise() const { return filter == 1 && stride == 1 && pad == 0 && outputs == size; }

  bool operator==(const Sweep&) const = default;
};

// What a family computes: for each group, [pixels][depth] by [group_filters][depth], and then the epilogue.
//
// The pixels' rows are windows of `input`. dgrad is a transposed convolution, and a GEMM a pointwise one with a batch
// of M. In wgrad, `input` is dy, whose channels are the "pixels"; `weights` is x, and the values of one of its windows
// are the "filters"; the depth runs over the windows.
struct Product {
  DataType dtype = DataType::f16;
  DataType out_dtype = DataType::f16;
  bool half_sums = false;
  bool wgrad = false;
  bool dynamic_batch = false;  // a call may have fewer rows of `input` and `output`, which are their outermost axis
  Epilogue epilogue;
  std::array<Sweep, 3> axes{};  // frames, height, width
  Tensor input, weights, output;
  Pitches pitch;  // those of `input` and `output` are also in their slack
  Pointer bias{Buffer::bias}, residual{Buffer::residual};
  bool constant_weights = false;
  std::optional<PackedWeights> packed;        // `weights` is then a matrix of bytes, as large as all its tables
  std::shared_ptr<const ChainProblem> chain;  // if it is the only layer of one, which has other work around it

  bool keeps_output() const { return !chain || chain->keeps_last; }
  bool has_prologue() const { return chain && chain->prologue; }
  bool has_pool() const { return chain && !chain->pool.empty(); }
  bool has_moments() const { return chain && chain->moments; }
  bool has_planar_output() const { return chain && chain->planar_output; }
  i64 shortcut_channels() const { return chain && chain->shortcut ? i64{chain->shortcut->channels} : 0; }

  const Sweep& frames() const { return axes[0]; }
  const Sweep& height() const { return axes[1]; }
  const Sweep& width() const { return axes[2]; }
  bool is_transposed() const { return width().transposed; }
  bool is_volume() const { return !frames().is_pointwise() || frames().size != 1; }
  bool is_padded() const;
  bool is_pointwise() const;
  // A GEMM's groups follow one another in memory and share their terms. A layer's lie side by side in each pixel.
  bool is_stacked() const { return input.order.front() == TensorAxis::group; }
  bool has_cells_last() const;  // as in NCHW
  bool is_channels_last() const { return input.order == kChannelsLast && output.order == kChannelsLast; }

  // The tensor that has the windows.
  const Tensor& windowed() const { return wgrad ? weights : input; }
  i64 element_bytes() const { return input.element_bytes; }
  i64 groups() const { return input.groups.typical(); }
  i64 channels() const { return groups() * windowed().channels.typical(); }
  i64 phases() const { return frames().phases() * height().phases() * width().phases(); }
  i64 frame_taps() const { return height().filter * width().filter; }
  Size positions() const { return frames().positions() * height().positions() * width().positions(); }

  // A launch plan's sizes are multiples of this.
  Size batch() const { return wgrad ? Size(1) : input.rows; }
  // Whether some of its sizes are known only at run time. Its plan then has formulas of those, and no batch.
  bool varies() const { return input.elements().varies() || weights.elements().varies(); }
  // Few families take such a product. The counts here that are numbers are then the typical ones.
  bool varies_beyond_pixels() const { return weights.elements().varies() || (wgrad && varies()); }
  Dim plans_batch() const { return varies() ? Dim(batch()) : Dim::batch(); }
  Size image_pixels() const { return wgrad ? Size(input.channels) : positions(); }
  Size pixels() const { return batch() * image_pixels(); }  // of one phase
  Size filters_formula() const { return wgrad ? output.cells * output.channels : weights.rows; }
  Size channels_formula() const { return wgrad ? input.rows * input.cells : input.channels; }
  i64 group_filters() const { return filters_formula().typical(); }
  i64 taps() const { return wgrad ? 1 : i64{weights.cells}; }  // of all phases
  i64 group_channels() const { return channels_formula().typical(); }
  i64 depth() const { return taps() * group_channels(); }
  i64 most_taps() const { return wgrad ? 1 : frames().most_taps() * height().most_taps() * width().most_taps(); }
  // How many biases or scales there are.
  i64 terms() const { return is_stacked() ? group_filters() : groups() * group_filters(); }

  // Whether the operand's tiles are [depth][pixels] or [depth][filters], because memory runs that way.
  bool input_transposed() const { return wgrad || input.inner() == TensorAxis::row; }
  bool weights_transposed() const { return wgrad || weights.inner() == TensorAxis::row; }
  i64 input_vector() const {
    return input.vector_along(input.inner() == TensorAxis::row ? TensorAxis::row : TensorAxis::channel);
  }
  i64 weight_vector() const {
    return weights.vector_along(weights.inner() == TensorAxis::row ? TensorAxis::row : TensorAxis::channel);
  }
  i64 store_vector() const;

  bool has_input_pitch() const { return pitch.a != 0; }
  // Without what a pitch skips.
  Size input_bytes() const { return has_input_pitch() ? input.elements() * input.element_bytes : input.bytes(); }
  Size output_bytes() const { return pitch.out != 0 ? output.elements() * output.element_bytes : output.bytes(); }

  double chain_traffic_bytes = 0;  // predictions often ask for it
  double flops() const;
  double least_traffic_bytes() const;
};

// The problem as it lies in the caller's memory.
Product product_of(const ProductProblem& problem);
// Of a chain with one layer.
Product product_of(const ChainProblem& chain);

}  // namespace convtune
