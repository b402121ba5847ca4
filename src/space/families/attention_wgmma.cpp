#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "space/cost.hpp"
#include "space/cuda_version.hpp"
#include "space/families/attention_tiling.hpp"

namespace convtune::attention {
namespace {

constexpr i64 kWarpgroup = 128;
constexpr i64 kProducerRegisters = 24;
constexpr i64 kMostConsumerRegisters = 240;
constexpr i64 kOtherRegisters = 32;  // of a consumer: addresses and statistics
constexpr i64 kRegistersBesideWgmma = 26;
constexpr i64 kMostResident = 4;
constexpr i64 kMostStages = 12;
constexpr i64 kStagesToHideLatency = 3;
constexpr i64 kBarrierBytes = 256;
constexpr i64 kReservedBytes = 1024;  // of shared memory, for each block

constexpr double kCyclesPerKeyTile = 250;  // waiting for barriers, and for the tensor cores to drain
constexpr double kClusterBytesPerCycle = 32;

struct Parameters {
  explicit Parameters(const Config& config)
      : consumers(config.number("consumers")),
        most_keys(config.number("key_tile")),
        key_split(config.number("key_split")) {}

  bool in_range() const {
    return consumers >= 1 && consumers <= 3 && most_keys >= kStepDepth && most_keys <= 256 &&
           most_keys % kStepDepth == 0 && key_split >= 1 && key_split <= 8;
  }

  i64 consumers, most_keys, key_split;
};

// A block's registers and shared memory, when `resident` blocks share a multiprocessor.
struct Block : Parameters {
  Block(const AttentionProblem& problem, const Device& device, const Parameters& parameters, i64 resident_count)
      : Parameters(parameters),
        tiling(problem, 64 * consumers, most_keys, kPanelColumns),
        resident(resident_count),
        // Under a causal mask tiles differ in length, and the GPU balances them better than a fixed order does.
        persistent(key_split == 1 && problem.mask != AttentionMask::causal &&
                   tiling.output_tiles > resident * device.multiprocessors),
        blocks(persistent ? min(tiling.all_output_tiles, resident * device.multiprocessors)
                          : tiling.all_output_tiles * key_split),
        room(std::min(device.shared_per_block, device.shared_per_multiprocessor / resident - kReservedBytes) -
             kBarrierBytes),
        query_stages(persistent && 2 * tiling.query_bytes() <= room / 2 ? 2 : 1),
        stages(std::min(useful_stages(), (room - query_stages * tiling.query_bytes()) / tiling.panel_bytes())) {}

  i64 needed_registers() const { return (tiling.key_tile + tiling.value_tile) / 2 + kOtherRegisters; }
  // Where a thread starts with too few, the producer is a whole warpgroup, which hands its registers to the consumers.
  bool moves_registers() const { return needed_registers() > register_limit(kWarpgroup * consumers + 32, resident); }
  i64 threads() const { return kWarpgroup * consumers + (moves_registers() ? kWarpgroup : 32); }
  i64 consumer_registers() const {
    const i64 pool = (consumers + 1) * register_limit(threads(), resident);
    return std::min(kMostConsumerRegisters, (pool - kProducerRegisters) / consumers / 8 * 8);
  }
  bool has_registers() const {
    if (!moves_registers()) return true;
    // ptxas wants any one instruction to fit the registers with which a thread starts.
    const bool scores_fit = tiling.key_tile / 2 + kRegistersBesideWgmma <= register_limit(threads(), resident);
    return scores_fit && needed_registers() <= consumer_registers();
  }

  i64 panels() const { return tiling.head_panels() + tiling.value_panels(); }  // of one tile of keys
  i64 useful_stages() const {
    return persistent ? kMostStages : std::min(kMostStages, ceil_div(tiling.most_key_tiles, key_split) * panels());
  }
  i64 inbox_bytes() const { return (key_split - 1) * kWarpgroup * consumers * (16 + 2 * tiling.value_tile); }
  i64 barrier_offset() const {
    return std::max(inbox_bytes(), query_stages * tiling.query_bytes() + stages * tiling.panel_bytes());
  }
  i64 shared_bytes() const { return barrier_offset() + kBarrierBytes; }
  bool has_room(i64 least_stages) const {
    return stages >= std::min(least_stages, useful_stages()) && inbox_bytes() <= room;
  }

