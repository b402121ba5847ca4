#include "families/specimen.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "problem/names.hpp"
#include "space/lowering.hpp"
#include "space/samples.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// The blocks for each tile of pixels, from a grid of min(pixel tiles * blocks, limit).
i64 tiles_across(Dim grid) {
  if (grid.kind() == Dim::Kind::min) grid = Dim(grid.left());
  return grid.kind() == Dim::Kind::product ? grid.right().at(1) : 1;
}

void note(Traits& traits, const char* trait, bool present) {
  if (present) traits.insert(trait);
}

// Null if the kernel has no such constant.
const Constant* find_constant(const Kernel& kernel, std::string_view name) {
  for (const Constant& constant : kernel.constants) {
    if (constant.name == name) return &constant;
  }
  return nullptr;
}

bool has_empty_phase(const Sweep& axis) {
  return axis.filter < axis.phases() || std::gcd(axis.phases(), axis.dilation) > 1;
}

void note_config(Traits& traits, const Config& config) {
  for (const char* name : {"feed", "m_side", "schedule", "multicast", "stage_channels", "use_async"}) {
    if (const Value* value = config.find(name)) traits.insert(fmt::format("{}={}", name, to_string(*value)));
  }
  for (const char* name :
       {"fold_patches", "repack", "pad_channels", "merge_phases", "dependent_launch", "dynamic_batch", "tma_store"}) {
    note(traits, name, config.number_or(name, 0) > 0);
  }
}

void note_product(Traits& traits, const Product& product) {
  const Epilogue& epilogue = product.epilogue;
  traits.insert({std::string(to_string(product.dtype)), fmt::format("{} output", to_string(product.out_dtype)),
                 fmt::format("{}-byte output", product.output.element_bytes),
                 fmt::format("bias={} relu={}", epilogue.bias, epilogue.activation == Activation::relu),
                 product.is_pointwise() ? "pointwise" : "windows"});
  note(traits, "scale", epilogue.scale);
  note(traits, "residual", epilogue.residual);
  note(traits, product.is_stacked() ? "stack" : "groups", product.groups() > 1);
  note(traits, "formula", epilogue.formula.has_value());
  note(traits, "input pitch", product.pitch.a != 0);
  note(traits, "output pitch", product.pitch.out != 0);
  note(traits, product.pitch.residual == product.pitch.out ? "equal pitches" : "unequal pitches",
       epilogue.residual && product.pitch.residual + product.pitch.out != 0);
  note(traits, "3D", product.is_volume());
  note(traits, "native NCHW", product.has_cells_last());
  note(traits, "transposed pixels", product.input_transposed());
  note(traits, "transposed weights", product.weights_transposed());
  note(traits, "phases", product.phases() > 1);
  note(traits, "empty phases", std::any_of(product.axes.begin(), product.axes.end(), has_empty_phase));
}

// A parameter counts only where it has an effect, which the kernel's constants and its grid show.
void note_kernel(Traits& traits, const Kernel& kernel, const Candidate& candidate, i64 batch) {
  const auto constant = [&](std::string_view name) {
    const Constant* found = find_constant(kernel, name);
    if (found == nullptr) return i64{-1};
    return parse_integer(found->spelling).value_or(found->spelling == "true" ? 1 : 0);
  };
  const Dim& grid = kernel.launch.grid[0];
  const bool several_tiles =
      candidate.family == "stem" ? grid.at(batch) < grid.left().at(batch) : constant("one_tile_each") == 0;
  const i64 block_tiles = candidate.config.number_or("block_tiles", 0);
  note(traits, block_tiles == 0 ? "persistent" : "block_tiles", several_tiles);
  note(traits, "ping-pong over several tiles", several_tiles && constant("pingpong") == 1);
  note(traits, "raster", constant("raster") > 0 && constant("raster") < tiles_across(grid) / kernel.launch.cluster);
  note(traits, "split_k", constant("split_k") > 1);
  note(traits, constant("shares") > 1 ? "shares" : "one share", constant("shares") > 0);
  note(traits, "lookahead", constant("lookahead") > 0);
  note(traits, "half sums", constant("half_sums") == 1);
  note(traits, "resident weights", constant("resident_weights") == 1);
  note(traits, "streamed weights", constant("resident_weights") == 0);
  note(traits, "strips", constant("strips") == 1);
  note(traits, "wide tiles", constant("strips") == 0);
  note(traits, "wide index", find_constant(kernel, "Index")->spelling != "int");

  const bool has_panels = constant("panel_buffers") > 0 && constant("split_k") * constant("shares") == 1;
  if (has_panels && constant("has_residual") == 1) {
    const i64 filters = constant("pixels_on_m") == 1 ? constant("n") : 64 * constant("m_tiles");
    const bool early = constant("panel_buffers") * constant("panel_filters") >= filters &&
                       constant("output_over_rings") == 0;  // as in templates/hopper/panel.cuh
    traits.insert(early ? "early residual" : "late residual");
  }
}

}  // namespace

std::string Specimen::label() const {
  return fmt::format("{} --family {} --config {} ({}, {} multiprocessors)", to_flags(problem), candidate.family,
                     to_string(candidate.config), device.arch_name(), device.multiprocessors);
}

Traits Specimen::traits() const {
  Traits traits = {candidate.family, device.arch_name(), std::string(to_string(problem.product().operation))};
  const Steps steps = Lowering::of(candidate.config).steps(problem.product());
  const Recipe recipe = lower(problem, device, candidate);
  note_config(traits, candidate.config);
  note_product(traits, steps.core);
  note(traits, "copied output", !steps.after.empty());
  note_kernel(traits, core_of(recipe), candidate, recipe.batch);
  return traits;
}

}  // namespace convtune
