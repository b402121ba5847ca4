#pragma once

#include "space/cost.hpp"
#include "space/family.hpp"

namespace convtune {

inline constexpr Reason kTileTooFlat = "a tile this long pays only where the output is one row";

// Why a product's activations cannot be read in patches, or empty.
Reason patch_misfit(const Product& product);

// The widest aligned access to a block's share of each pixel's `channels`, in elements.
i64 patch_vector(const Product& product, i64 channels, i64 block_channels);

// The time that DRAM takes when each block touches only `block_channels` of a pixel.
double sliced_dram_cycles(const Product& product, const Device& device, i64 block_channels);

Reason footprint_refusal(const Device& device, const Footprint& footprint);

// A block that copies the input for one rectangle of the window's positions, for some of the channels, and computes one
// frame's outputs from that copy. The families for depthwise and grouped layers work this way.
struct PatchBlock {
  PatchBlock(const Product& product, i64 tile_rows, i64 tile_columns, i64 block_channels);

  i64 rows, columns, channels;
  i64 patch_height, patch_width;
  Size image_blocks;

  i64 patch_pixels() const { return patch_height * patch_width; }
  Reason refusal(const Product& product, const Device& device, const Footprint& footprint) const;
  // `work` is the cycles for which one block's products keep a multiprocessor busy, and `term` is where they count.
  Prediction predict(const Product& product, const Device& device, const Footprint& footprint, double work,
                     double Prediction::*term) const;
  Kernel kernel(const Product& product, const Device& device, const Footprint& footprint) const;
};

}  // namespace convtune
