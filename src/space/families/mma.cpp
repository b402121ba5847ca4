#include <algorithm>
#include <array>
#include <numeric>

#include "space/cost.hpp"
#include "space/cuda_version.hpp"
#include "space/family.hpp"

namespace convtune {
namespace {

// A configuration, and what follows from it for one product. Rows are output pixels and columns are filters.
struct Tiling {
  Tiling(const Product& product, const Config& config)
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
        product_(product) {}

  i64 row_warps, column_warps, row_tiles, column_tiles, chunk, stage, use_async, raster, vec, split_k;

  bool in_range() const {
    const std::array sizes = {row_warps, column_warps, row_tiles, column_tiles, chunk, vec};
    return std::all_of(sizes.begin(), sizes.end(), [](i64 size) { return size >= 1 && size <= 64; }) && split_k >= 1 &&
           split_k <= 4096 && stage >= 0 && stage <= 16 && (use_async == 0 || use_async == 1) && raster >= 0 &&
           raster <= 4096;
  }

  i64 threads() const { return 32 * row_warps * column_warps; }
  i64 block_pixels() const { return 16 * row_tiles * row_warps; }
  i64 block_filters() const { return 16 * column_tiles * column_warps; }
  i64 pixel_tiles() const { return ceil_div(product_.pixels().typical(), block_pixels()); }
  i64 filter_tiles() const { return ceil_div(product_.group_filters(), block_filters()) * product_.groups(); }
  Size filter_tiles_formula() const {
    return ceil_div(product_.filters_formula(), block_filters()) * product_.input.groups;
  }
  i64 tiles() const { return pixel_tiles() * filter_tiles() * product_.phases(); }
  i64 stage_depth() const { return 32 * chunk / product_.element_bytes(); }
  i64 steps() const { return ceil_div(product_.most_taps() * product_.group_channels(), stage_depth()); }
  i64 block_steps() const { return ceil_div(steps(), split_k); }
  i64 stages() const { return std::clamp<i64>(stage, 1, block_steps()); }
  i64 stage_bytes() const { return (block_pixels() + block_filters()) * 32 * chunk; }

  // `vec` counts elements of up to 16 bits, so that 8 is the widest access for every type.
  i64 narrowed(i64 vector, i64 element_bytes) const { return std::gcd(vector, element_bytes == 1 ? 2 * vec : vec); }
  i64 input_vector() const { return narrowed(product_.input_vector(), product_.element_bytes()); }
  i64 weight_vector() const { return narrowed(product_.weight_vector(), product_.element_bytes()); }
  i64 store_vector() const { return narrowed(product_.store_vector(), product_.output.element_bytes); }
  i64 copies(i64 rows, i64 vector) const { return ceil_div(rows * stage_depth(), vector * threads()); }
  i64 copies_per_thread() const {
    return copies(block_pixels(), input_vector()) + copies(block_filters(), weight_vector());
  }
  // For loads that pass through registers. cp.async moves at least four bytes.
  i64 held_registers(i64 rows, i64 vector) const {
    const i64 bytes = vector * product_.element_bytes();
    return use_async == 1 && bytes >= 4 ? 0 : copies(rows, vector) * ceil_div(bytes, 4);
  }
  i64 held_registers() const {
    return held_registers(block_pixels(), input_vector()) + held_registers(block_filters(), weight_vector());
  }
  bool async() const { return held_registers() == 0; }

  i64 shared_bytes() const {
    const i64 staged_output = threads() / 32 * 16 * (16 * column_tiles * product_.output.element_bytes + 16);
    return std::max(stages() * stage_bytes(), staged_output);
  }

  i64 sum_registers() const { return (product_.half_sums ? 4 : 8) * row_tiles * column_tiles; }
  i64 registers() const {
    const i64 columns = product_.dtype == DataType::f32 ? 2 * column_tiles : column_tiles;
    const i64 fragments = 4 * (row_tiles + columns) * (stages() > 1 ? 2 : 1);
    const i64 lanes_per_row =
        product_.input.inner() == TensorAxis::cell ? 1 : std::gcd<i64>(8, stage_depth() / input_vector());
    const i64 windows = product_.input_transposed() ? 12 : 2 * ceil_div(block_pixels() * lanes_per_row, threads());
    return sum_registers() + fragments + windows + held_registers() + (product_.phases() > 1 ? 44 : 32);
  }

  // How many blocks share a multiprocessor, even if they must spill to run at all.
  i64 resident(const Device& device) const {
    return resident_blocks(device, {threads(), std::min(registers(), register_limit(threads(), 1)), shared_bytes()});
  }

