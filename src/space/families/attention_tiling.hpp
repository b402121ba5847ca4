#pragma once

#include <string_view>

#include "problem/attention.hpp"
#include "space/family.hpp"

// What the two attention families share.
namespace convtune::attention {

inline constexpr i64 kPanelColumns = 64, kPanelRowBytes = 128;
inline constexpr i64 kStepDepth = 16;  // of one multiply

// How a problem is cut into tiles; templates/attention/tiling.cuh describes them.
struct Tiling {
  // The keys and the columns of V are cut evenly. `value_step` divides `value_tile`.
  Tiling(const AttentionProblem& problem, i64 tile_queries, i64 most_keys, i64 value_step);

  i64 head_panels() const { return ceil_div(head_size, kPanelColumns); }
  i64 value_panels() const { return ceil_div(value_tile, kPanelColumns); }
  i64 query_bytes() const { return head_panels() * query_tile * kPanelRowBytes; }
  i64 panel_bytes() const { return key_tile * kPanelRowBytes; }

  i64 head_size, query_tile, key_tile, value_tile;
  i64 key_tiles, most_key_tiles;  // that the last queries visit, at the typical sizes and at the largest
  double mean_key_tiles;          // that a tile of the output visits
  Size all_output_tiles;
  i64 output_tiles = all_output_tiles.typical();
};

// Cycles of a scheduler for the masks and the softmax of 16 queries by one tile of keys.
double softmax_cycles(const AttentionProblem& problem, const Tiling& tiling);

double dram_cycles(const AttentionProblem& problem, const Device& device);

// The buffer of one of AttentionProblem::tensors, by its name.
Pointer pointer_to(const AttentionProblem& problem, std::string_view name);

// A kernel that knows the problem and its tiling, and has no arguments yet.
Kernel kernel_for(const AttentionProblem& problem, const Tiling& tiling);

// A family's kernel takes Q, K and V in its own way. This class adds the mask and the output.
class AttentionFamily : public DirectFamily {
 public:
  bool takes(const Problem& problem) const final { return problem.as<AttentionProblem>() != nullptr; }
  Assessor assessor(const Problem& problem, const Device& device) const final;
  Recipe build(const Problem& problem, const Device& device, const Config& config) const final;

 private:
  virtual Assessment assess(const AttentionProblem& problem, const Device& device, const Config& config) const = 0;
  virtual Kernel build_kernel(const AttentionProblem& problem, const Device& device, const Config& config) const = 0;
};

}  // namespace convtune::attention
