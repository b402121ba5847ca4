#include "space/loops/schedule.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "ir/linear.hpp"
#include "ir/walk.hpp"
#include "space/cost.hpp"
#include "space/scalar_code.hpp"

namespace convtune::loops {
namespace {

constexpr i64 kWarp = 32;
constexpr i64 kMostTilePoints = 64;
// A run of up to so many bytes goes to one thread whole, so that threads can lie along the next axis.
constexpr i64 kShortRunBytes = 32;
// The points that a thread may hold for several passes, and those for which one pass may be unrolled.
constexpr i64 kMostHeldPoints = 64;
constexpr i64 kMostUnrolledPoints = 200;
constexpr double kMostUnrolledOperations = 6000;  // more would take too long to compile
// An access of less than this part of the heaviest one's bytes does not shape the tile.
constexpr double kMinorShare = 0.2;

constexpr double kLoadCycles = 900;       // from a load to its use, with DRAM busy
constexpr double kShuffleCycles = 40;     // of one step of merging lanes
constexpr double kBarrierCycles = 150;    // of merging warps
constexpr double kBlockStartCycles = 40;  // that a multiprocessor spends on starting a block
constexpr double kInstructionsPerCycle = 100;
constexpr double kThreadStartOperations = 25;

double cost_of(const Expr& node) {
  if (!node.is_real()) return node.op() == Op::floor_div || node.op() == Op::modulo ? 1 : 0.2;
  if (node.op() == Op::real) return 0;
  const bool is_special = (is_real_function(node.op()) && node.op() != Op::abs) || node.op() == Op::pow;
  return is_special ? 8 : node.op() == Op::variance ? 4 : 1;
}

Access access_at(const Expr& offset, DataType dtype, Size elements, const Shape& extents) {
  Access access{offset, size_of(dtype), 1, Strides(extents.size())};
  for (size_t i = 0; i < extents.size(); ++i) access.bytes *= (offset.axes() >> i & 1) != 0 ? real(extents[i]) : 1;
  access.bytes = std::min(access.bytes, real(elements)) * real(access.element_bytes);
  for (const auto& [term, factor] : Linear(offset).terms) {
    if (term.op() == Op::axis) access.strides[term.number()] = factor;
  }
  return access;
}

// The axis along which the access moves by this stride. Of several, as in a pool, the longest.
std::optional<size_t> axis_with_stride(const Access& access, const Shape& extents, Size stride) {
  std::optional<size_t> found;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (access.strides[i] == stride && (!found || extents[i].most() > extents[*found].most())) found = i;
  }
  return found;
}

// Grows the tile until the access has runs of `vector_bytes`, as far as the extents allow.
Shape widened_tile(Shape tile, const Access& access, const Survey& survey, i64 vector_bytes) {
  const i64 vector = std::max<i64>(1, vector_bytes / access.element_bytes);
  for (i64 run = 1; const std::optional<size_t> axis = axis_with_stride(access, survey.extents, run);) {
    const Size extent = survey.extents[*axis];
    const i64 missing = vector / std::gcd(vector, run);
    const bool is_short = !extent.varies() && run * extent * access.element_bytes <= kShortRunBytes * vector_bytes / 16;
    const bool continues = axis_with_stride(access, survey.extents, run * extent).has_value();
    const bool whole = is_short && continues && (extent % missing != 0 || *axis >= survey.nest.parallel.size());
    tile[*axis] = std::lcm(i64{tile[*axis]}, whole ? i64{extent} : std::gcd(extent.known_divisor(), missing));
    if (!whole) break;
    run *= extent;
  }
  return tile;
}

// Where windows overlap along the contiguous axis, as in a pool of an NCHW tensor, their elements make runs only
// together. A thread then takes the window's whole width.
Shape with_whole_window(Shape tile, const Access& access, const Survey& survey) {
  const size_t parallel = survey.nest.parallel.size();
  for (size_t window = parallel; window < tile.size(); ++window) {
    const Size width = survey.extents[window];
    for (size_t i = 0; i < parallel && access.strides[window] == 1; ++i) {
      if (!width.varies() && !access.strides[i].varies() && tile[i] > 1 && access.strides[i] >= 1 &&
          access.strides[i] <= width)
        tile[window] = width;
    }
  }
  return tile;
}

// The axis of the access's smallest stride, among those that have several tiles.
std::optional<size_t> leading_axis(const Access& access, const Shape& extents, const Shape& tile) {
  std::optional<size_t> found;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (access.strides[i] == 0 || extents[i] == tile[i]) continue;
    if (!found || std::abs(access.strides[i].most()) < std::abs(access.strides[*found].most())) found = i;
  }
  return found;
}

