#include "space/repack_plan.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "space/cost.hpp"

namespace convtune {
namespace {

using Side = RepackPlan::Side;
using Numbers = std::vector<i64>;

// A small copy is bound by latency, so its blocks do less until there are this many.
constexpr i64 kEnoughBlocks = 256;
constexpr i64 kLargestTile = 6144;  // elements
constexpr i64 kSmallestTile = kLargestTile / 4;

// Everything that is linear in the indices: both sides' offsets and their bounds.
template <class Visit>
void for_each_sum(RepackPlan& plan, Visit visit) {
  for (Side* side : {&plan.from, &plan.to}) {
    visit(side->strides, side->offset);
    for (Repack::Bound& bound : side->bounds) visit(bound.steps, bound.offset);
  }
}

bool always_holds(const Repack::Bound& bound, const Numbers& sizes) {
  i64 least = bound.offset;
  i64 most = bound.offset;
  for (std::size_t i = 0; i < sizes.size(); ++i) (bound.steps[i] < 0 ? least : most) += bound.steps[i] * (sizes[i] - 1);
  return least >= 0 && most < bound.limit;
}

// Wide loads need a source that runs forwards. Only the destination's innermost axis minds its direction.
void read_forwards(RepackPlan& plan) {
  for (std::size_t axis = 0; axis < plan.sizes.size(); ++axis) {
    if (plan.from.strides[axis] >= 0 || plan.to.strides[axis] == 1) continue;
    for_each_sum(plan, [&](Numbers& steps, i64& offset) {
      offset += steps[axis] * (plan.sizes[axis] - 1);
      steps[axis] = -steps[axis];
    });
  }
}

// Innermost first, and broadcasts last.
std::vector<std::size_t> memory_order(const Numbers& strides) {
  const auto distance = [&](std::size_t axis) {
    return strides[axis] == 0 ? std::numeric_limits<i64>::max() : std::abs(strides[axis]);
  };
  std::vector<std::size_t> order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return distance(a) < distance(b); });
  return order;
}

void merge_and_sort_axes(RepackPlan& plan, const Repack& copy) {
  std::vector<std::size_t> kept;
  Numbers sizes;
  for (const std::size_t axis : memory_order(plan.to.strides)) {
    if (plan.sizes[axis] == 1) continue;
    plan.batched = copy.axes[axis].batched;
    bool continues = !kept.empty() && !plan.batched;
    for_each_sum(plan, [&](const Numbers& steps, i64 /*offset*/) {
      continues = continues && steps[axis] == steps[kept.back()] * sizes.back();
    });
    if (continues) {
      sizes.back() *= plan.sizes[axis];
    } else {
      kept.push_back(axis);
      sizes.push_back(plan.sizes[axis]);
    }
  }
  // A single element keeps one axis.
  plan.sizes = kept.empty() ? Numbers{1} : sizes;
  for_each_sum(plan, [&](Numbers& steps, i64 /*offset*/) {
    Numbers sorted(plan.sizes.size());
    for (std::size_t i = 0; i < kept.size(); ++i) sorted[i] = steps[kept[i]];
    steps = sorted;
  });
}

// Whether accesses of `vector` elements that span the side's first `axes` are aligned, and cross no edge or bound.
bool can_access(const RepackPlan& plan, const Side& side, i64 vector, std::size_t axes) {
  i64 run = 1;
  i64 tile_run = 1;
  for (std::size_t i = 0; i < axes; ++i) {
    const std::size_t axis = side.order[i];
    if (side.strides[axis] != run || tile_run != run) return false;
    run *= plan.sizes[axis];
    tile_run *= plan.tile[axis];
  }
  const auto outer = side.order.begin() + static_cast<std::ptrdiff_t>(axes);
  const auto is_aligned = [&](const Numbers& steps, i64 offset) {
    return offset % vector == 0 &&
           std::all_of(outer, side.order.end(), [&](std::size_t axis) { return steps[axis] % vector == 0; });
  };
  const auto splits_none = [&](const Repack::Bound& bound) {
    if (std::all_of(side.order.begin(), outer, [&](std::size_t axis) { return bound.steps[axis] == 0; })) return true;
    return axes == 1 && bound.steps[side.order[0]] == 1 && bound.limit % vector == 0 &&
           is_aligned(bound.steps, bound.offset);
  };
  return run % vector == 0 && tile_run % vector == 0 && is_aligned(side.strides, side.offset) &&
         std::all_of(side.bounds.begin(), side.bounds.end(), splits_none);
}

void widen_accesses(const RepackPlan& plan, Side& side, i64 most) {
  for (side.vector = most; side.vector > 1; side.vector /= 2) {
    for (std::size_t axes = 1; axes <= plan.sizes.size() - (plan.batched ? 1 : 0); ++axes) {
      if (!can_access(plan, side, side.vector, axes)) continue;
      side.vector_axes = static_cast<i64>(axes);
      return;
    }
  }
}

