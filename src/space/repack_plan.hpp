#pragma once

#include <cstddef>
#include <vector>

#include "space/repack.hpp"

namespace convtune {

// How a kernel does one Repack. Axes are merged where they can be, and sorted so that the destination's innermost is
// first. Where the source runs along another axis, each block turns one tile in shared memory. Otherwise each thread
// gathers whole vectors of the destination.
struct RepackPlan {
  static constexpr i64 kThreads = 256;

  // The source or the destination.
  struct Side {
    i64 offset = 0;
    std::vector<i64> strides{};
    std::vector<Repack::Bound> bounds{};
    std::vector<std::size_t> order{};  // in which threads walk the axes, innermost first
    i64 vector = 1;                    // the elements in one access
    i64 vector_axes = 1;               // how many of the first axes in `order` it may span
  };

  explicit RepackPlan(const Repack& copy);

  i64 elements() const;
  i64 shared_bytes() const;
  // How many more blocks than its share of `blocks` a smaller batch may need.
  i64 spare_blocks() const;
  bool needs_wide_index() const;

  i64 element_bytes;
  std::vector<i64> sizes;
  Side from, to;
  bool batched = false;  // the last axis is the batch of a dynamic kernel
  bool tiled = false;
  std::vector<i64> tile;  // equal to `sizes` unless tiled
  i64 block_elements = 0;
  i64 blocks = 0;
  // In shared memory, `skew` unused bytes follow every `skew_period`.
  i64 skew = 0, skew_period = 1;
};

}  // namespace convtune