void choose_tile(const Survey& survey, i64 vector_bytes, Schedule& schedule) {
  const Shape& extents = survey.extents;
  const size_t parallel = survey.nest.parallel.size();
  Shape& tile = schedule.tile = Shape(extents.size(), 1);
  std::vector<Access> major = survey.accesses;
  std::erase_if(major, [&](const Access& access) { return access.bytes < kMinorShare * survey.accesses[0].bytes; });
  for (const Access& access : major) {
    const Shape wider = widened_tile(tile, access, survey, vector_bytes);
    if (elements_of(wider) <= kMostTilePoints) tile = wider;
  }
  if (const Shape wider = with_whole_window(tile, major[0], survey); elements_of(wider) <= kMostTilePoints)
    tile = wider;
  for (size_t i = 0; i < extents.size(); ++i) (i < parallel ? schedule.rows : schedule.columns) *= extents[i] / tile[i];
  schedule.lanes_adjoin = leading_axis(major[0], extents, tile).value_or(parallel) >= parallel;

  size_t innermost = 0;
  for (size_t i = 0; i < parallel; ++i) innermost = extents[i] != tile[i] ? i : innermost;
  for (const Access& access : major) {
    const size_t axis = leading_axis(access, extents, tile).value_or(innermost);
    if (axis >= innermost || std::abs(access.strides[axis].most()) != 1) continue;
    schedule.crossing = axis;
    schedule.crossing_tiles = std::gcd((extents[axis] / tile[axis]).known_divisor(), 4);
  }
}

i64 tile_rows(const Survey& survey, const Schedule& schedule) {
  return elements_of(Shape(schedule.tile.begin(), schedule.tile.begin() + std::ssize(survey.nest.parallel)));
}

// How much longer DRAM takes when the threads of a warp touch only short runs of the heaviest array.
double scatter_factor(const Survey& survey, const Schedule& schedule) {
  const Access& access = survey.accesses[0];
  const std::optional<size_t> axis = leading_axis(access, survey.extents, schedule.tile);
  if (!axis) return 1;
  const i64 neighbours = schedule.lanes_adjoin ? schedule.lanes : schedule.block_rows();
  const i64 tiles = survey.extents[*axis].typical() / schedule.tile[*axis];
  const double run = real(std::abs(access.strides[*axis].typical()) * schedule.tile[*axis] * access.element_bytes *
                          std::min({neighbours, kWarp, tiles}));
  const bool is_one_piece = neighbours >= tiles;
  return is_one_piece ? 1 : 1 + 12 / run;
}

