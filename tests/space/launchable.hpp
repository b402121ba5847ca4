#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "space/family.hpp"
#include "space/samples.hpp"

namespace convtune {

// The limits that cuda.h gives for encoding a tensor map.
inline bool driver_encodes(const TensorMap& map, i64 batch) {
  const auto all_between = [](const std::vector<i64>& values, i64 least, i64 most) {
    return std::all_of(values.begin(), values.end(), [&](i64 value) { return value >= least && value <= most; });
  };
  for (const Dim& dim : map.dims) {
    if (dim.at(batch) < 1 || dim.at(batch) > i64{1} << 32) return false;
  }
  for (const Dim& size : map.byte_strides) {
    const i64 stride = size.as_number().value();
    if (stride % 16 != 0 || stride >= i64{1} << 40) return false;
  }
  const i64 rank = std::ssize(map.dims);
  if (rank > 5 || std::ssize(map.byte_strides) != rank - 1 || std::ssize(map.element_strides) != rank) return false;
  const i64 row_bytes = map.element_bytes * (map.im2col ? map.im2col->channels : map.box.front());
  const auto corner_fits = [&](const std::vector<i64>& corner) {
    const i64 half_range = i64{1} << (16 / (rank - 2) - 1);  // the spatial axes share 16 bits
    return std::ssize(corner) == rank - 2 && all_between(corner, -half_range, half_range - 1);
  };
  const bool extent_fits = map.im2col
                               ? corner_fits(map.im2col->lower_corner) && corner_fits(map.im2col->upper_corner) &&
                                     map.im2col->channels <= 256 && map.im2col->pixels <= 1024
                               : std::ssize(map.box) == rank && all_between(map.box, 1, 256);
  return extent_fits && all_between(map.element_strides, 1, 8) && map.base.offset.at(batch) % 16 == 0 &&
         row_bytes % 16 == 0 && (map.swizzle_bytes == 0 || row_bytes <= map.swizzle_bytes);
}

// What the device would refuse in the launch, or nothing.
inline std::string misfit(const Launch& launch, i64 batch, const Device& device) {
  const i64 threads = launch.block[0] * launch.block[1] * launch.block[2];
  if (threads < 32 || threads > 1024) return "threads";
  const i64 shared_limit = launch.dynamic_shared ? device.shared_per_block : device.static_shared_limit();
  if (launch.shared_bytes < 0 || launch.shared_bytes > shared_limit) return "shared memory";
  if (launch.dynamic_shared && launch.shared_bytes <= device.static_shared_limit()) return "needlessly dynamic";
  for (int axis = 0; axis < 3; ++axis) {
    const i64 blocks = launch.grid[axis].at(batch);
    if (blocks < 1 || blocks > (axis == 0 ? kMostBlocks : 65535)) return "grid";
  }
  if (launch.cluster > (device.arch >= 90 ? 8 : 1) || launch.grid[0].at(batch) % launch.cluster != 0) return "cluster";
  if (launch.dependent && !device.has_dependent_launch()) return "dependent launch";
  for (const Argument& argument : launch.arguments) {
    const auto* map = std::get_if<TensorMap>(&argument.value);
    if (map != nullptr && (device.arch < 90 || !driver_encodes(*map, batch))) return argument.name;
  }
  return "";
}

// The same for all of a candidate's launches, or else what it says of itself that is untrue.
inline std::string misfit(const Problem& problem, const Device& device, const Candidate& candidate) {
  const Recipe recipe = lower(problem, device, candidate);
  LaunchPlan plan{recipe.batch, {}, recipe.workspace_bytes};
  for (const Kernel& kernel : recipe.kernels) {
    if (std::string refused = misfit(kernel.launch, recipe.batch, device); !refused.empty()) return refused;
    const i64 threads = kernel.launch.block[0] * kernel.launch.block[1] * kernel.launch.block[2];
    if (kernel.resident_blocks < 1 || kernel.resident_blocks * threads > device.threads_per_multiprocessor) {
      return "resident blocks";
    }
    plan.launches.push_back(kernel.launch);
  }
  if (candidate.plain != plan.is_plain()) return "plainness";
  if (candidate.shared_bytes != core_of(recipe).launch.shared_bytes) return "stated shared memory";
  return std::isfinite(candidate.predicted_us) && candidate.predicted_us > 0 ? "" : "prediction";
}

}  // namespace convtune
