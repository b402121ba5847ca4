#pragma once

#include "common/batch.cuh"
#include "common/types.cuh"

struct TileIndex {
  u32 pixel_tile, filter_tile;
};

// The order in which blocks take tiles. With `kPanel` 0, filter tiles vary fastest. Otherwise they are cut into panels
// of that width, which are walked in alternating directions so that L2 still holds the pixels at each turn.
template <u32 kPanel>
__device__ __forceinline__ TileIndex raster_order(u32 index, TileCount pixel_tiles, u32 filter_tiles) {
  if constexpr (kPanel == 0) {
    return {index / filter_tiles, index % filter_tiles};
  } else if (kPanel >= filter_tiles) {
    return raster_order<0>(index, pixel_tiles, filter_tiles);
  } else {
    const u32 last_panel = (filter_tiles - 1) / kPanel, last_width = filter_tiles - last_panel * kPanel;
    const u32 panel = index / (kPanel * pixel_tiles.count), inside = index % (kPanel * pixel_tiles.count);
    const u32 row = panel == last_panel ? inside / last_width : inside / kPanel;
    const u32 column = panel == last_panel ? inside % last_width : inside % kPanel;
    return {panel % 2 == 0 ? row : pixel_tiles.count - 1 - row, panel * kPanel + column};
  }
}

struct GroupTile {
  u32 group, pixel_tile, filter_tile;
};

// Groups that lie side by side in a pixel are walked like more filters; stacked ones one after the other.
template <u32 kPanel>
__device__ __forceinline__ GroupTile group_tile(u32 index, TileCount pixel_tiles, u32 filter_tiles) {
  if constexpr (!P::has_groups || P::stacked) {
    const u32 tiles = pixel_tiles.count * filter_tiles;
    const TileIndex tile = raster_order<kPanel>(P::has_groups ? index % tiles : index, pixel_tiles, filter_tiles);
    return {P::has_groups ? index / tiles : 0, in_walking_order(tile.pixel_tile, pixel_tiles.count), tile.filter_tile};
  } else {
    const TileIndex tile = raster_order<kPanel>(index, pixel_tiles, filter_tiles * P::groups);
    return {tile.filter_tile / filter_tiles, in_walking_order(tile.pixel_tile, pixel_tiles.count),
            tile.filter_tile % filter_tiles};
  }
}
