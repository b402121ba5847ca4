#include "families/specimen.hpp"

#include <fmt/core.h>

#include "space/lowering.hpp"

namespace convtune {
namespace {

const Kernel& core_of(const Recipe& recipe) {
  return recipe.kernels[recipe.kernels.front().launch.suffix.empty() ? 0 : 1];
}

// -1 if the kernel has no such constant.
i64 constant(const Kernel& kernel, std::string_view name) {
  for (const Constant& candidate : kernel.constants) {
    if (candidate.name == name) return candidate.value;
  }
  return -1;
}

}  // namespace

std::string Specimen::label() const {
  return fmt::format("{} --family {} --config {} ({}, {} multiprocessors)", to_flags(problem), candidate.family,
                     to_string(candidate.config), device.arch_name(), device.multiprocessors);
}

std::set<std::string> Specimen::traits() const {
  std::set<std::string> found;
  const auto note = [&](const std::string& trait, bool present = true) {
    if (present) found.insert(candidate.family + " " + trait);
  };
  const Config& config = candidate.config;
  for (const char* name : {"feed", "m_side", "schedule", "multicast", "stage_channels", "use_async"}) {
    if (const Value* value = config.find(name)) note(fmt::format("{}={}", name, to_string(*value)));
  }
  for (const char* name : {"fold_patches", "pad_channels", "dependent_launch"})
    note(name, config.number_or(name, 0) > 0);
  note(device.arch_name());
  note("groups", problem.groups > 1);
  note(fmt::format("bias={} relu={}", problem.epilogue.bias, problem.epilogue.activation == Activation::relu));

  // A parameter counts only where it has an effect, which the kernel's constants and its grid show.
  const Recipe recipe = lower(problem, device, candidate);
  const Kernel& core = core_of(recipe);
  const Size& grid = core.launch.grid[0];
  const bool several_tiles = candidate.family == "stem" ? grid.at(problem.batch) < grid.per_batch * problem.batch
                                                        : constant(core, "one_tile_each") == 0;
  const i64 block_tiles = config.number_or("block_tiles", 0);
  const i64 raster = constant(core, "raster");
  note("persistent", several_tiles && block_tiles == 0);
  note("block_tiles", several_tiles && block_tiles > 0);
  note("ping-pong over several tiles", several_tiles && constant(core, "pingpong") == 1);
  note("raster", raster > 0 && raster < grid.multiplier / core.launch.cluster);
  note("split_k", constant(core, "split_k") > 1);
  note("resident weights", constant(core, "resident_weights") == 1);
  note("streamed weights", constant(core, "resident_weights") == 0);
  note("strips", constant(core, "strips") == 1);
  note("wide tiles", constant(core, "strips") == 0);
  note("wide index", core.wide_index);
  return found;
}

}  // namespace convtune
