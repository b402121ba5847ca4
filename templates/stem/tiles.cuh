#pragma once

#include "common/geometry.cuh"

// Without a pool, tiles do not overlap.
__device__ __forceinline__ Place origin_of_tile(u32 tile) { return tile_origin<P::tile_rows, P::n>(tile); }
