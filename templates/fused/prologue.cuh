#pragma once

#include "common/prologue.cuh"
#include "common/swizzle.cuh"
#include "common/values.cuh"
#include "hopper/schedule.cuh"
#include "ptx/grid.cuh"
#include "ptx/memory.cuh"

// Eight channels' entries of one of the prologue's tables, for one image.
template <Format kFormat, bool kPerImage>
__device__ __forceinline__ Floats<8> load_table(const char* table, int image, int channel) {
  const Index first = (kPerImage ? Index(image) * P::channels : 0) + channel;
  if constexpr (kFormat == Format::f32) {
    const Packed<16> low = load_global<16>(table + 4 * first), high = load_global<16>(table + 4 * first + 16);
    Floats<8> values;
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = __uint_as_float(i < 4 ? low.words[i % 4] : high.words[i % 4]);
    return values;
  } else {
    return unpack<kFormat, 8>(load_global<16>(table + 2 * first));
  }
}

// A tile's first stage asks for its images' tables, so that the later ones do not wait for L2.
template <Format kFormat, bool kPerImage>
__device__ __forceinline__ void prefetch_table(const char* table, const StageRows& rows, u32 thread) {
  constexpr u32 kImageBytes = P::channels * (kFormat == Format::f32 ? 4 : 2);
  const char* first = table + (kPerImage ? (long long)rows.first_image * kImageBytes : 0);
  const u32 bytes = (kPerImage ? rows.end_image - rows.first_image : 1) * kImageBytes;
  for (u32 byte = 32 * thread; byte < bytes; byte += 32 * 128) prefetch_to_l1(first + byte);
}

struct PrologueTerms {
  Floats<8> scales, shifts;

  __device__ __forceinline__ static void prefetch(const Tensors& tensors, const StageRows& rows, u32 thread) {
    if constexpr (P::has_input_scale) prefetch_table<P::scale_format, P::scale_per_image>(tensors.scale, rows, thread);
    if constexpr (P::has_input_shift) prefetch_table<P::shift_format, P::shift_per_image>(tensors.shift, rows, thread);
  }

  __device__ __forceinline__ void load(const Tensors& tensors, int image, int channel) {
    if constexpr (P::has_input_scale)
      scales = load_table<P::scale_format, P::scale_per_image>(tensors.scale, image, channel);
    if constexpr (P::has_input_shift)
      shifts = load_table<P::shift_format, P::shift_per_image>(tensors.shift, image, channel);
  }

  // `prologue_formula` is generated.
  __device__ __forceinline__ Packed<16> apply(Packed<16> bits) const {
    Floats<8> values = unpack<P::format, 8>(bits);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if constexpr (P::has_input_scale) values.at[i] *= scales.at[i];
      if constexpr (P::has_input_shift) values.at[i] += shifts.at[i];
      values.at[i] = prologue_formula(values.at[i], 0);
      if (i % 2 == 1) bits.words[i / 2] = narrow_pair<P::format, false>(values.at[i - 1], values.at[i]);
    }
    return bits;
  }
};

// A stage of pixels first lands, and is full only once the prologue has rewritten it.
using LandingRing = Ring<P::pixel_stages, P::pixel_stage_bytes, P::weight_stages * P::weight_stage_bytes,
                         P::barrier_offset + 16 * P::weight_stages + P::landing_shift, false, false>;

// A warpgroup of its own rewrites each stage in place, once for all taps. A thread keeps to eight channels.
// The header before this one supplies StageRows.
__device__ __forceinline__ void apply_prologue(const Tensors& tensors, Address shared, u32 thread) {
  constexpr u32 kLanes = kRowBytes / 16, kRowStep = 128 / kLanes, kBatch = 3;
  const u32 byte = thread % kLanes * 16;
  const PixelCount pixels = pixels_of(tensors);
  LandingRing ring(shared);
  wait_for_inputs();
#pragma unroll 1
  for (u32 unit = first_unit(); unit < units_in(pixels).count; unit += unit_stride()) {
    const Work work = work_of(unit, pixels);
#pragma unroll 1
    for (u32 load = work.first_load; load < work.end_load; ++load, ring.advance()) {
      const Slice slice = slice_of(work, load);
      const StageRows rows(work, slice);
      const int channel = slice.channel + byte / 2;
      const int end_image = channel < P::channels ? rows.end_image : rows.first_image;
      if (load == work.first_load) PrologueTerms::prefetch(tensors, rows, thread);
      PrologueTerms terms;
      if (rows.first_image < end_image) terms.load(tensors, rows.first_image, channel);
      ring.wait_until_full();
#pragma unroll 1
      for (int image = rows.first_image; image < end_image; ++image) {
        if (image > rows.first_image) terms.load(tensors, image, channel);
        const u32 end = rows.end_of(image);
#pragma unroll 1
        for (u32 first = rows.start_of(image) + thread / kLanes; first < end; first += kBatch * kRowStep) {
          Packed<16> values[kBatch];
#pragma unroll
          for (u32 i = 0; i < kBatch; ++i) {
            values[i] = load_shared<16>(ring.data() + swizzled<kRowBytes>(min(first + i * kRowStep, end - 1), byte));
          }
#pragma unroll
          for (u32 i = 0; i < kBatch; ++i) {
            const u32 row = first + i * kRowStep;
            const Packed<16> result = terms.apply(values[i]);
            if (row < end && !rows.is_padding(row))
              store_shared<16>(ring.data() + swizzled<kRowBytes>(row, byte), result);
          }
        }
      }
      fence_async_proxy();
      __syncwarp();
      if (thread % 32 == 0) arrive(ring.full() - P::landing_shift);
    }
  }
}
