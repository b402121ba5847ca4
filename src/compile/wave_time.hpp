#pragma once

#include <span>

#include "plan/launch_plan.hpp"
#include "space/device.hpp"

// A kernel's time grows in steps: one tile more than the GPU runs at once costs a whole further wave.
namespace convtune {

// Those of a program's core kernel.
struct Tiles {
  Tiles(const LaunchPlan& plan, const Device& device);

  Dim count;
  i64 at_once;  // the blocks of a persistent grid, or else one for each multiprocessor
  bool is_persistent;
};

struct TimeAtSizes {
  std::vector<NamedSize> sizes;
  double us = 0;
};

// Picoseconds at any size: a constant, a time for each wave and a time for each tile, fitted to the samples.
Dim fit_wave_time(const Tiles& tiles, std::span<const TimeAtSizes> samples);

}  // namespace convtune
