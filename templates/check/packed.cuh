// Packed weights, as src/problem/packed_weights.hpp lays them out.

// `offset` is into [N][K].
__device__ inline float load_packed_weight(const void* tensor, i64 offset) {
  const unsigned char* const bytes = static_cast<const unsigned char*>(tensor);
  const i64 group = offset / packed::depth * packed::groups + offset % packed::depth / packed::group_size;
  const int field = bytes[offset * packed::bits / 8] >> offset * packed::bits % 8 & ((1 << packed::bits) - 1);
  const int negative_part = 2 * field >= 1 << packed::bits ? 1 << packed::bits : 0;
  const int steps = field - (packed::has_zero_points ? bytes[packed::zero_points + group] : negative_part);
  return rounded(tensors::operand_type, steps * load(tensors::operand_type, bytes + packed::scales, group));
}