 private:
  const Product& product_;
};

Reason refusal(const Tiling& tiling, const Product& product, const Device& device) {
  if (!tiling.in_range()) return kOutOfRange;
  if (tiling.threads() > 1024) return kTooManyThreads;
  if (tiling.use_async == 1 && !device.has_async_copy()) return "cp.async needs sm_80";
  if (is_float8(product.dtype) && nvrtc_version() < kCudaForFloat8Mma) return kNoFloat8Mma;
  if (tiling.split_k > tiling.steps()) return kSplitTooFine;
  if (tiling.split_k > 1 && (product.phases() > 1 || product.output.inner() == TensorAxis::cell)) return kCannotSplit;
  if (tiling.shared_bytes() > device.shared_per_block) return kTooMuchShared;
  if (tiling.sum_registers() >= register_limit(tiling.threads(), 1) || tiling.copies_per_thread() > 512) {
    return kTooManyRegisters;
  }
  return ceil_div(product.pixels().most(), tiling.block_pixels()) >
                 kMostBlocks / tiling.filter_tiles_formula().most() / product.phases()
             ? kTooManyBlocks
             : "";
}

Reason waste(const Tiling& tiling, const Product& product, const Device& device) {
  if (tiling.registers() > register_limit(tiling.threads(), 1)) return "would spill registers";
  if (tiling.copies_per_thread() > 48) return "unrolls so many copies that it takes seconds to compile";
  if (tiling.block_pixels() >= 2 * std::max<i64>(16, product.pixels().typical()) ||
      tiling.block_filters() >= 2 * std::max<i64>(16, product.group_filters())) {
    return kTileTooLarge;
  }
  if (tiling.stage > tiling.block_steps() || (tiling.chunk > 1 && tiling.stage_depth() / 2 >= product.depth())) {
    return "the pipeline is deeper than the reduction";
  }
  if (tiling.raster >= tiling.filter_tiles()) return kRasterTooWide;
  const bool fills_gpu = tiling.tiles() * (tiling.split_k / 2) > device.multiprocessors * (product.wgrad ? 4 : 1);
  return fills_gpu ? kGpuAlreadyFull : "";
}

// These were fitted to kernels timed on an H100. Those that name no unit are ratios.
constexpr double kFragmentCycles = 2.2;
constexpr double kAsyncCopyCycles = 7;
constexpr double kRegisterCopyCycles = 12;
constexpr double kLongRowCost = 0.9;
constexpr double kShortRowCost = 0.37;     // more, for a row of one chunk
constexpr double kSingleStageAhead = 0.4;  // the steps by which loads are early, without a ring of cp.async
constexpr double kDoubleStageAhead = 0.8;
constexpr double kStepLatencyCycles = 160;
constexpr double kStoreCycles = 1.5;
constexpr double kUnhiddenShared = 0.05;
constexpr double kUnhiddenEpilogue = 0.65;
constexpr double kDramCost = 1.02;

Prediction predict(const Tiling& tiling, const Product& product, const Device& device) {
  const i64 blocks = ceil_div(tiling.tiles() * tiling.split_k, device.multiprocessors);
  const i64 resident = tiling.resident(device);
  const double warps = real(tiling.threads()) / 32;
  const double steps = real(tiling.block_steps()) * real(product.taps()) / real(product.most_taps() * product.phases());
  const double outputs = real(tiling.block_pixels() * tiling.block_filters());

  // For one step of one block. Fewer than four warps leave tensor cores idle.
  const double idle = std::max(1.0, 4 / (warps * real(std::min(blocks, resident))));
  const double multiplies = outputs * real(tiling.stage_depth()) / mma_sync_rate(device, product.dtype) * idle;
  const auto loads = [&](bool transposed) {
    if (product.dtype == DataType::f32) return transposed ? 8 : 4;
    return !transposed || product.element_bytes() == 2 ? 1 : product.element_bytes() == 4 ? 3 : 10;
  };
  const double fragments = real(tiling.chunk * (tiling.row_tiles * loads(product.input_transposed()) +
                                                tiling.column_tiles * loads(product.weights_transposed())));
  const double shared =
      warps * (kFragmentCycles * fragments +
               real(tiling.copies_per_thread()) * (tiling.async() ? kAsyncCopyCycles : kRegisterCopyCycles));
  const double l2 = real(tiling.stage_bytes()) / kL2BytesPerCycle * (kLongRowCost + kShortRowCost / real(tiling.chunk));
  const double ahead = tiling.stages() == 1                    ? kSingleStageAhead
                       : tiling.async() && tiling.stages() > 2 ? real(tiling.stages() - 1)
                                                               : kDoubleStageAhead;
  const double step_latency = kStepLatencyCycles + overlapped({kMemoryLatency / ahead, multiplies});

  const double epilogue = kStoreCycles * outputs / real(product.store_vector());
  const double busy = real(blocks) * (steps * (overlapped({multiplies, shared, l2}) + kUnhiddenShared * shared) +
                                      kUnhiddenEpilogue * epilogue);
  const double waiting = real(ceil_div(blocks, resident)) * (kMemoryLatency + epilogue + steps * step_latency);
  const double dram = kDramCost * dram_cycles(product, device) + evicted_sums_cycles(product, device, tiling.split_k);
  const double all_steps = real(blocks) * steps;
  Prediction prediction{.us = kernel_us(device, overlapped({busy, waiting, dram})),
                        .waves = ceil_div(blocks, resident),
                        .resident_blocks = std::min(blocks, resident),
                        .dram = dram,
                        .l2 = all_steps * l2,
                        .shared = all_steps * shared,
                        .output = real(blocks) * epilogue,
                        .waiting = waiting};
  (product.dtype == DataType::f32 ? prediction.arithmetic : prediction.tensor) = all_steps * multiplies;
  prediction.add_launches(partial_sums_us(product, device, tiling.split_k));
  return prediction;
}

class MmaFamily final : public ProductFamily {
 public:
  std::string_view name() const override { return "mma"; }

