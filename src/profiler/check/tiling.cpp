#include "profiler/check/tiling.hpp"

#include <algorithm>
#include <bit>

namespace convtune::reference {
namespace {

constexpr i64 kMostColumns = 64;
constexpr i64 kMostThreadLines = 4;
constexpr i64 kWarp = 32;
constexpr i64 kMostStagedValues = 5120;  // with the tables of terms, within 48 KiB
constexpr i64 kLongestStep = 64;         // only the steps' sums are compensated
constexpr i64 kEnoughBlocks = 1024;
constexpr i64 kShortRun = 8;  // too few neighbouring values for a warp to load along

// The least power of two that covers `size`, or else the greatest within `limit`.
i64 side(i64 size, i64 limit) {
  const auto as_bits = [](i64 value) { return static_cast<std::uint64_t>(std::max<i64>(value, 1)); };
  return static_cast<i64>(std::min(std::bit_ceil(as_bits(size)), std::bit_floor(as_bits(limit))));
}

void choose_sides(const Layer& layer, Tiling& tiling) {
  tiling.columns = side(layer.columns(), kMostColumns);
  tiling.thread_columns = side(tiling.columns, kMostThreadLines);
  // Narrow groups that lie side by side are loaded together.
  if (layer.y.group == layer.filters) tiling.groups = side(layer.groups, kWarp / tiling.columns);
  const i64 across = tiling.groups * tiling.columns / tiling.thread_columns;
  tiling.rows = side(layer.rows(), Tiling::kThreads / std::max(tiling.groups, across / kMostThreadLines));
  tiling.thread_rows = side(tiling.rows * across / Tiling::kThreads, kMostThreadLines);
  const i64 lines = tiling.groups * (tiling.rows + tiling.columns);
  tiling.step = side(layer.depth(), std::min(kMostStagedValues / lines, kLongestStep));
}

void choose_load_order(const Layer& layer, Tiling& tiling) {
  const auto runs_along_depth = [&](const Strides& strides, i64 channels) {
    return strides.channel == 1 && (channels >= kShortRun || tiling.groups == 1);
  };
  if (layer.unknown == Unknown::y) {
    tiling.a_depth_first = runs_along_depth(layer.x, layer.channels);
    tiling.b_depth_first = layer.w.outer != 1;
  } else {
    tiling.a_depth_first =
        layer.unknown == Unknown::x ? runs_along_depth(layer.y, layer.filters) : !layer.channels_last;
    tiling.b_depth_first = !layer.channels_last;
  }
}

}  // namespace

Tiling tiling_of(const Layer& layer) {
  Tiling tiling;
  choose_sides(layer, tiling);
  choose_load_order(layer, tiling);
  tiling.group_tiles = ceil_div(layer.groups, tiling.groups);
  tiling.row_tiles = ceil_div(layer.rows(), tiling.rows);
  tiling.column_tiles = ceil_div(layer.columns(), tiling.columns);
  const i64 tiles = tiling.group_tiles * layer.phases() * tiling.row_tiles * tiling.column_tiles;
  tiling.slice_depth = round_up(ceil_div(layer.depth(), ceil_div(kEnoughBlocks, tiles)), Tiling::kThreads);
  tiling.slices = ceil_div(layer.depth(), tiling.slice_depth);
  tiling.blocks = tiles * tiling.slices;
  return tiling;
}

}  // namespace convtune::reference
