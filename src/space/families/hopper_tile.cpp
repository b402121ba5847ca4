#include "space/families/hopper_tile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "space/cost.hpp"
#include "support/error.hpp"

namespace convtune::hopper {
namespace {

constexpr i64 kSwizzlePeriod = 1024;  // stages and panels start on it
constexpr i64 kMostStages = 30;
constexpr i64 kBarrierBytes = 1024;  // two rings of kMostStages, and the inboxes

// The place of a parameter's word among its choices.
int choice(const Config& config, std::string_view name, std::initializer_list<std::string_view> words) {
  const std::string& word = config.word(name);
  const auto* found = std::find(words.begin(), words.end(), word);
  if (found == words.end())
    throw BadInput(fmt::format("{} cannot be '{}'; choose one of {}", name, word, fmt::join(words, ", ")));
  return static_cast<int>(found - words.begin());
}

// 8-bit floats are summed in short runs, which are then added to the totals.
i64 sum_registers(const Tile& tile, const Product& product) { return tile.sums() * (is_float8(product.dtype) ? 2 : 1); }

// With a warpgroup for the prologue, there may be four.
bool plan_registers_with_prologue(Plan& plan, const Tile& tile, i64 consumer) {
  constexpr i64 kPrologue = 72, kProducer = 40, kConsumer = 200;
  constexpr i64 kBesideWgmma = 30;  // ptxas wants any one instruction to fit the registers with which a thread starts
  plan.prologue_threads = 128;
  const i64 even_share = register_limit(128 * (tile.consumers() + 1) + plan.producer_threads, tile.resident_blocks);
  if (std::max(consumer, kPrologue) <= even_share) return true;
  plan.producer_threads = 128;
  plan.producer_registers = kProducer;
  plan.prologue_registers = kPrologue;
  plan.consumer_registers = kConsumer;
  return tile.consumers() == 2 && tile.resident_blocks == 1 && consumer <= kConsumer &&
         tile.n / 2 + kBesideWgmma <= even_share;
}

// Uses setmaxnreg only where the registers that every thread starts with are too few.
bool plan_registers(Plan& plan, const Tile& tile, const PixelSource& source, const Product& product) {
  const i64 consumer = sum_registers(tile, product) + (tile.copied ? 32 : 28);
  const i64 producer = tile.copied ? 36 + source.copy_registers : 24;
  plan.producer_threads = tile.copied ? 128 : 64;
  if (product.has_prologue()) return plan_registers_with_prologue(plan, tile, consumer);
  const i64 even_share = register_limit(128 * tile.consumers() + plan.producer_threads, tile.resident_blocks);
  if (std::max(consumer, producer) <= even_share) return true;
  if (tile.consumers() == 1 || tile.resident_blocks > 1) return false;
  constexpr i64 kThreeWarpgroups = 504;
  plan.producer_threads = 128;
  plan.consumer_registers = std::max<i64>(round_up(consumer, 8), tile.copied ? 200 : 232);
  plan.producer_registers = kThreeWarpgroups - 2 * plan.consumer_registers;
  return plan.producer_registers + 8 >= producer && plan.producer_registers >= 24;
}

i64 panel_filters(const Tile& tile, const Plan& plan, const Product& product) {
  if (!tile.pixels_on_m) return 64;
  const i64 widest = 128 / product.output.element_bytes;
  // A panel may overhang its tile only where no other tile's filters follow.
  if (plan.filter_tiles * tile.filter_parts() > 1 || product.filters_formula().varies())
    return std::gcd(tile.n, widest);
  const auto covering = static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(tile.n)));
  return std::clamp(covering, 16 / product.output.element_bytes, widest);
}

i64 output_bytes(const Tile& tile, const Plan& plan) {
  if (plan.shares > 1 || plan.panel_filters == 0) return 0;
  if (tile.split_k > 1) return tile.consumers() * round_up(tile.m_tiles * tile.n / 8, tile.split_k) * 2048;
  return tile.consumers() * plan.panel_buffers *
         round_up(tile.consumer_pixels() * plan.panel_row_bytes, kSwizzlePeriod);
}

// Whether a block can multiply by the same weights, a whole load at a time, for all its tiles.
bool may_keep_weights(const Tile& tile, const Plan& plan, const PixelSource& source, const Product& product) {
  const bool one_matrix = !product.is_stacked() || product.groups() == 1 || plan.most_tiles() == 1;
  const bool run_too_long = is_float8(product.dtype) && source.taps_per_load * tile.stage_channels > 2 * kFloat8Run;
  return tile.multicast != Multicast::weights && tile.raster == 0 && plan.block_loads <= kMostStages &&
         product.phases() == 1 && one_matrix && !product.varies_beyond_pixels() && !run_too_long;
}

