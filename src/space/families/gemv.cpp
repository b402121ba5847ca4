#include <algorithm>
#include <bit>
#include <numeric>

#include "space/cost.hpp"
#include "space/family.hpp"

namespace convtune {
namespace {

constexpr i64 kMostPixels = 8;
constexpr i64 kMostPixelBlocks = 0xFFFF;
constexpr i64 kStepRows = 4;  // as in templates/gemv/step.cuh
constexpr i64 kMostSums = 64;
constexpr i64 kLoadRegisters = 48;  // for the loads that are in flight
constexpr i64 kMostRoundSteps = 8;

bool is_power_of_two(i64 value, i64 least, i64 most) {
  return value >= least && value <= most && std::has_single_bit(static_cast<std::uint64_t>(value));
}

// Where the pixels vary, a block has room for a few times the usual number, and further blocks take the rest.
i64 block_pixels(const Product& product) {
  return std::min({product.pixels().most(), 3 * product.pixels().typical(), kMostPixels});
}

// What one thread loads and multiplies at a time.
struct Step {
  explicit Step(const Product& product) {
    const bool transposed = product.weights_transposed();
    weight_vector = std::gcd(product.weight_vector(), transposed ? product.group_filters() : product.depth());
    while (transposed && weight_vector * block_pixels(product) > kMostSums) weight_vector /= 2;
    filters = transposed ? weight_vector : kStepRows;
    depth = transposed ? kStepRows : weight_vector;
    input_vector = std::gcd(product.input.vector_along(TensorAxis::channel), std::gcd(product.depth(), depth));
    const i64 input_loads = block_pixels(product) * depth / input_vector;
    const auto words = [&](i64 vector) { return ceil_div(vector * product.element_bytes(), 4); };
    loads = kStepRows + input_loads;
    registers = kStepRows * words(weight_vector) + input_loads * words(input_vector);
  }

  i64 weight_vector, input_vector, filters, depth, loads, registers;
};

// A block works through its share of the depth in rounds. It loads for all steps of a round before it multiplies.
class Tiling {
 public:
  Tiling(const Product& product, const Config& config)
      : threads(config.number("threads")),
        filter_threads(config.number("filter_threads")),
        split_k(config.number("split_k")),
        step(product),
        product_(product) {}

  i64 threads, filter_threads, split_k;
  Step step;

  bool in_range() const {
    return is_power_of_two(threads, 32, 1024) && is_power_of_two(filter_threads, 1, 32) && split_k >= 1 &&
           split_k <= 1024;
  }

  i64 depth_threads() const { return threads / filter_threads; }
  i64 depth_lanes() const {
    return product_.weights_transposed() ? 32 / filter_threads : std::min<i64>(32, depth_threads());
  }
  i64 block_filters() const { return filter_threads * step.filters; }
  i64 step_depth() const { return depth_threads() * step.depth; }
  i64 steps() const { return ceil_div(product_.depth(), step_depth()); }
  i64 rounds() const {
    return ceil_div(ceil_div(steps(), split_k), std::clamp<i64>(kLoadRegisters / step.registers, 1, kMostRoundSteps));
  }
  i64 round_steps() const { return ceil_div(steps(), split_k * rounds()); }
  i64 share_depth() const { return rounds() * round_steps() * step_depth(); }
  i64 shares() const { return ceil_div(product_.depth(), share_depth()); }
  i64 tiles() const { return product_.groups() * ceil_div(product_.group_filters(), block_filters()); }
  i64 sums() const { return block_pixels(product_) * step.filters; }

  Footprint footprint() const {
    const i64 widened = product_.dtype == DataType::s8 ? 0 : step.weight_vector;
    return {threads, sums() + std::min(2 * kLoadRegisters, round_steps() * step.registers) + widened + 32,
            4 * depth_threads() / depth_lanes() * block_pixels(product_) * block_filters()};
  }