Prediction predict(const Survey& survey, const Device& device, const Schedule& schedule, i64 shared_bytes) {
  const i64 reducers = tile_rows(survey, schedule) * schedule.thread_rows * survey.reducer_words();
  const i64 held = survey.passes() > 1 && schedule.steps == 1 ? schedule.step_points() : schedule.step_points() / 2;
  const i64 registers = std::min(24 + held + reducers, register_limit(schedule.threads, 1));
  const i64 blocks = schedule.row_blocks().typical() * schedule.split;
  const double blocks_each = real(ceil_div(blocks, device.multiprocessors));
  Prediction prediction;
  prediction.resident_blocks = std::max<i64>(1, resident_blocks(device, {schedule.threads, registers, shared_bytes}));
  prediction.waves = ceil_div(blocks, device.multiprocessors * prediction.resident_blocks);

  const double sweeps = schedule.steps != 1 ? real(survey.passes()) : 1;
  const double traffic = survey.nest.least_traffic_bytes() * (1 + (sweeps - 1) / 4);
  prediction.dram = traffic * scatter_factor(survey, schedule) * device.clock_ghz / device.dram_gbps;
  prediction.l2 = traffic * blocks_each / real(blocks) / kL2BytesPerCycle;

  const i64 span = schedule.lanes > 1 ? schedule.lanes * schedule.lane_step() : 1;
  const double shuffles = std::log2(real(std::max<i64>(1, std::min(span, kWarp) / schedule.lane_step())));
  const double warps = span > kWarp ? real(span / std::max(kWarp, schedule.lane_step())) : 0;
  const double merging = real(reducers) * (3 * shuffles + 3 * warps);
  const double working = real(schedule.steps * schedule.step_points()) * survey.operations;
  const double accessing =
      4 * real(schedule.steps * schedule.thread_rows * schedule.step_columns * std::ssize(survey.accesses));
  prediction.arithmetic = blocks_each * (kBlockStartCycles + (kThreadStartOperations + merging + working + accessing) *
                                                                 real(schedule.threads) / kInstructionsPerCycle);
  const double merge_wait = shuffles * kShuffleCycles + (warps > 0 ? kBarrierCycles : 0);
  const double chain = real(schedule.steps) * sweeps * kLoadCycles + real(survey.reductions.size()) * merge_wait +
                       2 * (working + merging);
  prediction.waiting = chain * std::max(1.0, blocks_each / real(prediction.resident_blocks));
  prediction.us =
      kernel_us(device, overlapped({prediction.dram, prediction.l2, prediction.arithmetic, prediction.waiting}));
  if (schedule.split > 1) {
    const i64 words = schedule.split * elements_of(survey.nest.parallel).typical() * survey.reducer_words();
    prediction.add_launches(streaming_us(device, 16 * real(words)));
  }
  return prediction;
}

Reason waste_of(const Survey& survey, const Schedule& schedule, i64 vector_bytes, i64 unroll) {
  if (vector_bytes < 16) {
    Schedule wider;
    choose_tile(survey, 2 * vector_bytes, wider);
    if (wider.tile == schedule.tile) return "a wider vector gives the same tile";
  }
  if (schedule.lanes >= 2 * schedule.columns.typical()) return "has more lanes than a row has columns";
  if (schedule.block_rows() >= 2 * schedule.rows.typical() && schedule.threads > 128) return kTileTooLarge;
  if (schedule.thread_rows > 1 && schedule.block_rows() * schedule.thread_rows >= 2 * schedule.rows.typical())
    return kTileTooLarge;
  if (unroll > 1 && schedule.step_points() > kMostHeldPoints) return kTooManyRegisters;
  return "";
}

}  // namespace

i64 reducer_words(const Expr& reduction) {
  if (reduction.op() == Op::argmax) return 4;
  if (reduction.is_real()) return reduction.op() == Op::variance ? 3 : 1;
  return reduction.op() != Op::sum && ScalarCode::type_of(reduction.arg(0)) == "int" ? 1 : 2;
}

Survey::Survey(const LoopNest& of) : nest(of), extents(of.extents()) {
  std::unordered_map<Expr, size_t> passes_before;
  for (const Expr& node : nodes_of(nest.roots())) {
    size_t passes = 0;
    for (const Expr& arg : node.args()) passes = std::max(passes, passes_before.at(arg));
    if (is_reduction(node.op())) {
      reductions.resize(std::max(reductions.size(), ++passes));
      reductions[passes - 1].push_back(node);
    }
    passes_before.emplace(node, passes);
    operations += cost_of(node);
    if (node.op() != Op::read) continue;
    const LoopNest::Input& input = nest.inputs.at(node.number());
    accesses.push_back(access_at(node.arg(0), input.dtype, input.elements, extents));
  }
  for (const LoopNest::Output& output : nest.outputs) {
    accesses.push_back(access_at(output.offset, output.dtype, output.elements, extents));
    writes_points |= nest.is_per_point(output);
  }
  std::ranges::stable_sort(accesses, std::greater<>(), &Access::bytes);
}

