#include <algorithm>

#include "space/chain_kernel.hpp"
#include "space/cost.hpp"
#include "space/family.hpp"

namespace convtune {
namespace {

using Role = ChainTensor::Role;

// Each block reads all of the first layer's weights for one pixel, which only a few pixels can afford.
constexpr i64 kMostPixels = 512;
constexpr i64 kMostChannels = 2048;  // a warp keeps the pixel in registers
constexpr i64 kMostWarpFilters = 32, kMostThreadFilters = 8;

constexpr double kStepCycles = 1500;  // a load, two reductions and a store, one after another
constexpr double kInstructionsPerProduct = 2.5;
constexpr double kInstructionsPerCycle = 100;
constexpr double kUnhiddenLoads = 0.3;

struct Block {
  Block(const ChainProblem& chain, const Config& config)
      : first(chain.layers[0]),
        second(chain.layers[1]),
        threads(config.number("threads")),
        filters(round_up(ceil_div(second.filters, std::max<i64>(1, config.number("filter_split"))),
                         16 / size_of(first.dtype))) {}

  Size pixels() const { return first.batch * image_pixels(first); }
  i64 weights() const { return first.filters * (first.channels + filters); }
  i64 shared_bytes() const { return size_of(first.dtype) * weights() + 4 * first.filters; }
  i64 filter_blocks() const { return ceil_div(second.filters, filters); }

  const ProductProblem &first, &second;
  i64 threads, filters;
};

// Two tiny pointwise layers in one launch.
class ChainGemvFamily final : public DirectFamily {
 public:
  std::string_view name() const override { return "chain_gemv"; }

  bool takes(const Problem& problem) const override {
    const auto* chain = problem.as<ChainProblem>();
    if (chain == nullptr || chain->layers.size() != 2 || chain->layers[1].out_dtype != chain->dtype() ||
        *chain != ChainProblem{chain->layers})
      return false;
    const auto is_simple = [](const ProductProblem& layer) { return is_pointwise(layer) && !layer.epilogue.residual; };
    const ProductProblem& first = chain->layers[0];
    const Size pixels = first.batch * image_pixels(first);
    return std::ranges::all_of(chain->layers, is_simple) && pixels.typical() <= kMostPixels &&
           pixels.most() <= kMostBlocks && first.channels <= kMostChannels &&
           (first.channels | chain->layers[1].filters) * size_of(first.dtype) % 16 == 0;
  }

  Assessor assessor(const Problem& problem, const Device& device) const override {
    return [&chain = *problem.as<ChainProblem>(), &device](const Config& config) -> Assessment {
      const Block block(chain, config);
      if (block.threads % 32 != 0 || block.threads < 32 || block.threads > 512) return {.refusal = kOutOfRange};
      if (block.shared_bytes() > device.shared_per_block) return {.refusal = kTooMuchShared};
      if (block.first.filters > kMostWarpFilters * block.threads / 32 ||
          block.filters > kMostThreadFilters * block.threads) {
        return {.refusal = kTooManyRegisters};
      }
      const i64 waves = ceil_div(block.pixels().typical() * block.filter_blocks(), device.multiprocessors);
      const double rate = std::min(kInstructionsPerCycle, real(block.threads) / 4);
      Prediction prediction{.waves = waves,
                            .arithmetic = real(waves * block.weights()) * kInstructionsPerProduct / rate,
                            .l2 = real(waves * size_of(chain.dtype()) * block.weights()) / kL2BytesPerCycle,
                            .waiting = kStepCycles};
      prediction.us = kernel_us(device, prediction.waiting + prediction.arithmetic + kUnhiddenLoads * prediction.l2);
      return {.waste = block.filter_blocks() < config.number("filter_split") ? kSplitTooFine : "",
              .prediction = prediction,
              .shared_bytes = block.shared_bytes()};
    };
  }

  Recipe build(const Problem& problem, const Device& /*device*/, const Config& config) const override {
    const ChainProblem& chain = *problem.as<ChainProblem>();
    const Block block(chain, config);
    Kernel kernel = kernel_for(chain);
    kernel.headers = {"chain/gemv_kernel.cuh"};
    kernel.add_constants({{"threads", block.threads},
                          {"block_filters", block.filters},
                          {"input_pitch", pitch_or(block.first.pitch.a, block.first.channels)},
                          {"output_pitch", pitch_or(block.second.pitch.out, block.second.filters)}});
    add_chain_tensor(kernel, "input", chain, Role::input);
    for (const size_t layer : {0, 1}) {
      add_chain_tensor(kernel, "weights" + std::to_string(layer), chain, Role::weights, layer);
      add_chain_tensor(kernel, "bias" + std::to_string(layer), chain, Role::bias, layer);
    }
    add_chain_tensor(kernel, "output", chain, Role::output, 1);
    kernel.launch.grid = {block.pixels(), block.filter_blocks(), 1};
    kernel.launch.block[0] = block.threads;
    kernel.launch.shared_bytes = block.shared_bytes();
    return {.kernels = {kernel}};
  }
};

}  // namespace

const DirectFamily& chain_gemv_family() {
  static const ChainGemvFamily family;
  return family;
}

}  // namespace convtune