// Keeps all of a block's weights, if that leaves the pixels a ring deep enough to hide DRAM's latency.
bool fit_resident(Plan& plan, const Tile& tile, const PixelSource& source, i64 room) {
  const i64 clusters = plan.clusters / plan.units_across * plan.units_across;  // so that a block's filters never change
  if (clusters == 0 || ceil_div(plan.units, clusters) > plan.tiles_per_block()) return false;
  const i64 stage_bytes = round_up(source.taps_per_load * tile.block_filters() * tile.row_bytes(), kSwizzlePeriod);
  const i64 all_loads = plan.block_loads * plan.most_tiles();
  const i64 stages =
      std::min({(room - plan.block_loads * stage_bytes) / plan.pixel_stage_bytes, all_loads, kMostStages});
  const i64 fewest = source.taps_per_load > 1 ? 2 : 3;
  if (stages < all_loads && (stages < fewest || stages * source.load_bytes * tile.resident_blocks < 48 * 1024))
    return false;
  plan.resident_weights = true;
  plan.clusters = clusters;
  plan.taps_per_step = source.taps_per_load;
  plan.weight_stages = plan.block_loads;
  plan.weight_stage_bytes = stage_bytes;
  plan.pixel_stages = stages;
  return true;
}

// Streams weights tap by tap. A ring needs two stages, since each is released a step late.
bool fit_streamed(Plan& plan, const Tile& tile, const PixelSource& source, i64 room, i64 fewest_stages) {
  const i64 all_loads = plan.most_block_loads * plan.most_tiles();
  const i64 all_steps = all_loads * source.taps_per_load;
  plan.weight_stage_bytes = round_up(tile.block_filters() * tile.row_bytes(), kSwizzlePeriod);
  const i64 whole_loads = room / (plan.pixel_stage_bytes + source.taps_per_load * plan.weight_stage_bytes);
  plan.pixel_stages = std::min({std::max<i64>(whole_loads, 2), all_loads, kMostStages});
  plan.weight_stages =
      std::min({(room - plan.pixel_stages * plan.pixel_stage_bytes) / plan.weight_stage_bytes, all_steps, kMostStages});
  const i64 stages = source.taps_per_load > 1 ? plan.weight_stages : std::min(plan.weight_stages, plan.pixel_stages);
  return stages >= std::min(fewest_stages, all_steps);
}

// Prefers, in this order: resident weights, deep rings, and room to stage all outputs at once.
bool fit_rings(Plan& plan, const Tile& tile, const PixelSource& source, const Product& product, i64 room) {
  const bool keeps = may_keep_weights(tile, plan, source, product);
  const auto resident = [&](i64 left) { return keeps && fit_resident(plan, tile, source, left); };
  const i64 panels = plan.panel_filters > 0 ? ceil_div(tile.consumer_filters(), plan.panel_filters) : 1;
  const i64 most_buffers = plan.tma_store || product.epilogue.residual ? panels : 1;
  if (plan.most_tiles() == 1 && tile.schedule != Schedule::pingpong) {
    plan.panel_buffers = most_buffers;
    if (resident(room - output_bytes(tile, plan))) return true;
    plan.output_over_rings = true;
    return output_bytes(tile, plan) <= room && (resident(room) || fit_streamed(plan, tile, source, room, 2));
  }
  const auto with_most_buffers = [&](auto fit) {
    for (plan.panel_buffers = most_buffers; plan.panel_buffers > 0; --plan.panel_buffers) {
      if (fit(room - output_bytes(tile, plan))) return true;
    }
    return false;
  };
  if (with_most_buffers(resident)) return true;
  for (const i64 fewest_stages : {4, 3, 2}) {
    if (with_most_buffers([&](i64 left) { return fit_streamed(plan, tile, source, left, fewest_stages); })) return true;
  }
  return false;
}

// What rules out the way in which blocks share an operand or a reduction.
Reason sharing_refusal(const Tile& tile, const Product& product) {
  if (tile.split_k > 1 || tile.workspace_split) {
    if (tile.schedule == Schedule::pingpong) return "split-K gives a block one tile, and ping-pong needs two";
    if (tile.split_k > 1 && tile.workspace_split) return "splits the reduction both in a cluster and in the workspace";
    if (product.phases() > 1) return kCannotSplit;
  }
  if (tile.multicast == Multicast::none) return "";
  if (tile.copied) return "multicast needs TMA";
  if (tile.split_k > 1) return "a cluster either splits the reduction or multicasts";
  const bool weights = tile.multicast == Multicast::weights;
  if (product.is_volume() && weights == product.wgrad) return "windows of three axes are not multicast";
  const bool pairs_up = weights || ceil_div(product.filters_formula(), tile.block_filters()) % 2 == 0;
  const i64 rows = weights ? tile.block_filters() : tile.block_pixels();
  return rows % 16 != 0 || !pairs_up ? "the multicast operand does not split in two" : "";
}

