#include <algorithm>

#include "space/cost.hpp"
#include "space/families/hopper_family.hpp"

namespace convtune::hopper {

double predict_us(const Tile& tile, const PixelSource& source, const Plan& plan, const Problem& problem,
                  const Device& device) {
  const i64 usable = tile.cluster() > 2 ? device.multiprocessors * 10 / 11 : device.multiprocessors;
  const double tiles = real(ceil_div(plan.units * tile.cluster(), usable));
  const double loads = real(plan.block_loads);
  const double taps = loads * real(source.taps_per_load);
  const double products = taps * real(ceil_div(std::min(problem.group_channels(), tile.stage_channels), 16) *
                                      tile.m_tiles * tile.pixel_parts() * tile.filter_parts());
  const double weight_bytes =
      taps * real(tile.block_filters() * tile.row_bytes()) / (plan.resident_weights ? real(plan.tiles_per_block()) : 1);
  const double pixel_bytes = loads * real(source.load_bytes);
  const double output_bytes = 2 * real(tile.block_pixels() * tile.block_filters());
  const double tensor = products * real(tile.n) / 2 * 1.1;
  const double shared =
      products * (16 + real(tile.n) / 4) + (weight_bytes + pixel_bytes + 2 * output_bytes) / kSharedBytesPerCycle;
  const double l2 = (weight_bytes * (tile.multicast == Multicast::weights ? 0.7 : 1) +
                     pixel_bytes * (tile.multicast == Multicast::pixels ? 0.7 : 1)) /
                    (tile.copied ? 44 : 56) * (tile.stage_channels == 64 ? 1 : 1.3);
  const double latency =
      std::max(loads / real(plan.pixel_stages), plan.resident_weights ? 0 : taps / real(plan.weight_stages)) *
      kMemoryLatency / real(tile.resident_blocks);
  const double epilogue = 300 + output_bytes / (tile.split_k > 1 ? 12
                                                : plan.tma_store ? 64
                                                                 : 4 * real(vector_width(problem.filters)));
  const double steps = 100 * taps / real(plan.taps_per_step) / real(tile.resident_blocks);
  const bool hidden = tile.schedule == Schedule::pingpong || tile.resident_blocks > 1;
  const double main = overlapped({tensor, 0.9 * shared, l2, latency, steps});
  const double per_tile = hidden ? std::max(main, (main + epilogue) / 2) : main + 0.7 * epilogue;
  const double cycles = overlapped({tiles * per_tile, dram_cycles(problem, device)}) + kMemoryLatency +
                        (hidden ? 1 : 0.3) * epilogue + (tile.cluster() > 1 ? 200 : 0);
  return kernel_us(device, cycles);
}

}  // namespace convtune::hopper
