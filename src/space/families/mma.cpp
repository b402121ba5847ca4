#include <algorithm>
#include <array>
#include <numeric>

#include "space/cost.hpp"
#include "space/family.hpp"

namespace convtune {
namespace {

// A configuration, and what follows from it for one problem. Rows are output pixels and columns are filters.
struct Tiling {
  Tiling(const Problem& problem, const Config& config)
      : row_warps(config.number("block_row_warps")),
        column_warps(config.number("block_col_warps")),
        row_tiles(config.number("warp_row_tiles")),
        column_tiles(config.number("warp_col_tiles")),
        chunk(config.number("chunk")),
        stage(config.number("stage")),
        use_async(config.number("use_async")),
        raster(config.number("raster")),
        vec(config.number("vec")),
        split_k(config.number_or("split_k", 1)),
        problem_(problem) {}

  i64 row_warps, column_warps, row_tiles, column_tiles, chunk, stage, use_async, raster, vec, split_k;

  bool in_range() const {
    const std::array sizes = {row_warps, column_warps, row_tiles, column_tiles, chunk, vec, split_k};
    return std::all_of(sizes.begin(), sizes.end(), [](i64 size) { return size >= 1 && size <= 64; }) && stage >= 0 &&
           stage <= 16 && (use_async == 0 || use_async == 1) && raster >= 0 && raster <= 4096;
  }

  i64 threads() const { return 32 * row_warps * column_warps; }
  i64 block_pixels() const { return 16 * row_tiles * row_warps; }
  i64 block_filters() const { return 16 * column_tiles * column_warps; }
  i64 pixel_tiles() const { return ceil_div(problem_.pixels(), block_pixels()); }
  i64 filter_tiles() const { return ceil_div(problem_.group_filters(), block_filters()) * problem_.groups; }
  i64 steps() const { return ceil_div(problem_.depth(), 16 * chunk); }
  i64 block_steps() const { return ceil_div(steps(), split_k); }
  i64 stages() const { return std::clamp<i64>(stage, 1, block_steps()); }
  i64 vector() const { return vector_width(std::gcd(vec, problem_.group_channels())); }
  bool async() const { return use_async == 1 && vector() > 1; }  // cp.async moves at least four bytes
  i64 stage_elements() const { return (block_pixels() + block_filters()) * 16 * chunk; }
  i64 copies_per_thread() const { return ceil_div(stage_elements(), vector() * threads()); }

  i64 shared_bytes() const {
    const i64 staged_output = threads() / 32 * 16 * (32 * column_tiles + 16);
    return std::max(2 * stages() * stage_elements(), staged_output);
  }

  i64 sum_registers() const { return 8 * row_tiles * column_tiles; }
  i64 registers() const {
    const i64 fragments = 4 * (row_tiles + column_tiles) * (stages() > 1 ? 2 : 1);
    const i64 windows = 2 * ceil_div(block_pixels() * vector_width(16 * chunk / vector()), threads());
    const i64 in_flight = async() ? 0 : copies_per_thread() * ceil_div(vector(), 2);
    return sum_registers() + fragments + windows + in_flight + 32;
  }

  // How many blocks share a multiprocessor, even if they must spill to run at all.
  i64 resident(const Device& device) const {
    return resident_blocks(device, {threads(), std::min(registers(), register_limit(threads(), 1)), shared_bytes()});
  }

