#pragma once

#include <vector>

#include "ir/loop_nest.hpp"
#include "space/config.hpp"
#include "space/family.hpp"

namespace convtune::loops {

// A read or a write that a nest makes.
struct Access {
  Expr offset;
  i64 element_bytes = 0;
  double bytes = 0;  // that it moves in all, if each element is fetched once
  Strides strides;   // 0 along an axis that the offset lacks, or has only under a division
};

// What scheduling needs to know of a nest, whatever the configuration.
struct Survey {
  explicit Survey(const LoopNest& of);

  const LoopNest& nest;
  Shape extents;
  std::vector<Access> accesses;   // the heaviest first
  std::vector<Exprs> reductions;  // by pass: each needs only the results of earlier passes
  bool writes_points = false;     // some output has an element for each point of the reduced axes
  double operations = 0;          // roughly, the instructions for one point

  size_t passes() const { return reductions.size() + (writes_points ? 1 : 0); }
  i64 reducer_words() const;  // of all reductions of one row
};

i64 reducer_words(const Expr& reduction);

// How a nest's points are dealt out to threads.
//
// A thread takes a *tile* of neighbouring points at a time, so that its accesses are wide. The tiles of the parallel
// axes are the *rows*, and those of the reduced axes a row's *columns*. In a block, `lanes` threads share each row, and
// `split` blocks share its columns.
struct Schedule {
  Shape tile;              // along each axis; it divides the extent
  size_t crossing = 0;     // a second parallel axis along which some array is contiguous, as in a transpose
  i64 crossing_tiles = 1;  // how many of its tiles neighbouring threads take
  i64 threads = 0, lanes = 1, split = 1;
  bool lanes_adjoin = true;  // neighbouring threads are lanes of one row; otherwise they have neighbouring rows
  bool backwards = false;
  Size rows = 1, columns = 1;
  i64 thread_rows = 1;   // that each thread takes
  i64 step_columns = 1;  // that it takes in each step of its loop
  Size steps = 1;        // with one step, a row stays in registers from pass to pass

  i64 block_rows() const { return threads / lanes; }
  // The bounds of a long product of sizes may not show that it is positive.
  Size row_blocks() const { return max(ceil_div(rows, block_rows() * thread_rows), 1); }
  i64 lane_step() const { return lanes_adjoin ? 1 : block_rows(); }
  i64 step_points() const { return elements_of(tile) * thread_rows * step_columns; }
  // The shared memory in which warps merge one word of a reducer.
  i64 bytes_for_a_word() const;
};

// Why the configuration cannot run or is wasteful, or else its predicted time; and its schedule, unless it cannot run.
Assessment plan_schedule(const Survey& survey, const Device& device, const Config& config, Schedule& schedule);

// Of the launch that merges the reducers of a split row, and writes the outputs.
Schedule finishing_schedule(const Survey& survey, i64 split);

}  // namespace convtune::loops
