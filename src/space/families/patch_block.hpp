#pragma once

#include "space/cost.hpp"
#include "space/family.hpp"

namespace convtune {

// A block that copies the input of one rectangle of outputs, for some of the channels, and computes from that copy.
// The depthwise and grouped families work this way.
struct PatchBlock {
  PatchBlock(const Problem& problem, i64 tile_rows, i64 tile_columns, i64 block_channels);

  i64 rows, columns, channels;
  i64 patch_height, patch_width;
  i64 image_blocks;

  i64 patch_pixels() const { return patch_height * patch_width; }
  Reason refusal(const Problem& problem, const Device& device, const Footprint& footprint) const;
  // `work` is the cycles for which one block's arithmetic keeps a multiprocessor busy.
  double predict_us(const Problem& problem, const Device& device, const Footprint& footprint, double work) const;
  Kernel kernel(const Problem& problem, const Device& device, const Footprint& footprint) const;
};

}  // namespace convtune
