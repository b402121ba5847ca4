// Takes the place of sums.cuh for the runtime's auxiliary kernels. The layer is depthwise, so a group is a channel.

// A slice's part of one output. Only an average has more than one part, and the epilogue's alpha divides it.
__device__ inline float auxiliary_part(const void* a, u64 output, i64 slice) {
  const Axis down = sizes.axes[1], across = sizes.axes[2];
  const i64 channel = take_digit(output, sizes.groups);
  const i64 x = take_digit(output, across.outputs), y = take_digit(output, down.outputs), image = output;
  const auto value_at = [&](i64 cell) {
    return load(tensors::operand_type, a,
                image * sizes.x.outer + (definition == Definition::to_nhwc ? channel * down.size * across.size + cell
                                                                           : cell * sizes.groups + channel));
  };
  if (definition == Definition::average_pool) {
    double sum = 0;
    for (i64 cell = slice * sizes.slice_depth; cell < (slice + 1) * sizes.slice_depth && cell < sizes.depth; ++cell) {
      sum += value_at(cell);
    }
    return sum;
  }
  if (slice > 0) return 0;
  // The window of a copy is one cell.
  float largest = __uint_as_float(0xFF800000);
#pragma unroll 1
  for (i64 tap = 0; tap < sizes.depth; ++tap) {
    const i64 row = y * down.stride + tap / across.filter - down.pad;
    const i64 column = x * across.stride + tap % across.filter - across.pad;
    if (row < 0 || row >= down.size || column < 0 || column >= across.size) continue;
    const float value = value_at(row * across.size + column);
    if (value > largest || value != value) largest = value;
  }
  return largest;
}

// Writes `count` outputs, from index `begin`, as partial[slice][output - begin].
extern "C" __global__ void add_products(const void* a, const void*, i64 begin, i64 count, float* partial) {
#pragma unroll 1
  for (i64 i = thread_index(); i < sizes.slices * count; i += thread_count()) {
    partial[i] = auxiliary_part(a, begin + i % count, i / count);
  }
}