  // It reads and writes any layout.
  bool fuses(const ChainProblem& chain) const override {
    return chain == ChainProblem{.layers = chain.layers,
                                 .planar_input = chain.planar_input,
                                 .planar_output = chain.planar_output} &&
           chain.planar_input.value_or(chain.dtype()) == chain.dtype();
  }

  bool takes_varying_weights() const override { return true; }

  Reason misfit(const Product& product) const override {
    if (product.phases() > kMostPhases) return kTooManyPhases;
    return product.taps() * product.channels_formula().most() > kMostBlocks
               ? "sums more than 2^31 products for each output"
               : "";
  }

  Reason pointless(const Product& product, const Device& device, const Config::Entry& setting) const override {
    const auto& [name, value] = setting;
    const i64 number = std::get<i64>(value);
    if (name == "vec" && number < 8) return "uses narrower loads than the alignment may allow";
    const bool can_copy_async =
        device.has_async_copy() &&
        std::max(product.input_vector(), product.weight_vector()) * product.element_bytes() >= 4;
    if (name == "use_async" && (number == 1) != can_copy_async) {
      return can_copy_async ? "loads through registers though cp.async is available"
                            : "cp.async needs sm_80 and rows aligned to four bytes";
    }
    if (name == "raster" && number > 0 && 4 * product.weights.bytes().typical() < device.l2_bytes)
      return kWeightsStayInL2;
    const bool large = product.output.elements().typical() > i64{128} * 128 * device.multiprocessors;
    if (name == "split_k" && number > 16 && product.depth() < 256 * number)
      return "its split-K slices would be too short";
    return name == "split_k" && number > 1 && large ? kGpuAlreadyFull : "";
  }

  Assessment assess(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    if (const Reason reason = refusal(tiling, product, device); !reason.empty()) return {.refusal = reason};
    return {.waste = waste(tiling, product, device),
            .prediction = predict(tiling, product, device),
            .shared_bytes = tiling.shared_bytes(),
            .takes_only_pointers = tiling.split_k == 1};
  }

  Core build(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    Kernel kernel = kernel_for(product);
    kernel.headers = {pixel_loader(product), weight_loader(product),
                      product.dtype == DataType::f32 ? "mma/float_fragments.cuh" : "mma/tensor_fragments.cuh",
                      tiling.split_k == 1 ? "mma/staged_output.cuh" : "mma/partial_output.cuh", "mma/kernel.cuh"};
    kernel.add_constants({{"block_row_warps", tiling.row_warps},
                          {"block_col_warps", tiling.column_warps},
                          {"warp_row_tiles", tiling.row_tiles},
                          {"warp_col_tiles", tiling.column_tiles},
                          {"chunk", tiling.chunk},
                          {"stages", tiling.stages()},
                          {"depth_varies", product.channels_formula().varies()},
                          {"use_async", tiling.use_async == 1},
                          {"spread_copies", tiling.async() && tiling.stages() > 2},
                          {"raster", tiling.raster},
                          {"input_vector", tiling.input_vector()},
                          {"weight_vector", tiling.weight_vector()},
                          {"store_vector", tiling.store_vector()},
                          {"half_sums", product.half_sums},
                          {"split_k", tiling.split_k}});
    add_tensors(kernel, product, tiling.split_k);
    kernel.launch.grid[0] = ceil_div(product.plans_batch() * product.image_pixels(), tiling.block_pixels()) *
                            Dim(tiling.filter_tiles_formula() * product.phases());
    kernel.launch.grid[1] = {tiling.split_k};
    kernel.launch.block = {32, tiling.row_warps, tiling.column_warps};
    kernel.launch.shared_bytes = tiling.shared_bytes();
    kernel.resident_blocks = tiling.resident(device);
    return {kernel, tiling.split_k};
  }
};

}  // namespace

const ProductFamily& mma_family() {
  static const MmaFamily family;
  return family;
}

}  // namespace convtune
