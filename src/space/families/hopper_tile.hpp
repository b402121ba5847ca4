#pragma once

#include <algorithm>
#include <numeric>

#include "space/family.hpp"

// What the wgmma and halo families share: one warp-specialised kernel, which they feed with pixels in different ways.
namespace convtune::hopper {

// How consumer warpgroups share the work: there is one; two take alternate tiles; or two halve each tile.
enum class Schedule { single, pingpong, split_filters, split_pixels };

// The operand that a cluster of two blocks loads once for both.
enum class Multicast { none, weights, pixels };

// The products of 8-bit floats that wgmma may sum before they are added to totals in f32.
inline constexpr i64 kFloat8Run = 512;

inline constexpr i64 kMostBoxSide = 256;  // of what TMA moves at once

// The searched parameters.
struct Tile {
  Tile(const Config& config, const Product& product);

  bool copied;  // fed by cp.async, not by TMA
  bool pixels_on_m;
  Schedule schedule;
  Multicast multicast;
  i64 m_tiles, n, stage_channels, split_k, raster, resident_blocks;
  i64 block_tiles;       // the most that a block takes; 0 for a persistent grid
  bool workspace_split;  // as many blocks as fill the GPU share each tile's reduction
  i64 lookahead;
  i64 element_bytes;

  i64 consumers() const { return schedule == Schedule::single ? 1 : 2; }
  i64 consumer_pixels() const { return pixels_on_m ? 64 * m_tiles : n; }
  i64 consumer_filters() const { return pixels_on_m ? n : 64 * m_tiles; }
  i64 pixel_parts() const { return schedule == Schedule::split_pixels ? 2 : 1; }
  i64 filter_parts() const { return schedule == Schedule::split_filters ? 2 : 1; }
  i64 block_pixels() const { return consumer_pixels() * pixel_parts(); }
  i64 block_filters() const { return consumer_filters() * filter_parts(); }
  i64 row_bytes() const { return element_bytes * stage_channels; }
  i64 cluster() const { return multicast == Multicast::none ? split_k : 2; }
  i64 sums() const { return m_tiles * n / 2; }  // of one thread
  // The widths of the panels in which a transposed operand lies.
  i64 pixel_panel() const { return std::gcd<i64>(consumer_pixels(), 64); }
  i64 weight_panel(const Product& product) const;
};

// How a family covers the output with tiles, and what it loads for each.
struct PixelSource {
  Size image_parts = 0;  // an image has so many pixels or rectangles
  i64 tile_parts = 1;    // and a tile takes so many
  i64 taps_per_load = 1;
  i64 load_bytes = 0;
  i64 stage_bytes = 0;     // what wgmma may read of a stage, which can be more
  i64 copy_registers = 0;  // what the producer keeps for a tile when it uses cp.async

  Dim tiles(const Product& product) const { return ceil_div(product.plans_batch() * image_parts, tile_parts); }
};

// Everything that is derived: the grid, the registers and the layout of shared memory. Counts are at the typical sizes.
struct Plan {
  Reason refusal{};

  i64 filter_tiles = 0;
  i64 units = 0;  // tiles, or pairs of them with multicast, for every phase and share
  i64 units_down = 0, units_across = 0;
  i64 shares = 1;            // of each tile's reduction, through the workspace
  i64 block_tiles = 0;       // as in Tile
  i64 clusters = 0;          // in the grid
  i64 block_loads = 0;       // for each tile, in the longest phase
  i64 most_block_loads = 0;  // at any size
  Size units_in_a_row = 0;   // for each unit down
  i64 lookahead = 0;
  bool takes_more_tiles = false;  // its grid is persistent, and larger sizes give each block more

  i64 producer_threads = 0;
  i64 producer_registers = 0, consumer_registers = 0;  // 0 unless registers move from producer to consumers

  i64 prologue_threads = 0, prologue_registers = 0;

  bool resident_weights = false;
  i64 taps_per_step = 1;
  i64 weight_stages = 0, weight_stage_bytes = 0;
  i64 pixel_stages = 0, pixel_stage_bytes = 0;

  bool tma_store = false;
  bool output_over_rings = false;
  i64 panel_filters = 0, panel_row_bytes = 0, panel_buffers = 1;
  i64 output_offset = 0, bias_offset = 0, barrier_offset = 0, inbox_barrier_offset = 0, shared_bytes = 0;
  i64 landing_shift = 0;  // from the pixel ring's barriers to those at which a prologue waits for the same stages

  i64 tiles_per_block() const { return ceil_div(units, clusters); }
  // For the rings, which must serve every size. Any number that no ring can hold at once will do.
  i64 most_tiles() const { return takes_more_tiles ? std::max<i64>(tiles_per_block(), 64) : tiles_per_block(); }
  bool pixels_refilled() const { return pixel_stages < most_block_loads * most_tiles(); }
};

inline constexpr Reason kStraddlesGroups = "a tile or a stage would straddle two groups";

// With several taps, most loads find their pixels in L2 anyway.
bool can_look_ahead(const Product& product);

// What rules a tile out before its pixel source is known.
Reason tile_refusal(const Tile& tile, const Product& product);

Plan make_plan(const Tile& tile, const PixelSource& source, const Product& product, const Device& device);

}  // namespace convtune::hopper