 private:
  const Problem& problem_;
};

Reason refusal(const Tiling& tiling, const Device& device) {
  if (!tiling.in_range()) return kOutOfRange;
  if (tiling.threads() > 1024) return kTooManyThreads;
  if (tiling.use_async == 1 && !device.has_async_copy()) return "cp.async needs sm_80";
  if (tiling.split_k > tiling.steps()) return kSplitTooFine;
  if (tiling.shared_bytes() > device.shared_per_block) return kTooMuchShared;
  if (tiling.sum_registers() >= register_limit(tiling.threads(), 1) || tiling.copies_per_thread() > 512) {
    return kTooManyRegisters;
  }
  return tiling.pixel_tiles() > kMostBlocks / tiling.filter_tiles() ? kTooManyBlocks : "";
}

Reason waste(const Tiling& tiling, const Problem& problem, const Device& device) {
  if (tiling.registers() > register_limit(tiling.threads(), 1)) return "would spill registers";
  if (tiling.block_pixels() >= 2 * std::max<i64>(16, problem.pixels()) ||
      tiling.block_filters() >= 2 * std::max<i64>(16, problem.group_filters())) {
    return kTileTooLarge;
  }
  if (tiling.stage > tiling.block_steps() || 8 * tiling.chunk >= std::max<i64>(16, problem.depth())) {
    return "the pipeline is deeper than the reduction";
  }
  if (tiling.raster >= tiling.filter_tiles()) return kRasterTooWide;
  const bool fills_gpu = tiling.pixel_tiles() * tiling.filter_tiles() * (tiling.split_k / 2) > device.multiprocessors;
  return fills_gpu ? kGpuAlreadyFull : "";
}

// The numbers are cycles or ratios, fitted to kernels timed on an H100.
double predict_us(const Tiling& tiling, const Problem& problem, const Device& device) {
  const i64 blocks = ceil_div(tiling.pixel_tiles() * tiling.filter_tiles() * tiling.split_k, device.multiprocessors);
  const i64 resident = tiling.resident(device);
  const double warps = real(tiling.threads()) / 32;
  const double steps = real(tiling.block_steps());
  const double outputs = real(tiling.block_pixels() * tiling.block_filters());

  // For one step of one block. Fewer than four warps leave tensor cores idle.
  const double idle = std::max(1.0, 4 / (warps * real(std::min(blocks, resident))));
  const double multiplies = outputs * real(16 * tiling.chunk) / mma_sync_rate(device) * idle;
  const double fragments = real(tiling.chunk * (tiling.row_tiles + tiling.column_tiles));
  const double shared = warps * (2.2 * fragments + real(tiling.copies_per_thread()) * (tiling.async() ? 7 : 12));
  const double l2 = 2 * real(tiling.stage_elements()) / kL2BytesPerCycle * (0.9 + 0.37 / real(tiling.chunk));
  const double ahead = tiling.stages() == 1                    ? 0.4
                       : tiling.async() && tiling.stages() > 2 ? real(tiling.stages() - 1)
                                                               : 0.8;
  const double step_latency = 160 + overlapped({kMemoryLatency / ahead, multiplies});

  const double epilogue = 1.5 * outputs / real(vector_width(problem.group_filters()));
  const double busy = real(blocks) * (steps * (overlapped({multiplies, shared, l2}) + 0.05 * shared) + 0.65 * epilogue);
  const double waiting = real(ceil_div(blocks, resident)) * (kMemoryLatency + epilogue + steps * step_latency);
  const double us = kernel_us(device, overlapped({busy, waiting, 1.02 * dram_cycles(problem, device)}));
  if (tiling.split_k == 1) return us;
  return us + streaming_us(device, real(4 * tiling.split_k * problem.output_elements())) - kDependentLaunchSavesUs;
}

class MmaFamily final : public Family {
 public:
  std::string_view name() const override { return "mma"; }
  bool runs_on(const Device& device) const override { return device.arch >= 75; }

  Reason misfit(const Problem& problem) const override {
    return problem.depth() > kMostBlocks ? "sums more than 2^31 products for each output" : "";
  }

  Reason pointless(const Problem& problem, const Device& device, const Config::Entry& setting) const override {
    const auto& [name, value] = setting;
    const i64 number = std::get<i64>(value);
    if (name == "vec" && number < 8) return "narrows accesses that alignment may allow to be wider";
    const bool can_copy_async = device.has_async_copy() && problem.group_channels() % 2 == 0;
    if (name == "use_async" && (number == 1) != can_copy_async) {
      return can_copy_async ? "loads through registers though cp.async is there"
                            : "cp.async needs sm_80 and an even channel count";
    }
    if (name == "raster" && number > 0 && 8 * problem.weight_elements() < device.l2_bytes) return kWeightsStayInL2;
    const bool large = problem.output_elements() > i64{128} * 128 * device.multiprocessors;
    return name == "split_k" && number > 1 && large ? kGpuAlreadyFull : "";
  }

  Assessment assess(const Problem& problem, const Device& device, const Config& config) const override {
    const Tiling tiling(problem, config);
    if (const Reason reason = refusal(tiling, device); !reason.empty()) return {.refusal = reason};
    return {.waste = waste(tiling, problem, device),
            .predicted_us = predict_us(tiling, problem, device),
            .shared_bytes = tiling.shared_bytes(),
            .takes_only_pointers = tiling.split_k == 1};
  }

  Core build(const Problem& problem, const Device& device, const Config& config) const override {
    const Tiling tiling(problem, config);
    Kernel kernel = kernel_for(problem);
    kernel.headers = {tiling.split_k == 1 ? "mma/staged_output.cuh" : "mma/partial_output.cuh", "mma/kernel.cuh"};
    kernel.add_constants({{"block_row_warps", tiling.row_warps},
                          {"block_col_warps", tiling.column_warps},
                          {"warp_row_tiles", tiling.row_tiles},
                          {"warp_col_tiles", tiling.column_tiles},
                          {"chunk", tiling.chunk},
                          {"stages", tiling.stages()},
                          {"use_async", tiling.async()},
                          {"raster", tiling.raster},
                          {"vector", tiling.vector()},
                          {"split_k", tiling.split_k}});
    for (Constant& constant : kernel.constants) {
      if (constant.name == "store_vector") constant.value = std::gcd(constant.value, tiling.vec);
    }
    add_operands(kernel, problem);
    if (tiling.split_k == 1) {
      add_output(kernel);
    } else {
      kernel.add_argument("partial_sums", "float", Pointer{Buffer::workspace});
    }
    kernel.launch.grid[0] = {
        .per_batch = problem.image_pixels(), .divisor = tiling.block_pixels(), .multiplier = tiling.filter_tiles()};
    kernel.launch.grid[1] = {tiling.split_k};
    kernel.launch.block = {32, tiling.row_warps, tiling.column_warps};
    kernel.launch.shared_bytes = tiling.shared_bytes();
    kernel.resident_blocks = tiling.resident(device);
    return {kernel, tiling.split_k};
  }
};

}  // namespace

const Family& mma_family() {
  static const MmaFamily family;
  return family;
}

}  // namespace convtune
