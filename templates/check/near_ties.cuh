// So near a tie, a correct kernel may round either way. The NaN tells `compare` to accept any output there.
__device__ inline float op_round(float a) {
  return fabsf(a - rintf(a)) > 0.5f - 1.0f / 512 ? __uint_as_float(0x7FC00000) : rintf(a);
}
