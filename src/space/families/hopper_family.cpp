#include "space/families/hopper_family.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "space/cost.hpp"

namespace convtune::hopper {
namespace {

constexpr Reason kNothingToBalance = "gives up the persistent grid, which only a long wait for DRAM repays";

i64 swizzle_for(i64 row_elements) { return row_elements > 8 ? 2 * row_elements : 0; }

// The axes are ordered so that a box lands as [tap][filter][channel].
TensorMap weight_map(const Tile& tile, const Plan& plan, const Problem& problem) {
  const i64 filters = tile.block_filters() / (tile.multicast == Multicast::weights ? 2 : 1);
  return {.base = {Buffer::b},
          .dims = {{problem.group_channels()}, {problem.filters}, {problem.taps()}},
          .byte_strides = {2 * problem.depth(), 2 * problem.group_channels()},
          .element_strides = {1, 1, 1},
          .box = {tile.stage_channels, filters, plan.taps_per_step},
          .swizzle_bytes = swizzle_for(tile.stage_channels)};
}

Reason waste(const Tile& tile, const Plan& plan, const Problem& problem, const Device& device) {
  const i64 narrower = tile.block_filters() - (tile.pixels_on_m ? 8 * tile.filter_parts() : 64);
  if (narrower > 0 && ceil_div(problem.group_filters(), narrower) * problem.groups == plan.filter_tiles)
    return kTileTooLarge;
  if (tile.schedule == Schedule::pingpong && plan.tiles_per_block() == 1)
    return "ping-pong needs two tiles for a block";
  if (tile.split_k > 1 && plan.units * tile.split_k > device.multiprocessors * tile.resident_blocks)
    return kGpuAlreadyFull;
  if (tile.block_tiles > 0 &&
      (tile.split_k > 1 || plan.clusters * tile.cluster() < 2 * device.multiprocessors * tile.resident_blocks))
    return kNothingToBalance;
  if (tile.resident_blocks > 1 && plan.units * tile.cluster() <= device.multiprocessors)
    return "leaves room for a second block that never comes";
  if (tile.raster >= plan.units_across) return kRasterTooWide;
  return "";
}

}  // namespace

TensorMap dense_map(Buffer buffer, const std::vector<i64>& dims, const std::vector<i64>& box) {
  TensorMap map{.base = {buffer},
                .element_strides = std::vector<i64>(dims.size(), 1),
                .box = box,
                .swizzle_bytes = swizzle_for(box.front())};
  i64 stride = 2;
  for (std::size_t axis = 0; axis + 1 < dims.size(); ++axis) {
    map.dims.push_back({dims[axis]});
    map.byte_strides.push_back(stride *= dims[axis]);
  }
  map.dims.push_back({.per_batch = dims.back()});
  return map;
}

Reason WarpSpecialisedFamily::misfit(const Problem& problem) const {
  if (problem.group_channels() % 2 != 0 || problem.group_channels() < 8)
    return "needs an even count of 8 or more channels in a group";
  if (problem.groups > 1 && (problem.group_channels() % 16 != 0 || problem.group_filters() % 8 != 0)) {
    return "needs groups of a multiple of 16 channels and of 8 filters";
  }
  // TMA's coordinates are signed 32-bit numbers.
  return std::max(problem.pixels(), problem.depth()) > kMostBlocks / 2
             ? "has more than 2^30 output pixels or products for each"
             : "";
}

Reason WarpSpecialisedFamily::pointless(const Problem& problem, const Device& device,
                                        const Config::Entry& setting) const {
  const auto& [name, value] = setting;
  const bool large = problem.output_elements() > i64{128} * 256 * device.multiprocessors / 2;
  if (name == "split_k" && std::get<i64>(value) > 1 && large) return kGpuAlreadyFull;
  if (name == "raster" && std::get<i64>(value) > 0 && (!large || 8 * problem.weight_elements() < device.l2_bytes))
    return kWeightsStayInL2;
  if (name == "block_tiles" && std::get<i64>(value) > 0 &&
      dram_cycles(problem, device) < std::max(2e4, problem.flops() / 4096 / device.multiprocessors))
    return kNothingToBalance;
  if (name == "multicast" && value != Value("none") && problem.flops() < 2e7 * device.multiprocessors) {
    return "multicasts in a kernel too short to repay a cluster";
  }
  if (name == "stage_channels") {
    const i64 channels = problem.group_channels();
    const i64 width = std::get<i64>(value);
    if (width >= 2 * channels && width > 16) return "the stage is twice as deep as the channels";
    const bool saves_padding = channels <= width || round_up(channels, width) < round_up(channels, 2 * width);
    if (width < 64 && (!saves_padding || (width == 16 && channels > 32 && channels <= 64)))
      return "a deeper stage wastes no more";
  }
  return "";
}

Assessment WarpSpecialisedFamily::assess_plan(const Tile& tile, const PixelSource& source, const Problem& problem,
                                              const Device& device) {
  const Plan plan = make_plan(tile, source, problem, device);
  if (!plan.refusal.empty()) return {.refusal = plan.refusal};
  return {.waste = waste(tile, plan, problem, device),
          .predicted_us = predict_us(tile, source, plan, problem, device),
          .shared_bytes = plan.shared_bytes,
          .takes_only_pointers = tile.copied};
}

Kernel WarpSpecialisedFamily::kernel_of(const Tile& tile, const PixelSource& source, const Plan& plan,
                                        const Problem& problem) const {
  const std::string_view feed = tile.copied ? "copied" : "tma";
  const std::string_view output = tile.split_k > 1 ? "split" : plan.tma_store ? "tma" : "thread";
  Kernel kernel = kernel_for(problem);
  kernel.headers = {fmt::format("{}/{}_pixels.cuh", name(), feed), fmt::format("hopper/{}_weights.cuh", feed),
                    fmt::format("hopper/{}_output.cuh", output), "hopper/kernel.cuh"};
  kernel.add_constants({
      {"copied", tile.copied},
      {"vector", vector_width(problem.group_channels())},
      {"pixels_on_m", tile.pixels_on_m},
      {"m_tiles", tile.m_tiles},
      {"n", tile.n},
      {"consumers", tile.consumers()},
      {"pingpong", tile.schedule == Schedule::pingpong},
      {"split_filters", tile.schedule == Schedule::split_filters},
      {"split_pixels", tile.schedule == Schedule::split_pixels},
      {"cluster", tile.cluster()},
      {"split_k", tile.split_k},
      {"multicast_weights", tile.multicast == Multicast::weights},
      {"multicast_pixels", tile.multicast == Multicast::pixels},
      {"raster", tile.raster},
      {"one_tile_each", plan.tiles_per_block() == 1},
      {"producer_threads", plan.producer_threads},
      {"producer_registers", plan.producer_registers},
      {"consumer_registers", plan.consumer_registers},
      {"stage_channels", tile.stage_channels},
      {"resident_weights", plan.resident_weights},
      {"taps_per_step", plan.taps_per_step},
      {"weight_stages", plan.weight_stages},
      {"weight_stage_bytes", plan.weight_stage_bytes},
      {"pixels_refilled", plan.pixels_refilled()},
      {"pixel_stages", plan.pixel_stages},
      {"pixel_stage_bytes", plan.pixel_stage_bytes},
      {"panel_filters", plan.panel_filters},
      {"panel_buffers", plan.panel_buffers},
      {"output_over_rings", plan.output_over_rings},
      {"output_offset", plan.output_offset},
      {"bias_offset", plan.bias_offset},
      {"barrier_offset", plan.barrier_offset},
      {"inbox_barrier_offset", plan.inbox_barrier_offset},
  });
  add_operands(kernel, problem);
  if (!plan.tma_store) add_output(kernel);
  if (!tile.copied) kernel.add_argument("weight_map", "const TensorMap", weight_map(tile, plan, problem));

  kernel.launch.grid[0] = {.per_batch = source.tiles.per_batch,
                           .divisor = source.tiles.divisor * (tile.multicast == Multicast::weights ? 2 : 1) *
                                      std::max<i64>(1, plan.block_tiles),
                           .multiplier = plan.units_across * tile.cluster(),
                           .limit = plan.block_tiles > 0 ? 0 : plan.clusters * tile.cluster()};
  kernel.launch.block[0] = 128 * tile.consumers() + plan.producer_threads;
  kernel.launch.cluster = tile.cluster();
  kernel.launch.shared_bytes = plan.shared_bytes;
  kernel.resident_blocks = tile.resident_blocks;
  kernel.wgmma_n = tile.n;
  return kernel;
}

}  // namespace convtune::hopper