  Prediction predict(const Device& device) const {
    constexpr double kFinishCycles = 300;
    const i64 blocks = ceil_div(tiles() * shares(), device.multiprocessors);  // of the busiest multiprocessor
    const i64 resident = resident_blocks(device, footprint());
    const i64 waves = ceil_div(blocks, resident);
    const double warp_steps = real(blocks) * real(threads / 32 * rounds() * round_steps());

    // Short runs waste part of each sector, and DRAM opens a page for less.
    const i64 run_bytes = product_.element_bytes() * (product_.weights_transposed() ? block_filters() : step_depth());
    const double weight_bytes = real(blocks) * real(std::min(share_depth(), product_.depth())) *
                                real(block_filters() * product_.element_bytes());
    const double from_l2 = weight_bytes * std::max(1.0, 32 / real(run_bytes)) / kL2BytesPerCycle;
    const double from_dram = dram_cycles(product_, device) * (1 + 4 / real(std::max<i64>(32, run_bytes)));

    const i64 products = sums() * step.depth;
    const i64 widenings = (step.filters + block_pixels(product_)) * step.depth;
    const i64 arithmetic = product_.dtype == DataType::s8 ? products / 2 : products + widenings;
    const i64 shuffles = sums() * std::countr_zero(static_cast<std::uint64_t>(depth_lanes()));
    const double issue =
        warp_steps * real(arithmetic + 4 * step.loads) / 4 + real(blocks) * real(threads / 32 * shuffles);
    const double waiting = real(waves) * (real(rounds()) * kMemoryLatency + kFinishCycles);
    Prediction prediction{.us = kernel_us(device, overlapped({from_dram, from_l2, issue, waiting})),
                          .waves = waves,
                          .resident_blocks = std::min(blocks, resident),
                          .arithmetic = issue,
                          .dram = from_dram,
                          .l2 = from_l2,
                          .waiting = waiting};
    prediction.add_launches(partial_sums_us(product_, device, shares()));
    return prediction;
  }

 private:
  const Product& product_;
};

// So few pixels that reading the weights takes all the time. It multiplies outside the tensor cores.
class GemvFamily final : public ProductFamily {
 public:
  std::string_view name() const override { return "gemv"; }

  Reason misfit(const Product& product) const override {
    if (product.wgrad || !product.is_pointwise()) return "needs a GEMM or a pointwise convolution";
    if (product.pixels().most() > kMostPixelBlocks * block_pixels(product)) return kTooManyBlocks;
    return product.pixels().typical() > kMostPixels ? "needs at most 8 rows or pixels" : "";
  }

  Reason pointless(const Product& product, const Device& /*device*/, const Config::Entry& setting) const override {
    if (setting.first != "filter_threads") return "";
    return std::get<i64>(setting.second) / 2 * Step(product).filters >= product.group_filters() ? kTileTooLarge : "";
  }

  Assessment assess(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    if (!tiling.in_range()) return {.refusal = kOutOfRange};
    if (tiling.block_filters() > tiling.threads) return {.refusal = "a block has more filters than threads"};
    if (tiling.split_k > tiling.steps()) return {.refusal = kSplitTooFine};
    if (tiling.split_k > 1 && product.output.inner() != TensorAxis::channel) {
      return {.refusal = "splits the reduction of an output whose channels are not last"};
    }
    if (tiling.tiles() > kMostBlocks) return {.refusal = kTooManyBlocks};
    const Footprint footprint = tiling.footprint();
    if (footprint.shared_bytes > Device::kPortableSharedBytes) return {.refusal = kTooMuchShared};
    if (resident_blocks(device, footprint) == 0) return {.refusal = kTooManyRegisters};

    const bool full =
        tiling.split_k > 1 && tiling.tiles() >= device.multiprocessors * resident_blocks(device, footprint);
    const bool idle = tiling.threads > 128 && tiling.step_depth() >= 2 * product.depth();
    return {.waste = full   ? kGpuAlreadyFull
                     : idle ? kTileTooLarge
                            : "",
            .prediction = tiling.predict(device),
            .shared_bytes = footprint.shared_bytes,
            .takes_only_pointers = tiling.shares() == 1};
  }

  Core build(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    Kernel kernel = kernel_for(product);
    kernel.headers = {"gemv/kernel.cuh"};
    kernel.add_constants({{"weight_vector", tiling.step.weight_vector},
                          {"input_vector", tiling.step.input_vector},
                          {"block_pixels", block_pixels(product)},
                          {"threads", tiling.threads},
                          {"filter_threads", tiling.filter_threads},
                          {"rounds", tiling.rounds()},
                          {"round_steps", tiling.round_steps()},
                          {"shares", tiling.shares()},
                          {"ragged_depth", product.depth() % tiling.share_depth() != 0}});
    add_tensors(kernel, product, tiling.shares());
    kernel.resident_blocks = resident_blocks(device, tiling.footprint());
    kernel.launch.shared_bytes = tiling.footprint().shared_bytes;
    kernel.launch.block[0] = tiling.threads;
    kernel.launch.grid[0] = Dim{tiling.tiles()};
    kernel.launch.grid[1] = Dim{tiling.shares()};
    kernel.launch.grid[2] = ceil_div(product.pixels(), block_pixels(product));
    return {kernel, tiling.shares()};
  }
};

}  // namespace

const ProductFamily& gemv_family() {
  static const GemvFamily family;
  return family;
}

}  // namespace convtune