// What the work around a chain's layer rules out.
Reason chain_refusal(const Tile& tile, const Product& product) {
  if (tile.copied) return "fuses only with TMA";
  const bool needs_whole_sums =
      product.has_pool() || product.has_moments() || product.has_planar_output() || product.has_prologue();
  if (needs_whole_sums && (tile.split_k > 1 || tile.workspace_split)) return "cannot split the reduction of this chain";
  return product.has_prologue() && tile.multicast == Multicast::pixels ? "a prologue needs pixels of its own" : "";
}

Reason plan_grid(Plan& plan, const Tile& tile, const PixelSource& source, const Product& product,
                 const Device& device) {
  const Size stack = product.is_stacked() ? product.input.groups : Size(1);
  const Size filter_tiles =
      ceil_div(product.filters_formula(), tile.block_filters()) * (product.is_stacked() ? 1 : product.groups());
  const Size units_across = filter_tiles / (tile.multicast == Multicast::pixels ? 2 : 1);
  plan.filter_tiles = filter_tiles.typical();
  plan.units_across = units_across.typical();
  plan.units_down = ceil_div(product.batch().typical() * source.image_parts.typical(),
                             source.tile_parts * (tile.multicast == Multicast::weights ? 2 : 1));
  plan.units = plan.units_down * plan.units_across * stack.typical();
  const i64 most_down = ceil_div(product.batch().most() * source.image_parts.most(), source.tile_parts);
  if (most_down > kMostBlocks / 8 / product.phases() / filter_tiles.most() / stack.most()) return kTooManyBlocks;
  plan.units *= product.phases();

  const i64 fitting = device.multiprocessors * tile.resident_blocks / tile.cluster();
  const auto loads_for = [&](i64 channels) {
    return ceil_div(channels, tile.stage_channels) * product.most_taps() / source.taps_per_load +
           ceil_div(product.shortcut_channels(), tile.stage_channels);
  };
  const i64 loads = loads_for(product.group_channels());
  if (tile.workspace_split) {
    if (2 * plan.units > fitting) return kGpuAlreadyFull;
    plan.shares = std::clamp<i64>(loads / 2, 2, fitting / plan.units);
    plan.units *= plan.shares;
  }
  if (tile.split_k * plan.shares > loads) return kSplitTooFine;
  plan.block_loads = ceil_div(loads, tile.split_k * plan.shares);
  plan.most_block_loads = ceil_div(loads_for(product.channels_formula().most()), tile.split_k * plan.shares);
  plan.units_in_a_row = units_across * stack * product.phases() * plan.shares;
  plan.block_tiles = tile.split_k > 1 || plan.units <= fitting ? 1 : tile.block_tiles;
  plan.takes_more_tiles = product.varies() && plan.block_tiles == 0;
  plan.clusters =
      plan.block_tiles == 0 ? fitting : ceil_div(plan.units_down, plan.block_tiles) * (plan.units / plan.units_down);
  return "";
}

}  // namespace

bool can_look_ahead(const Product& product) {
  return product.taps() * product.phases() * product.groups() == 1 && !product.is_volume() && !product.wgrad &&
         product.shortcut_channels() == 0;
}

Tile::Tile(const Config& config, const Product& product)
    : copied(choice(config, "feed", {"tma", "copy"}) == 1),
      pixels_on_m(choice(config, "m_side", {"filters", "pixels"}) == 1),
      schedule(
          static_cast<Schedule>(choice(config, "schedule", {"single", "pingpong", "split_filters", "split_pixels"}))),
      multicast(static_cast<Multicast>(choice(config, "multicast", {"none", "weights", "pixels"}))),
      m_tiles(config.number("m_tiles")),
      n(config.number("n")),
      stage_channels(config.number("stage_channels")),
      split_k(config.number("split_k")),
      raster(config.number("raster")),
      resident_blocks(config.number("resident_blocks")),
      block_tiles(config.number("block_tiles")),
      workspace_split(config.number_or("workspace_split", 0) != 0),
      lookahead(config.number_or("lookahead", 0)),
      element_bytes(product.element_bytes()) {}