// Doubles the tile along whichever side has the shorter runs in memory.
void grow_tile(RepackPlan& plan, i64 most_elements) {
  const auto run_and_last_axis = [&](const Side& side) {
    i64 run = 1;
    for (const std::size_t axis : side.order) {
      run *= plan.tile[axis];
      if (plan.tile[axis] < plan.sizes[axis]) return std::pair(run, axis);
    }
    return std::pair(run, side.order.back());
  };
  plan.tile.assign(plan.sizes.size(), 1);
  while (plan.tile != plan.sizes) {
    const std::size_t axis = std::min(run_and_last_axis(plan.to), run_and_last_axis(plan.from)).second;
    // A whole axis leaves no ragged tile, and lets accesses run on into the next.
    const i64 grown = plan.sizes[axis] <= 3 * plan.tile[axis] ? plan.sizes[axis] : 2 * plan.tile[axis];
    if (elements_of(shape_from(plan.tile)) / plan.tile[axis] * grown > most_elements) return;
    plan.tile[axis] = grown;
  }
}

void plan_tiles(RepackPlan& plan) {
  grow_tile(plan, std::clamp(plan.elements() / kEnoughBlocks, kSmallestTile, kLargestTile));
  plan.block_elements = elements_of(shape_from(plan.tile));
  plan.blocks = 1;
  for (std::size_t axis = 0; axis < plan.sizes.size(); ++axis)
    plan.blocks *= ceil_div(plan.sizes[axis], plan.tile[axis]);
  for (Side* side : {&plan.from, &plan.to}) widen_accesses(plan, *side, 16 / plan.element_bytes);

  // The tile lies in the source's order. Threads that store side by side read it one period apart, and so meet in few
  // banks unless that is an odd number of loads.
  plan.skew_period = plan.to.vector * plan.element_bytes;
  for (auto axis = plan.from.order.begin(); *axis != 0; ++axis) plan.skew_period *= plan.tile[*axis];
  const i64 load_bytes = std::max<i64>(4, plan.from.vector * plan.element_bytes);
  plan.skew = plan.skew_period % (2 * load_bytes) == 0 ? load_bytes : 0;
}

void plan_gather(RepackPlan& plan) {
  plan.tile = plan.sizes;
  plan.from.order = plan.to.order;
  widen_accesses(plan, plan.to, 16 / plan.element_bytes);
  widen_accesses(plan, plan.from, plan.to.vector);
  const i64 round = RepackPlan::kThreads * plan.to.vector;
  const i64 most_rounds = std::clamp<i64>(16 / plan.to.vector, 2, 8);
  plan.block_elements = round * std::clamp<i64>(plan.elements() / kEnoughBlocks / round, 1, most_rounds);
  plan.blocks = ceil_div(plan.elements(), plan.block_elements);
}

}  // namespace

RepackPlan::RepackPlan(const Repack& copy)
    : element_bytes(copy.element_bytes),
      from{.offset = copy.from_offset, .bounds = copy.reads},
      to{.bounds = copy.writes} {
  for (const Repack::Axis& axis : copy.axes) {
    sizes.push_back(axis.size);
    from.strides.push_back(axis.from_stride);
    to.strides.push_back(axis.to_stride);
  }
  // What is not written may lie outside the source too.
  from.bounds.insert(from.bounds.end(), copy.writes.begin(), copy.writes.end());
  for (Side* side : {&from, &to}) {
    std::erase_if(side->bounds, [&](const Repack::Bound& bound) { return always_holds(bound, sizes); });
  }
  read_forwards(*this);
  merge_and_sort_axes(*this, copy);
  for (Side* side : {&from, &to}) side->order = memory_order(side->strides);
  tiled = from.order.front() != 0 && from.strides.front() != 0;
  if (tiled) {
    plan_tiles(*this);
  } else {
    plan_gather(*this);
  }
}

i64 RepackPlan::elements() const { return elements_of(shape_from(sizes)); }

i64 RepackPlan::shared_bytes() const {
  const i64 bytes = block_elements * element_bytes;
  return tiled ? round_up(bytes + bytes / skew_period * skew, 16) : 0;
}

i64 RepackPlan::spare_blocks() const {
  if (!tiled) return 1;
  return tile.back() == 1 ? 0 : blocks / ceil_div(sizes.back(), tile.back());
}

bool RepackPlan::needs_wide_index() const {
  // Blocks reach past the edges before their accesses are masked.
  double most = real(blocks) * real(block_elements);
  const auto include = [&](const Numbers& steps, i64 offset) {
    double reach = real(std::abs(offset));
    for (std::size_t i = 0; i < sizes.size(); ++i)
      reach += real(std::abs(steps[i]) * (round_up(sizes[i], tile[i]) - 1));
    most = std::max(most, reach);
  };
  for (const Side* side : {&from, &to}) {
    include(side->strides, side->offset);
    for (const Repack::Bound& bound : side->bounds) include(bound.steps, bound.offset);
  }
  return most >= 0x1p31;
}

}  // namespace convtune
