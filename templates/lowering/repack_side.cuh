#pragma once

#include "common/types.cuh"
#include "ptx/memory.cuh"

// An Index that is not negative, and so divides faster.
using Count = P::Count;

// The source (0) or the destination (1) of a copy, as threads walk through a tile of it. Without tiles, the whole copy
// is one. Axes are visited by recursion, because a loop over the plan's arrays would put them in local memory.
template <int kCopy, int kSide>
struct Side {
  static constexpr auto plan = P::plans.at[kCopy];
  static constexpr auto side = plan.sides[kSide];
  static constexpr int rank = plan.rank, element_bytes = plan.element_bytes, block_elements = plan.block_elements;
  static constexpr int vector = side.vector, vector_axes = side.vector_axes, vector_bytes = vector * element_bytes;
  // How many vectors a thread moves.
  static constexpr int rounds = ceil_div(block_elements, P::threads* vector);

  // The last axis then counts images, of which the call may have fewer than were planned. No vector spans two.
  static constexpr bool batched = plan.batched;

  using Point = Several<Index, rank>;

  // Those of the plan's elements, and of its blocks, that a call has.
  __device__ __forceinline__ static Count elements_in(int images) {
    constexpr Count kEach = plan.elements / plan.sizes[rank - 1];
    constexpr Count kAll = plan.elements;
    return batched ? images * kEach : kAll;
  }

  __device__ __forceinline__ static u32 blocks_in(int images) {
    constexpr bool kTiled = plan.tiled;
    constexpr u32 kTileImages = plan.tile[rank - 1];
    constexpr u32 kEach = plan.blocks / ((plan.sizes[rank - 1] - 1) / kTileImages + 1);
    constexpr u32 kAll = plan.blocks;
    if constexpr (!batched) return kAll;
    return kTiled ? ((images - 1) / kTileImages + 1) * kEach : u32((elements_in(images) - 1) / block_elements + 1);
  }

  // `point` moved on by some elements. The step is carried through the walk's first `kAxes` axes.
  template <int kAxes, int kPlace = 0, class Step>
  __device__ __forceinline__ static Point moved(Point point, Step step) {
    constexpr int kAxis = side.order[kPlace];
    constexpr Step kExtent = plan.tile[kAxis];
    step += point.at[kAxis];
    point.at[kAxis] = kPlace + 1 < kAxes ? step % kExtent : step;
    if constexpr (kPlace + 1 < kAxes) point = moved<kAxes, kPlace + 1>(point, step / kExtent);
    return point;
  }

  // How many elements of the tile the walk visits before a point.
  template <int kPlace = 0>
  __device__ __forceinline__ static u32 place_of(const Point& point) {
    constexpr u32 kAxis = side.order[kPlace], kExtent = plan.tile[kAxis];
    u32 place = point.at[kAxis];
    if constexpr (kPlace + 1 < rank) place += kExtent * place_of<kPlace + 1>(point);
    return place;
  }

  // Zeros unless it is wanted and in bounds.
  __device__ __forceinline__ static Packed<vector_bytes> load(const char* tensor, const Point& point, bool wanted) {
    Packed<vector_bytes> value = {};
    const char* from = tensor + static_cast<long long>(offset_of(point)) * element_bytes;
    if (wanted & in_bounds(point)) value = load_global<vector_bytes>(from);
    return value;
  }

  __device__ __forceinline__ static void store(const Destination& to, const Point& point, bool wanted,
                                               const Packed<vector_bytes>& value) {
    if (wanted & in_bounds(point)) to.store<element_bytes>(offset_of(point), value);
  }

 private:
  template <int kAxis = 0>
  __device__ __forceinline__ static Index offset_of(const Point& point) {
    constexpr Index kOffset = side.offset, kStride = side.strides[kAxis];
    if constexpr (kAxis + 1 < rank) {
      return offset_of<kAxis + 1>(point) + kStride * point.at[kAxis];
    } else {
      return kOffset + kStride * point.at[kAxis];
    }
  }

  // `sum` is that of the bound's earlier axes.
  template <int kBound = 0, int kAxis = 0>
  __device__ __forceinline__ static bool in_bounds(const Point& point, Count sum = 0) {
    if constexpr (kBound == side.bound_count) {
      return true;
    } else if constexpr (kAxis < rank) {
      constexpr Count kStep = Count(side.bounds[kBound].steps[kAxis]);
      return in_bounds<kBound, kAxis + 1>(point, sum + kStep * point.at[kAxis]);
    } else {
      constexpr Count kOffset = Count(side.bounds[kBound].offset), kLimit = side.bounds[kBound].limit;
      return (kOffset + sum < kLimit) & in_bounds<kBound + 1>(point);
    }
  }
};
