#include "profiler/reference.hpp"

#include <algorithm>

namespace convtune {
namespace {

i64 pixel_bytes(const Problem& problem) { return problem.filters * i64{sizeof(float)}; }

// Chunks of one size, since each chunk's tolerance comes from its own values.
i64 chunk_pixels(const Problem& problem, i64 most_bytes) {
  const i64 chunks = ceil_div(problem.pixels(), std::max<i64>(1, most_bytes / pixel_bytes(problem)));
  return ceil_div(problem.pixels(), chunks);
}

}  // namespace

Reference::Reference(const CheckKernels& kernels, TestData data, i64 most_bytes)
    : kernels_(kernels),
      data_(data),
      chunk_pixels_(chunk_pixels(kernels.problem(), most_bytes)),
      values_(chunk_pixels_ * pixel_bytes(kernels.problem())) {}

Wanted Reference::chunk(i64 begin) const {
  const i64 end = std::min(begin + chunk_pixels_, kernels_.problem().pixels());
  return {begin, end, values_.address(), sum_of_squares_.address()};
}

void Reference::prepare(const Operands& operands) {
  if (!fits()) return;
  kernels_.write_inputs(operands, data_);
  kernels_.compute_reference(operands, chunk(0));
}

void Reference::compare(const Operands& operands, CUdeviceptr tally) const {
  for (i64 begin = 0; begin < kernels_.problem().pixels(); begin += chunk_pixels_) {
    if (!fits()) kernels_.compute_reference(operands, chunk(begin));
    kernels_.compare(operands.output, chunk(begin), data_, tally);
  }
}

}  // namespace convtune
