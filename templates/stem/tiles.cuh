#pragma once

#include "common/geometry.cuh"

// Without a pool, tiles do not overlap.
inline constexpr u32 kImageTiles = u32(ceil_div(P::out_height, P::tile_rows)) * ceil_div(P::out_width, P::n);

__device__ __forceinline__ Place origin_of_tile(u32 tile) { return tile_origin<P::tile_rows, P::n>(tile); }
