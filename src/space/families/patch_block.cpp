#include "space/families/patch_block.hpp"

#include <algorithm>
#include <numeric>

namespace convtune {

Reason patch_misfit(const Product& product) {
  const auto has_dense_pixels = [](const Tensor& tensor) {
    return tensor.order == kChannelsLast && tensor.stride(TensorAxis::group) == tensor.channels;
  };
  if (!has_dense_pixels(product.input) || !has_dense_pixels(product.wgrad ? product.weights : product.output)) {
    return "needs each pixel's channels side by side";
  }
  // The kernels unroll over the cells of a window.
  const auto is_too_long = [](const Sweep& axis) { return axis.stride > 128 || axis.reach() > 256; };
  return is_too_long(product.height()) || is_too_long(product.width())
             ? "the stride is more than 128 pixels, or the filter spans more than 256"
             : "";
}

i64 patch_vector(const Product& product, i64 channels, i64 block_channels) {
  return std::gcd(std::gcd(channels, block_channels), 16 / product.element_bytes());
}

double sliced_dram_cycles(const Product& product, const Device& device, i64 block_channels) {
  const i64 pixel_bytes = product.channels() * product.element_bytes();
  const i64 bytes = block_channels * product.element_bytes();
  const bool whole_lines = bytes >= pixel_bytes || (bytes % 128 == 0 && pixel_bytes % 128 == 0);
  // Under 32 bytes, a block uses only part of each sector.
  return dram_cycles(product, device) * (whole_lines ? 1 : 1 + 6 / real(bytes) + (bytes < 32 ? 1.5 : 0));
}

Reason footprint_refusal(const Device& device, const Footprint& footprint) {
  if (footprint.threads > 1024) return kTooManyThreads;
  if (footprint.shared_bytes > device.shared_per_block) return kTooMuchShared;
  return resident_blocks(device, footprint) == 0 ? kTooManyRegisters : "";
}

PatchBlock::PatchBlock(const Product& product, i64 tile_rows, i64 tile_columns, i64 block_channels)
    : rows(tile_rows),
      columns(tile_columns),
      channels(block_channels),
      patch_height(product.height().extent(rows)),
      patch_width(product.width().extent(columns)),
      image_blocks(product.frames().outputs * ceil_div(product.height().positions(), rows) *
                   ceil_div(product.width().positions(), columns) * ceil_div(product.channels(), channels)) {}

Reason PatchBlock::refusal(const Product& product, const Device& device, const Footprint& footprint) const {
  if (const Reason reason = footprint_refusal(device, footprint); !reason.empty()) return reason;
  return (product.batch() * image_blocks).most() > kMostBlocks ? kTooManyBlocks : "";
}

Prediction PatchBlock::predict(const Product& product, const Device& device, const Footprint& footprint, double work,
                               double Prediction::*term) const {
  const i64 blocks = ceil_div((product.batch() * image_blocks).typical(), device.multiprocessors);
  const i64 resident = resident_blocks(device, footprint);
  const i64 copied = product.frames().most_taps() * patch_pixels() * channels;
  const i64 written = rows * columns * product.height().phases() * product.width().phases() * channels;
  const double copying =
      real(copied / patch_vector(product, product.channels(), channels)) / 32 * 3 + real(footprint.threads);
  const double alone = (work + copying) * std::max(1.0, 256 / real(footprint.threads));
  const i64 output_bytes = product.output.element_bytes * (product.epilogue.residual ? 2 : 1);
  const double l2 = real(copied * product.element_bytes() + written * output_bytes) / kL2BytesPerCycle;
  const double waiting = real(ceil_div(blocks, resident)) * (2 * kMemoryLatency + alone + l2);
  const double dram = sliced_dram_cycles(product, device, channels);
  const double cycles =
      kMemoryLatency + overlapped({real(blocks) * (work + copying), real(blocks) * l2, waiting, dram});
  Prediction prediction{.us = kernel_us(device, cycles),
                        .waves = ceil_div(blocks, resident),
                        .resident_blocks = std::min(blocks, resident),
                        .dram = dram,
                        .l2 = real(blocks) * l2,
                        .shared = real(blocks) * copying,
                        .waiting = waiting};
  prediction.*term += real(blocks) * work;
  return prediction;
}

Kernel PatchBlock::kernel(const Product& product, const Device& device, const Footprint& footprint) const {
  Kernel kernel = kernel_for(product);
  kernel.add_constants({{"block_channels", channels},
                        {"patch_height", patch_height},
                        {"patch_width", patch_width},
                        {"patch_vector", patch_vector(product, product.channels(), channels)}});
  add_tensors(kernel, product);
  kernel.launch.grid[0] = product.plans_batch() * image_blocks;
  kernel.launch.block[0] = footprint.threads;
  kernel.launch.shared_bytes = footprint.shared_bytes;
  kernel.resident_blocks = resident_blocks(device, footprint);
  return kernel;
}

}  // namespace convtune