  Tiling tiling;
  i64 resident;
  bool persistent;
  Size blocks;
  i64 room, query_stages, stages;
};

// As many blocks share a multiprocessor as there is work for, while each keeps its registers and a deep enough ring.
Block plan_block(const AttentionProblem& problem, const Device& device, const Parameters& parameters) {
  const Block alone(problem, device, parameters, 1);
  const i64 wanted = ceil_div(alone.tiling.output_tiles * alone.key_split, device.multiprocessors);
  for (i64 resident = std::min(kMostResident, wanted); resident > 1; --resident) {
    const Block block(problem, device, parameters, resident);
    if (block.has_registers() && block.has_room(kStagesToHideLatency)) return block;
  }
  return alone;
}

Prediction predict(const Block& block, const AttentionProblem& problem, const Device& device) {
  const Tiling& tiling = block.tiling;
  const i64 tiles = ceil_div(tiling.output_tiles * block.key_split, device.multiprocessors);
  const i64 waves = ceil_div(tiles, block.resident);

  // Of one warpgroup, for one tile of keys. Q K^T reads both operands from shared memory, which limits narrow tiles.
  const double keys = real(tiling.key_tile);
  const double multiplies = real(ceil_div(problem.head_size, kStepDepth)) * std::max(keys / 2, 32 + keys / 4) +
                            real(tiling.value_tile) / 2 * keys / kStepDepth;
  const double softmax = softmax_cycles(problem, tiling);

  const double visits = tiling.mean_key_tiles / real(block.key_split);
  const double turns = real(tiles) * visits;
  const double chain = std::max(real(waves) * visits, real(ceil_div(tiling.key_tiles, block.key_split)));
  const double merge = block.key_split > 1 ? kMemoryLatency + real(block.inbox_bytes()) / kClusterBytesPerCycle : 0;
  const double loaded = turns * real(block.panels() * tiling.panel_bytes()) + real(tiles * tiling.query_bytes());
  Prediction prediction{.waves = waves,
                        .resident_blocks = block.resident,
                        .tensor = turns * real(block.consumers) * multiplies,
                        .arithmetic = turns * real(block.consumers) * softmax,
                        .dram = dram_cycles(problem, device),
                        .l2 = loaded / kL2BytesPerCycle,
                        .output = real(waves) * (merge + 4 * real(tiling.value_tile)),
                        .waiting = chain * (multiplies + softmax + kCyclesPerKeyTile)};
  const double starts = kMemoryLatency * real(block.persistent ? 1 : waves);
  prediction.us = kernel_us(device, overlapped({prediction.tensor, prediction.arithmetic, prediction.dram,
                                                prediction.l2, starts + prediction.waiting + prediction.output}));
  return prediction;
}

Reason waste_of(const Block& block, const AttentionProblem& problem, const Device& device) {
  const Tiling& tiling = block.tiling;
  if (smaller_tile_suffices(problem.queries, tiling.query_tile, 64)) return kTileTooLarge;
  // Beyond 128 keys, the registers buy something only if they make the loop over the keys vanish.
  if (block.most_keys > 64 && tiling.key_tile <= (block.most_keys > 128 ? 128 : 64)) return kTileTooLarge;
  if (tiling.key_tile > 128 && tiling.key_tiles > 1) return "takes over 128 keys at once, though not all of them";
  const i64 warpgroups = Tiling(problem, 64, block.most_keys, kPanelColumns).output_tiles;  // before the split
  if (block.consumers > 1 && warpgroups * block.key_split <= device.multiprocessors) {
    return "puts warpgroups together though each could have a multiprocessor";
  }
  // Halving long tiles also evens out a GPU that is only just full.
  const bool evens_out = block.key_split == 2 && warpgroups < i64{2} * device.multiprocessors && tiling.key_tiles >= 8;
  const bool fills = warpgroups * (block.key_split / 2) <= device.multiprocessors;
  return fills || evens_out ? "" : kGpuAlreadyFull;
}

bool repeats_a_row(const AttentionProblem& problem) {
  return std::ranges::any_of(problem.tensors(), [](const AttentionTensor& tensor) {
    return tensor.name != "mask" && tensor.rows != 1 && tensor.strides.row == 0;
  });
}

// Its axes are columns, rows, heads and the batch. An axis with a stride of 0 has one element, and any stride will do.
TensorMap panel_map(const AttentionProblem& problem, const AttentionTensor& tensor, i64 rows) {
  TensorMap map{.base = pointer_to(problem, tensor.name),
                .dims = {{tensor.columns}},
                .element_strides = {1, 1, 1, 1},
                .box = {kPanelColumns, rows, 1, 1},
                .swizzle_bytes = kPanelRowBytes};
  for (const auto& [size, stride] : {std::pair{tensor.rows, tensor.strides.row},
                                     {tensor.heads, tensor.strides.head},
                                     {tensor.batch, tensor.strides.batch}}) {
    map.dims.emplace_back(stride == 0 ? Size(1) : size);
    map.byte_strides.emplace_back(map.element_bytes * (stride == 0 ? tensor.extent() : stride));
  }
  return map;
}

// Attention with TMA and wgmma.
class WgmmaAttention final : public AttentionFamily {
 public:
  std::string_view name() const override { return "attention_wgmma"; }
  bool runs_on(const Device& device) const override { return device.has_wgmma(); }

