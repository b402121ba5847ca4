#include "space/families/hopper_family.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "space/chain_kernel.hpp"
#include "space/cost.hpp"
#include "space/cuda_version.hpp"

namespace convtune::hopper {
namespace {

constexpr Reason kNothingAhead = "looks ahead where that cannot hide the latency of DRAM";
constexpr Reason kNothingToBalance = "a grid that is not persistent helps only layers that DRAM limits";

// Whether neither reading the input nor multiplying takes most of the time.
bool is_balanced(const Product& product, const Device& device) {
  const double tensor_us = arithmetic_us(product.flops(), product.dtype, device);
  const double dram_us = traffic_us(product.least_traffic_bytes(), device);
  const double reading_us = dram_us - traffic_us(real(product.output_bytes()), device);
  return reading_us < std::max(1.7 * tensor_us, 0.6 * dram_us) && tensor_us < 2 * dram_us;
}

Reason waste(const Tile& tile, const Plan& plan, const Product& product, const Device& device) {
  // A transposed operand loads faster in whole panels.
  const i64 step = tile.pixels_on_m ? (product.weights_transposed() ? 64 : 8) * tile.filter_parts() : 64;
  if (smaller_tile_suffices(product.group_filters(), tile.block_filters(), step)) return kTileTooLarge;
  if (tile.schedule == Schedule::pingpong && plan.tiles_per_block() == 1)
    return "ping-pong needs two tiles for a block";
  if (tile.split_k > 1 && plan.units * tile.split_k > device.multiprocessors * tile.resident_blocks)
    return kGpuAlreadyFull;
  if (tile.block_tiles > 0 && (tile.split_k * plan.shares > 1 ||
                               plan.clusters * tile.cluster() < 2 * device.multiprocessors * tile.resident_blocks))
    return kNothingToBalance;
  if (tile.resident_blocks > 1 && plan.units * tile.cluster() <= device.multiprocessors)
    return "keeps room for a second block on each SM, but there are too few tiles";
  if (tile.lookahead != plan.lookahead) return kNothingAhead;
  if (tile.raster >= plan.units_across) return kRasterTooWide;
  return "";
}

// The headers and arguments for the work around a chain's layer, or the empty stand-ins for that work.
void add_fused_work(Kernel& kernel, const Plan& plan, const Product& product) {
  const auto add_header = [&](bool is_used, std::string_view name) {
    kernel.headers.push_back(fmt::format("fused/{}{}.cuh", is_used ? "" : "no_", name));
  };
  add_header(product.shortcut_channels() > 0, "shortcut");
  add_header(product.has_prologue(), "prologue");
  add_header(product.has_pool() || product.has_moments(), product.has_pool()      ? "pool"
                                                          : product.has_moments() ? "moments"
                                                                                  : "summary");
  kernel.add_constants({{"shortcut_channels", product.shortcut_channels()},
                        {"has_prologue", product.has_prologue()},
                        {"prologue_registers", plan.prologue_registers},
                        {"landing_shift", plan.landing_shift},
                        {"keeps_output", product.keeps_output()},
                        {"with_variance", product.has_moments() && product.chain->moments->with_variance}});
  if (product.has_prologue()) add_prologue(kernel, *product.chain);
  if (product.has_pool()) add_pool(kernel, *product.chain);
  if (!product.keeps_output()) kernel.null_members.emplace_back("output_map", "const TensorMap");
}

}  // namespace

bool WarpSpecialisedFamily::fuses(const ChainProblem& chain) const {
  const int endings = (chain.planar_output ? 1 : 0) + (chain.pool.empty() ? 0 : 1) + (chain.moments ? 1 : 0);
  const bool pools_too_wide = !chain.pool.empty() && size_of(chain.layers[0].out_dtype) > 2;
  return !chain.planar_input && !pools_too_wide && endings <= 1 && !(chain.prologue && chain.shortcut) &&
         chain.layers[0].groups == 1;
}

Reason WarpSpecialisedFamily::misfit(const Product& product) const {
  if (product.dtype == DataType::f32) return "the tensor cores do not multiply f32 exactly";
  if (product.has_cells_last() && !product.has_planar_output()) return "needs channels last";
  if ((product.input_transposed() || product.weights_transposed()) && product.element_bytes() != 2) {
    return "wgmma transposes only 16-bit operands";
  }
  const i64 bytes = product.element_bytes();
  if (std::min(product.input_vector(), product.weight_vector()) * bytes < 4 || product.group_channels() * bytes < 16) {
    return "needs rows aligned to 4 bytes, and 16 bytes of channels in a group";
  }
  if (product.groups() > 1 && !product.is_stacked() && product.windowed().channels * bytes % 32 != 0) {
    return "needs groups whose channels are a multiple of 32 bytes";
  }
  if (product.phases() > kMostPhases) return kTooManyPhases;
  // TMA's coordinates are signed 32-bit numbers.
  return std::max({product.pixels().most(), product.taps() * product.channels_formula().most(),
                   product.filters_formula().most()}) > kMostBlocks / 2
             ? "has more than 2^30 pixels, filters or products for each output"
             : "";
}

Reason WarpSpecialisedFamily::pointless(const Product& product, const Device& device,
                                        const Config::Entry& setting) const {
  const auto& [name, value] = setting;
  const bool large = product.output.elements().typical() > i64{128} * 256 * device.multiprocessors / 2;
  if (name == "split_k" && std::get<i64>(value) > 1 && large) return kGpuAlreadyFull;
  if (name == "workspace_split" && std::get<i64>(value) > 0 && (large || product.depth() < 4096))
    return "the reduction is short enough for split-K within a cluster";
  if (name == "lookahead" && std::get<i64>(value) > 0 &&
      !(large && can_look_ahead(product) && is_balanced(product, device)))
    return kNothingAhead;
  // With 1, pixel tiles vary fastest, so that neighbouring blocks share the weights.
  if (name == "raster" && std::get<i64>(value) == 1)
    return product.wgrad && product.weights.bytes().typical() > product.input.bytes().typical()
               ? ""
               : "multicasts the smaller operand";
  if (name == "raster" && std::get<i64>(value) > 0 &&
      (!large || 4 * product.weights.bytes().typical() < device.l2_bytes))
    return kWeightsStayInL2;
  if (name == "block_tiles" && std::get<i64>(value) > 0 &&
      dram_cycles(product, device) <
          std::max(2e4, product.flops() * real(product.element_bytes()) / 8192 / device.multiprocessors))
    return kNothingToBalance;
  if (name == "multicast" && value != Value("none") && product.flops() < 2e7 * device.multiprocessors) {
    return "multicasts in a kernel too short to repay a cluster";
  }
  if (name == "stage_channels") {
    const i64 channels = product.group_channels() * product.element_bytes();
    const i64 width = std::get<i64>(value) * product.element_bytes();
    if (width < 32 || width > 128) return "a stage holds 32 to 128 bytes of channels";
    if (width >= 2 * channels && width > 32) return "the stage is twice as deep as the channels";
    const bool saves_padding = channels <= width || (round_up(channels, width) < round_up(channels, 2 * width) &&
                                                     channels < 16 * width + 1024);
    if (width < 128 && (!saves_padding || (width == 32 && channels > 64 && channels <= 128)))
      return "a deeper stage needs no more padding";
  }
  return "";
}

Assessment WarpSpecialisedFamily::assess_plan(const Tile& tile, const PixelSource& source, const Product& product,
                                              const Device& device) {
  const Plan plan = make_plan(tile, source, product, device);
  if (!plan.refusal.empty()) return {.refusal = plan.refusal};
  if (tile.split_k > 1 && nvrtc_version() < kCudaForAsyncStores) return {.refusal = kNoAsyncStores};
  return {.waste = waste(tile, plan, product, device),
          .prediction = predict(tile, source, plan, product, device),
          .shared_bytes = plan.shared_bytes,
          .takes_only_pointers = tile.copied && plan.shares == 1};
}

Kernel WarpSpecialisedFamily::kernel_of(const Tile& tile, const PixelSource& source, const Plan& plan,
                                        const Product& product, std::vector<std::string> feeds) {
  const std::string_view output = product.has_planar_output() ? "planar"
                                  : plan.shares > 1           ? "partial"
                                  : tile.split_k > 1          ? "split"
                                  : plan.tma_store            ? "tma"
                                                              : "thread";
  const i64 step_depth = plan.taps_per_step * std::min(tile.stage_channels, product.group_channels());
  Kernel kernel = kernel_for(product);
  kernel.headers = std::move(feeds);
  add_fused_work(kernel, plan, product);
  kernel.headers.insert(kernel.headers.end(), {fmt::format("hopper/{}_output.cuh", output), "hopper/kernel.cuh"});
  kernel.add_constants({
      {"copied", tile.copied},

      {"pixels_on_m", tile.pixels_on_m},
      {"m_tiles", tile.m_tiles},
      {"n", tile.n},
      {"consumers", tile.consumers()},
      {"pingpong", tile.schedule == Schedule::pingpong},
      {"split_filters", tile.schedule == Schedule::split_filters},
      {"split_pixels", tile.schedule == Schedule::split_pixels},
      {"cluster", tile.cluster()},
      {"clusters", plan.clusters},
      {"split_k", tile.split_k},
      {"shares", plan.shares},
      {"multicast_weights", tile.multicast == Multicast::weights},
      {"multicast_pixels", tile.multicast == Multicast::pixels},
      {"raster", tile.raster},
      {"one_tile_each", plan.most_tiles() == 1},
      {"producer_threads", plan.producer_threads},
      {"producer_registers", plan.producer_registers},
      {"consumer_registers", plan.consumer_registers},
      {"stage_channels", tile.stage_channels},
      {"most_channels", product.channels_formula().most()},
      {"depth_varies", product.channels_formula().varies()},
      {"filters_pair_up", product.filters_formula() % 2 == 0},
      {"pixel_panel", tile.pixel_panel()},
      {"weight_panel", tile.weight_panel(product)},
      {"lookahead", plan.lookahead},
      {"clear_sums", nvrtc_version() < kCudaForUnwrittenSums},
      {"promotion_steps", is_float8(product.dtype) ? std::max<i64>(1, kFloat8Run / step_depth) : 0},
      {"resident_weights", plan.resident_weights},
      {"taps_per_step", plan.taps_per_step},
      {"weight_stages", plan.weight_stages},
      {"weight_stage_bytes", plan.weight_stage_bytes},
      {"pixels_refilled", plan.pixels_refilled()},
      {"pixel_stages", plan.pixel_stages},
      {"pixel_stage_bytes", plan.pixel_stage_bytes},
      {"panel_filters", plan.panel_filters},
      {"panel_columns",
       product.filters_formula().varies() ? plan.panel_filters : std::min(plan.panel_filters, product.group_filters())},
      {"panel_buffers", plan.panel_buffers},
      {"output_over_rings", plan.output_over_rings},
      {"output_offset", plan.output_offset},
      {"bias_offset", plan.bias_offset},
      {"barrier_offset", plan.barrier_offset},
      {"inbox_barrier_offset", plan.inbox_barrier_offset},
  });
  // The launch that adds the shares has the epilogue.
  if (plan.shares > 1) kernel.add_constants({{"has_bias", false}, {"has_scale", false}});
  add_tensors(kernel, product, plan.shares);

  // The rings are planned for so many tiles, which may be fewer than `block_tiles`. No smaller batch may bring more.
  const i64 most_tiles = plan.block_tiles > 0 ? plan.tiles_per_block() : 1;
  const i64 cluster_tiles = (tile.multicast == Multicast::weights ? 2 : 1) * most_tiles;
  const Dim blocks = ceil_div(source.tiles(product), cluster_tiles) * Dim(plan.units_in_a_row * tile.cluster());
  kernel.launch.grid[0] = plan.block_tiles > 0 ? blocks : min(blocks, plan.clusters * tile.cluster());
  kernel.launch.block[0] = 128 * tile.consumers() + plan.prologue_threads + plan.producer_threads;
  kernel.launch.cluster = tile.cluster();
  kernel.launch.shared_bytes = plan.shared_bytes;
  kernel.resident_blocks = tile.resident_blocks;
  kernel.wgmma = {tile.n, product.weights_transposed(), product.input_transposed()};
  if (tile.pixels_on_m) std::swap(kernel.wgmma->a_transposed, kernel.wgmma->b_transposed);
  return kernel;
}

}  // namespace convtune::hopper
