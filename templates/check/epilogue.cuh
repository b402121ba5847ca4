// The reference's activations.
__device__ inline float activate(float value) {
  switch (epilogue::activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return value < 0 ? 0 : value;
    case Activation::relu6:
      return value < 0 ? 0 : value > 6 ? 6 : value;
    case Activation::leaky_relu:
      return value < 0 ? epilogue::slope * value : value;
    case Activation::silu:
      return value / (1 + expf(-value));
    case Activation::gelu:
      return value * (1 + erff(value * 0.70710678f)) / 2;
    case Activation::gelu_tanh:
      return value * (1 + tanhf(0.79788456f * (value + 0.044715f * value * value * value))) / 2;
    case Activation::hardswish:
      return value > 3 ? value : value * (value < -3 ? 0 : value + 3) / 6;  // NaN at -infinity, as in PyTorch
    case Activation::sigmoid:
      return 1 / (1 + expf(-value));
  }
  return value;
}

// Turns what add_products wrote into the wanted outputs, unrounded, which take the place of the first slice.
extern "C" __global__ void apply_epilogue(const void* bias, const void* residual, i64 begin, i64 count,
                                          float* partial) {
#pragma unroll 1
  for (i64 i = thread_index(); i < count; i += thread_count()) {
    double sum = partial[i];
#pragma unroll 8
    for (int slice = 1; slice < sizes.slices; ++slice) sum += partial[slice * count + i];

    const i64 channel = u64(begin + i) / sizes.out_channel_stride % sizes.out_channels;
    float value = epilogue::alpha * float(sum);
    if (epilogue::scale) value *= load(tensors::bias_type, bias, channel);
    if (epilogue::bias) value += load(tensors::bias_type, bias, (epilogue::scale ? sizes.out_channels : 0) + channel);
    const float other =
        epilogue::residual ? load(tensors::out_type, residual, sizes.residual_slice.offset_of(begin + i)) : 0;
    if (epilogue::residual && !epilogue::has_formula) value += epilogue::beta * other;
    partial[i] = epilogue::has_formula ? epilogue::formula(value, other) : activate(value);
  }
}
