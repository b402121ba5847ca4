#pragma once

#include "space/families/hopper_tile.hpp"

// The tensor maps of the families that use wgmma.
namespace convtune::hopper {

void add_map(Kernel& kernel, const std::string& name, const TensorMap& map);

// Operands that lie in memory as matrices; templates/hopper/tma_matrix.cuh describes their boxes.
TensorMap pixel_map(const Tile& tile, const Product& product, i64 box_parts);
TensorMap weight_map(const Tile& tile, const Plan& plan, const Product& product);

// Of the windowed tensor: runs of one tap, or rectangles of one frame.
bool im2col_can_address(const Product& product);
TensorMap im2col_map(const Product& product, i64 channels, i64 positions);
TensorMap patch_map(const Product& product, i64 channels, i64 columns, i64 rows);

// Of the output: runs of pixels, or rectangles of one frame.
TensorMap run_map(const Product& product, i64 panel_filters, i64 pixels);
TensorMap rectangle_map(const Product& product, i64 panel_filters, i64 columns, i64 rows);

}  // namespace convtune::hopper