 private:
  Assessment assess(const AttentionProblem& problem, const Device& device, const Config& config) const override {
    const Parameters parameters(config);
    if (!parameters.in_range()) return {.refusal = kOutOfRange};
    if (repeats_a_row(problem)) return {.refusal = "TMA needs row strides other than 0"};
    const Block block = plan_block(problem, device, parameters);
    if (!block.has_registers()) return {.refusal = kTooManyRegisters};
    if (!block.has_room(2)) return {.refusal = kTooMuchShared};
    if (block.key_split > block.tiling.key_tiles) return {.refusal = kSplitTooFine};
    if (block.tiling.all_output_tiles.most() * block.key_split > kMostBlocks) return {.refusal = kTooManyBlocks};
    if (block.key_split > 1 && nvrtc_version() < kCudaForAsyncStores) return {.refusal = kNoAsyncStores};
    return {.waste = waste_of(block, problem, device),
            .prediction = predict(block, problem, device),
            .shared_bytes = block.shared_bytes(),
            .takes_only_pointers = false};
  }

  Kernel build_kernel(const AttentionProblem& problem, const Device& device, const Config& config) const override {
    const Block block = plan_block(problem, device, Parameters(config));
    const Tiling& tiling = block.tiling;
    Kernel kernel = kernel_for(problem, tiling);
    kernel.headers = {"attention/wgmma_kernel.cuh"};
    kernel.add_constants({{"n", tiling.key_tile},
                          {"clear_sums", nvrtc_version() < CudaVersion{12, 9}},
                          {"consumers", block.consumers},
                          {"key_split", block.key_split},
                          {"persistent", block.persistent},
                          {"query_stages", block.query_stages},
                          {"stages", block.stages},
                          {"barrier_offset", block.barrier_offset()},
                          {"moves_registers", block.moves_registers()},
                          {"producer_registers", kProducerRegisters},
                          {"consumer_registers", block.consumer_registers()}});
    const std::vector<AttentionTensor> tensors = problem.tensors();
    for (size_t i = 0; i < 3; ++i) {
      kernel.add_argument(std::string(tensors[i].name) + "_map", "const TensorMap",
                          panel_map(problem, tensors[i], i == 0 ? tiling.query_tile : tiling.key_tile));
    }
    kernel.launch.grid[0] = {block.blocks};
    kernel.launch.block[0] = block.threads();
    kernel.launch.cluster = block.key_split;
    kernel.launch.shared_bytes = block.shared_bytes();
    kernel.resident_blocks = block.resident;
    kernel.wgmma = {tiling.key_tile};
    return kernel;
  }
};

}  // namespace
}  // namespace convtune::attention

const convtune::DirectFamily& convtune::attention_wgmma_family() {
  static const attention::WgmmaAttention family;
  return family;
}