i64 Tile::weight_panel(const Product& product) const {
  // An im2col box holds one tap.
  const bool by_taps = product.wgrad && !copied && !product.is_pointwise();
  return std::gcd(std::gcd<i64>(consumer_filters(), 64), by_taps ? product.weights.channels.known_divisor() : 0);
}

Reason tile_refusal(const Tile& tile, const Product& product) {
  const auto between = [](i64 value, i64 least, i64 most) { return value >= least && value <= most; };
  if (!between(tile.m_tiles, 1, 4) || !between(tile.n, 8, 256) || tile.n % 8 != 0 || !between(tile.split_k, 1, 8) ||
      !between(tile.raster, 0, 4096) || !between(tile.block_tiles, 0, 4096) || !between(tile.resident_blocks, 1, 4) ||
      !between(tile.lookahead, 0, 64) ||
      (tile.row_bytes() != 32 && tile.row_bytes() != 64 && tile.row_bytes() != 128)) {
    return kOutOfRange;
  }
  if (sum_registers(tile, product) > 208) return kTooManyRegisters;
  if (tile.block_filters() > kMostBoxSide) return "has more than 256 filters in a tile";
  if (product.dtype == DataType::s8 && tile.n > 32 && tile.n % 16 != 0) return "s8 needs an n that is a multiple of 16";
  if (const Reason reason = sharing_refusal(tile, product); !reason.empty()) return reason;
  if (const Reason reason = product.chain ? chain_refusal(tile, product) : ""; !reason.empty()) return reason;
  if (!tile.copied && std::min(product.input_vector(), product.weight_vector()) * tile.element_bytes < 16) {
    return "TMA needs rows that are a multiple of 16 bytes";
  }
  if ((product.input_transposed() && tile.pixel_panel() < 16) ||
      (product.weights_transposed() && tile.weight_panel(product) < 16)) {
    return "a transposed operand needs panels of a multiple of 16 values";
  }
  const bool side_by_side = product.groups() > 1 && !product.is_stacked() && !product.wgrad;
  return side_by_side && product.group_channels() % tile.stage_channels != 0 ? kStraddlesGroups : "";
}

Plan make_plan(const Tile& tile, const PixelSource& source, const Product& product, const Device& device) {
  Plan plan;
  if (!plan_registers(plan, tile, source, product)) return {.refusal = kTooManyRegisters};
  if (const Reason reason = plan_grid(plan, tile, source, product, device); !reason.empty()) return {.refusal = reason};

  const i64 out_bytes = product.output.element_bytes;
  plan.tma_store = !tile.copied && !product.has_planar_output() && tile.split_k * plan.shares * product.phases() == 1 &&
                   product.store_vector() * out_bytes == 16;
  plan.panel_filters = product.has_planar_output() ? 0 : panel_filters(tile, plan, product);
  plan.panel_row_bytes = plan.panel_filters * out_bytes;
  if (plan.panel_filters > 0 && plan.panel_row_bytes < 16)
    return {.refusal = "an 8-bit output needs an n that is a multiple of 16"};
  if ((product.has_pool() || product.has_moments()) && (!plan.tma_store || plan.panel_filters < 16)) {
    return {.refusal = "a pool or moments need panels of at least 16 filters"};
  }
  plan.pixel_stage_bytes = round_up(source.stage_bytes, kSwizzlePeriod);
  const i64 bias_bytes = (product.epilogue.scale ? 8 : 4) * tile.consumers() * tile.consumer_filters();
  const i64 budget = std::min(device.shared_per_block, device.shared_per_multiprocessor / tile.resident_blocks - 1024);
  if (!fit_rings(plan, tile, source, product, budget - bias_bytes - (product.has_prologue() ? 2 : 1) * kBarrierBytes))
    return {.refusal = kTooMuchShared};
  if (can_look_ahead(product) && !tile.copied && tile.split_k * plan.shares == 1 && plan.pixels_refilled()) {
    plan.lookahead = tile.lookahead;
  }

  const i64 ring_bytes = plan.weight_stages * plan.weight_stage_bytes + plan.pixel_stages * plan.pixel_stage_bytes;
  plan.output_offset = plan.output_over_rings ? 0 : ring_bytes;
  plan.bias_offset = std::max(ring_bytes, plan.output_offset + output_bytes(tile, plan));
  plan.barrier_offset = plan.bias_offset + bias_bytes;
  plan.inbox_barrier_offset = plan.barrier_offset + 16 * (plan.weight_stages + plan.pixel_stages);
  plan.landing_shift = product.has_prologue() ? 16 * (plan.pixel_stages + 1) : 0;
  plan.shared_bytes = plan.inbox_barrier_offset + 16 + plan.landing_shift;
  return plan;
}

}  // namespace convtune::hopper
