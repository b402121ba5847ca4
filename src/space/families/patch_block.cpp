#include "space/families/patch_block.hpp"

#include <algorithm>

namespace convtune {

PatchBlock::PatchBlock(const Problem& problem, i64 tile_rows, i64 tile_columns, i64 block_channels)
    : rows(tile_rows),
      columns(tile_columns),
      channels(block_channels),
      patch_height(patch_extent(problem.height(), rows)),
      patch_width(patch_extent(problem.width(), columns)),
      image_blocks(ceil_div(problem.height().output(), rows) * ceil_div(problem.width().output(), columns) *
                   ceil_div(problem.channels, channels)) {}

Reason PatchBlock::refusal(const Problem& problem, const Device& device, const Footprint& footprint) const {
  if (footprint.threads > 1024) return kTooManyThreads;
  if (footprint.shared_bytes > device.shared_per_block) return kTooMuchShared;
  if (resident_blocks(device, footprint) == 0) return kTooManyRegisters;
  return problem.batch * image_blocks > kMostBlocks ? kTooManyBlocks : "";
}

double PatchBlock::predict_us(const Problem& problem, const Device& device, const Footprint& footprint,
                              double work) const {
  const i64 blocks = ceil_div(problem.batch * image_blocks, device.multiprocessors);
  const i64 resident = resident_blocks(device, footprint);
  const double copying =
      real(patch_pixels() * channels / vector_width(problem.channels)) / 32 * 3 + real(footprint.threads);
  const double alone = (work + copying) * std::max(1.0, 256 / real(footprint.threads));
  const bool whole_lines = channels >= problem.channels || (channels % 64 == 0 && problem.channels % 64 == 0);
  const double l2 = real(2 * (patch_pixels() + rows * columns) * channels) / kL2BytesPerCycle;
  // Under 16 channels, a block uses only part of each 32-byte sector.
  const double memory =
      dram_cycles(problem, device) * (whole_lines ? 1 : 1 + 3 / real(channels) + (channels < 16 ? 1.5 : 0));
  const double waiting = real(ceil_div(blocks, resident)) * (2 * kMemoryLatency + alone + l2);
  return kernel_us(device,
                   kMemoryLatency + overlapped({real(blocks) * (work + copying), real(blocks) * l2, waiting, memory}));
}

Kernel PatchBlock::kernel(const Problem& problem, const Device& device, const Footprint& footprint) const {
  Kernel kernel = kernel_for(problem);
  kernel.add_constants({{"block_channels", channels},
                        {"patch_height", patch_height},
                        {"patch_width", patch_width},
                        {"vector", vector_width(problem.channels)}});
  add_operands(kernel, problem);
  add_output(kernel);
  kernel.launch.grid[0] = {.per_batch = image_blocks};
  kernel.launch.block[0] = footprint.threads;
  kernel.launch.shared_bytes = footprint.shared_bytes;
  kernel.resident_blocks = resident_blocks(device, footprint);
  return kernel;
}

}  // namespace convtune
