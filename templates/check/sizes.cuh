// The host writes these before it launches a kernel, so that layers of any size share one compilation. They are in the
// order of check_sizes (src/profiler/check/source.cpp).
struct Sizes {
  // As in src/profiler/check/layer.hpp.
  i64 batch, groups, channels, filters, depth;
  Axis axes[3];
  Strides x, w, y;
  // As in src/profiler/check/tiling.hpp.
  i64 group_tiles, row_tiles, column_tiles, slices, slice_depth;

  Slice a_slice, residual_slice, out_slice;
  i64 a_elements, b_elements, bias_elements, residual_elements, out_elements;
  i64 out_channels, out_channel_stride;
};

__constant__ Sizes sizes;