i64 Survey::reducer_words() const {
  i64 words = 0;
  for (const Exprs& pass : reductions) {
    for (const Expr& reduction : pass) words += loops::reducer_words(reduction);
  }
  return words;
}

i64 Schedule::bytes_for_a_word() const {
  return lanes > 1 && lanes * lane_step() > kWarp ? 4 * threads / kWarp * std::min(lane_step(), kWarp) : 0;
}

Assessment plan_schedule(const Survey& survey, const Device& device, const Config& config, Schedule& schedule) {
  schedule = {.tile = {}, .threads = config.number("threads"), .lanes = config.number_or("lanes", 1)};
  schedule.backwards = config.number_or(kBackwardsParameter, 0) != 0;
  const i64 vector_bytes = config.number("vector_bytes");
  const i64 unroll = config.number("unroll");
  const i64 split_waves = config.number_or("split_waves", 0);
  const auto is_power_within = [](i64 value, i64 least, i64 most) {
    return value >= least && value <= most && std::has_single_bit(static_cast<std::uint64_t>(value));
  };
  if (!is_power_within(schedule.threads, kWarp, 1024) || !is_power_within(schedule.lanes, 1, schedule.threads) ||
      !is_power_within(vector_bytes, 1, 16) || !is_power_within(unroll, 1, 16) || split_waves < 0 || split_waves > 64) {
    return {.refusal = kOutOfRange};
  }
  choose_tile(survey, vector_bytes, schedule);

  if (split_waves > 0) {
    if (survey.reductions.size() != 1 || survey.writes_points)
      return {.refusal = "cannot split a row that has several passes"};
    schedule.split = std::min(split_waves * device.multiprocessors / schedule.row_blocks().typical(),
                              schedule.columns.typical() / (schedule.lanes * unroll));
    if (schedule.split < 2) return {.refusal = kGpuAlreadyFull};
  }
  const i64 thread_columns = ceil_div(schedule.columns.most(), schedule.lanes * schedule.split);
  const i64 points = thread_columns * elements_of(schedule.tile);
  const bool is_held =
      thread_columns == 1 || (points <= (survey.passes() > 1 ? kMostHeldPoints : kMostUnrolledPoints) &&
                              real(points) * survey.operations <= kMostUnrolledOperations);
  schedule.thread_rows = is_held ? unroll : 1;
  schedule.step_columns = is_held ? thread_columns : unroll;
  schedule.steps = ceil_div(schedule.columns, schedule.lanes * schedule.split * schedule.step_columns);
  if (!schedule.columns.varies())
    schedule.split = ceil_div(schedule.columns, schedule.lanes * schedule.steps * schedule.step_columns);
  if (real(schedule.step_points()) * survey.operations > kMostUnrolledOperations && schedule.step_points() > 1) {
    return {.refusal = "unrolls too much code"};
  }
  if (schedule.row_blocks().most() > kMostBlocks / schedule.split) return {.refusal = kTooManyBlocks};
  const i64 shared_bytes =
      schedule.bytes_for_a_word() * tile_rows(survey, schedule) * schedule.thread_rows * survey.reducer_words();
  if (shared_bytes > Device::kPortableSharedBytes) return {.refusal = kTooMuchShared};
  return {.waste = waste_of(survey, schedule, vector_bytes, unroll),
          .prediction = predict(survey, device, schedule, shared_bytes),
          .shared_bytes = shared_bytes,
          .takes_only_pointers = schedule.split == 1};
}

Schedule finishing_schedule(const Survey& survey, i64 split) {
  constexpr i64 kThreads = 128;
  const i64 lanes = std::min(kThreads, static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(ceil_div(split, 2)))));
  return {.tile = Shape(survey.extents.size(), 1),
          .threads = kThreads,
          .lanes = lanes,
          .rows = elements_of(survey.nest.parallel),
          .columns = split,
          .step_columns = ceil_div(split, lanes)};
}

}  // namespace convtune::loops
