#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "space/chain_kernel.hpp"
#include "space/cost.hpp"
#include "space/families/quads.hpp"
#include "space/family.hpp"

namespace convtune {
namespace {

using Role = ChainTensor::Role;

constexpr i64 kMostTaps = 49;  // a thread keeps two channels' weights in registers
constexpr i64 kMostExpandTiles = 8;
constexpr i64 kMostProjectSums = 96;
constexpr i64 kMostUnrolledProducts = 1500;

// Costs are in instructions of one warp, of which a multiprocessor issues four in a cycle at best.
constexpr double kIssuedPerCycle = 2.5;
constexpr double kCyclesPerOwnInstruction = 3.6;  // of a warp that has its scheduler to itself
constexpr double kSpecialFunctionCycles = 2;      // of a multiprocessor, for one warp's
constexpr double kMmaInstructions = 3;
constexpr double kCopyInstructions = 10;
constexpr double kBlockInstructions = 150;
constexpr double kChunkCycles = 700;  // two syncs, and the latencies around them
constexpr double kBlockCycles = 2600;

// The parts of the chain, by their places in it.
struct Layers {
  explicit Layers(const ChainProblem& chain)
      : middle(std::ranges::find_if(chain.layers, is_depthwise) - chain.layers.begin()),
        expand(middle > 0 ? &chain.layers.front() : nullptr),
        project(middle + 1 < chain.layers.size() ? &chain.layers.back() : nullptr) {}

  size_t middle;
  const ProductProblem *expand, *project;
};

// templates/inverted_residual/tiling.cuh explains the tiles and the chunks.
struct Block : Layers {
  Block(const ChainProblem& of, const Config& config)
      : Layers(of),
        chain(of),
        uses_mma(config.word("depthwise") == "mma"),
        thread_rows(config.number("thread_rows")),
        thread_columns(config.number("thread_columns")),
        chunk(config.number("chunk_channels")),
        warps(config.number("warps")),
        split(config.number("channel_split")),
        height(round_up(even_tile(y.output(), config.number("tile_height")), thread_rows)),
        width(round_up(even_tile(x.output(), config.number("tile_width")), thread_columns)) {
    // The arrangement of warps in which the projection loads the fewest fragments.
    const auto cost = [&](i64 across) {
      return (ceil_div(output_tiles(), warps / across) + 1) * (ceil_div(project_units(), across) + 1);
    };
    for (i64 across = 2; across <= warps && warps % across == 0; across *= 2)
      filter_warps = cost(across) < cost(filter_warps) ? across : filter_warps;
    lay_out();
  }

  i64 patch_height() const { return (height - 1) * y.stride + y.filter; }
  i64 patch_width() const { return (width - 1) * x.stride + x.filter; }
  i64 patch_row_pixels() const { return uses_mma ? Quads::row_pixels(patch_width()) : patch_width(); }
  i64 patch_pitch() const {
    return uses_mma || expand != nullptr ? Quads::pixel_bytes(chunk * element_bytes / 2) : element_bytes * chunk;
  }
  Quads quads() const { return {height, width, y.filter, x.filter, slots()}; }
  // The part of the patch that the image can fill.
  i64 window_height() const { return std::min(patch_height(), y.size.most()); }
  i64 window_width() const { return std::min(patch_width(), x.size.most()); }
  Size image_tiles() const { return ceil_div(y.output(), height) * ceil_div(x.output(), width); }
  Size blocks() const { return depthwise.batch * image_tiles() * split; }
  i64 chunks() const { return ceil_div(depthwise.filters, chunk); }
  i64 pieces() const { return height / thread_rows * (width / thread_columns); }
  i64 slots() const { return uses_mma ? 8 * warps / chunk : std::min(64 * warps / chunk, pieces()); }
  i64 columns_read() const { return (thread_columns - 1) * x.stride + x.filter; }
  i64 rows_read() const { return (thread_rows - 1) * y.stride + y.filter; }
  i64 input_tiles() const { return ceil_div(window_height() * window_width(), 16); }
  i64 expand_steps() const { return expand != nullptr ? ceil_div(i64{expand->channels} * element_bytes, 32) : 0; }
  i64 output_tiles() const { return ceil_div(height * width, 16); }
  i64 project_units() const { return project != nullptr ? ceil_div(i64{project->filters}, 16) : 0; }
  i64 warp_tiles() const { return ceil_div(output_tiles(), warps / filter_warps); }
  i64 warp_units() const { return ceil_div(project_units(), filter_warps); }
  i64 project_sums() const { return 8 * warp_tiles() * warp_units(); }
  bool merges_moments() const { return chain.moments && image_tiles().most() > 1; }

  i64 registers() const {
    const i64 open_rows = std::min(thread_rows, ceil_div(y.filter, y.stride));
    const i64 convolving = uses_mma ? quads().registers() + 8 * depthwise.epilogue.bias_tables()
                                    : 2 * (depthwise.taps() + open_rows * thread_columns) + columns_read();
    const i64 targets = expand != nullptr ? 2 * ceil_div(input_tiles(), warps) : 0;
    return 26 + project_sums() + targets + std::max<i64>(convolving, expand != nullptr ? 48 : 0);
  }
  i64 resident(const Device& device) const {
    return std::min(resident_blocks(device, {32 * warps, registers(), shared_bytes}),
                    ceil_div(blocks().typical(), device.multiprocessors));
  }

  void lay_out() {
    i64 end = 0;
    const auto take = [&](i64 bytes) { return std::exchange(end, end + bytes); };
    const i64 input_row = 32 * expand_steps() + 16;
    const i64 result_row = element_bytes * chunk + 16;
    const i64 patch_bytes = (patch_height() * patch_row_pixels() + 1) * patch_pitch();
    depthwise_weights = take(element_bytes * chunk * depthwise.taps());
    depthwise_terms = take(8 * chunk);
    project_weights = take(16 * project_units() * result_row);
    if (expand != nullptr) {
      expand_weights = take(chunk * input_row);
      expand_terms = take(8 * chunk);
    } else {
      patch = take(patch_bytes);
    }
    stage_bytes = end;
    if (chunks() > 1) take(stage_bytes);
    if (expand != nullptr) {
      patch = take(patch_bytes);
      input = take(16 * input_tiles() * input_row);
    }
    result = take(16 * output_tiles() * result_row);
    totals = take(chain.moments ? 4 * slots() * chunk : 0);
    shared_bytes = end;
  }

  const ChainProblem& chain;
  const ProductProblem& depthwise = chain.layers[middle];
  const Axis &y = depthwise.axes[0], &x = depthwise.axes[1];
  i64 element_bytes = size_of(chain.dtype());
  bool uses_mma;  // for the depthwise layer
  i64 thread_rows, thread_columns, chunk, warps, split, height, width;
  i64 filter_warps = 1;
  // Offsets in a stage, or in shared memory.
  i64 depthwise_weights = 0, depthwise_terms = 0, project_weights = 0, expand_weights = 0, expand_terms = 0;
  i64 patch = 0, input = 0, result = 0, totals = 0, stage_bytes = 0, shared_bytes = 0;
};

double finishing_instructions(const ProductProblem& layer) {
  return 2.5 + 3 * real(special_functions_of(layer.epilogue));
}

// The instructions of one chunk: those of all warps, and those that the busiest runs one after another.
struct ChunkCost {
  explicit ChunkCost(const Block& block) {
    const double units = real(block.chunk) / 16;
    if (block.expand != nullptr) {
      const double steps = real(block.expand_steps());
      add(block.input_tiles(), block.warps,
          steps * (1 + units * (1 + 2 * kMmaInstructions)) + units * (8 * finishing_instructions(*block.expand) + 4));
      special += real(block.input_tiles() * special_functions_of(block.expand->epilogue)) * units * 8;
    }
    block.uses_mma ? add_mma_depthwise(block) : add_fma_depthwise(block);
    if (block.project == nullptr)
      add(ceil_div(block.height * block.width * block.chunk, 256), block.warps, kCopyInstructions);
    add(block.warps, block.warps,
        units * (real(block.warp_tiles() + block.warp_units()) + real(block.project_sums()) / 4 * kMmaInstructions));
    add(ceil_div(block.stage_bytes, 512) + 2 * block.warps, block.warps, kCopyInstructions);
  }

  void add_mma_depthwise(const Block& block) {
    const Quads quads = block.quads();
    const i64 busy_warps = block.slots() * block.chunk / 8;
    const double outputs = real(quads.lane_outputs());
    // Each word of a load is moved to where mma.sync wants it.
    add(busy_warps, block.warps,
        2 * real(quads.weight_registers()) + 5 * real(quads.loads()) + kMmaInstructions * quads.multiplies() +
            outputs * (finishing_instructions(block.depthwise) + 0.5) + 40);
    special += real(busy_warps * special_functions_of(block.depthwise.epilogue)) * outputs;
  }

  void add_fma_depthwise(const Block& block) {
    const double outputs = real(2 * block.thread_rows * block.thread_columns);
    const double piece = 3 * real(block.rows_read() * block.columns_read()) +
                         outputs * (real(block.depthwise.taps()) + finishing_instructions(block.depthwise) + 0.5);
    const i64 busy_warps = ceil_div(block.slots() * block.chunk, 64);
    const i64 passes = ceil_div(block.pieces(), block.slots());
    add(busy_warps, block.warps, 3 * real(block.depthwise.taps()) + 20);
    all += real(ceil_div(block.pieces() * block.chunk, 64)) * piece;
    longest += real(passes) * piece;
    special +=
        real(ceil_div(block.pieces() * block.chunk, 64) * special_functions_of(block.depthwise.epilogue)) * outputs;
  }

  void add(i64 items, i64 warps, double instructions) {
    all += real(items) * instructions;
    longest += real(ceil_div(items, warps)) * instructions;
  }

  double all = 0, longest = 0, special = 0;
};

Prediction predict(const Block& block, const Device& device) {
  const ChunkCost chunk(block);
  const double chunks = real(ceil_div(block.chunks(), block.split));
  const double input_copies = real(block.input_tiles() * block.expand_steps()) / real(block.warps);
  const double ends = kBlockInstructions + input_copies * kCopyInstructions + 6 * real(block.project_sums());
  const i64 each = ceil_div(block.blocks().typical(), device.multiprocessors);
  const i64 resident = block.resident(device);
  Prediction prediction{
      .waves = ceil_div(each, resident),
      .resident_blocks = resident,
      .arithmetic = real(each) * overlapped({(chunks * chunk.all + ends * real(block.warps)) / kIssuedPerCycle,
                                             chunks * chunk.special * kSpecialFunctionCycles}),
      .dram = block.chain.least_traffic_bytes() * device.clock_ghz / device.dram_gbps,
      .l2 = real(each) * chunks * real(block.stage_bytes) / kL2BytesPerCycle};
  prediction.waiting =
      (real(each) / real(resident) + real(prediction.waves)) / 2 *
      (kBlockCycles + chunks * kChunkCycles + kCyclesPerOwnInstruction * (chunks * chunk.longest + ends));
  prediction.us =
      kernel_us(device, overlapped({prediction.arithmetic, prediction.dram, prediction.l2, prediction.waiting}));
  if (block.merges_moments()) prediction.add_launches(merging_us(block.chain, device, block.image_tiles()));
  return prediction;
}

Assessment assess(const ChainProblem& chain, const Device& device, const Config& config) {
  const auto within = [&](std::string_view name, i64 most) {
    return config.number(name) >= 1 && config.number(name) <= most;
  };
  if (!within("tile_height", 64) || !within("tile_width", 64) || !within("thread_rows", 8) ||
      !within("thread_columns", 8) || !within("chunk_channels", 64) ||
      config.number("chunk_channels") * size_of(chain.dtype()) % 32 != 0 || !within("warps", 16) ||
      config.number("warps") < 2 || !within("channel_split", 64) ||
      (config.word("depthwise") != "fma" && config.word("depthwise") != "mma")) {
    return {.refusal = kOutOfRange};
  }
  const Block block(chain, config);
  if (block.uses_mma) {
    if (chain.has_levels()) return {.refusal = "depthwise=mma needs f16 or bf16"};
    const auto suits = [](const Axis& axis) { return axis.stride == 1 && Quads::suits_filter(axis.filter); };
    if (!suits(block.y) || !suits(block.x) || block.thread_rows != 2 || block.thread_columns != 2)
      return {.refusal = "depthwise=mma needs stride 1, an odd filter, and 2 thread_rows and thread_columns"};
    if (!block.quads().fits()) return {.refusal = kTooFewWarps};
  }
  if (block.split > (block.project != nullptr ? 1 : block.chunks())) return {.refusal = kSplitTooFine};
  if (block.blocks().most() > kMostBlocks) return {.refusal = kTooManyBlocks};
  if (block.shared_bytes > device.shared_per_block) return {.refusal = kTooMuchShared};
  if (block.project_sums() > kMostProjectSums || block.resident(device) == 0 ||
      (block.expand != nullptr && block.input_tiles() > kMostExpandTiles * block.warps)) {
    return {.refusal = kTooManyRegisters};
  }
  if (2 * block.thread_rows * block.thread_columns * block.depthwise.taps() > kMostUnrolledProducts)
    return {.refusal = "unrolls too much code"};
  // Limits of 7 and 8, or 14 and 16, often give the same tile.
  const auto repeats = [&](const Axis& axis, i64 limit) {
    return limit % 8 == 0 && smaller_tile_suffices(axis.output(), limit, limit / 8);
  };
  const auto overhangs = [&](const Axis& axis, i64 limit) { return limit >= 2 * axis.output().typical() && limit > 7; };
  const i64 rows = config.number("tile_height");
  const i64 columns = config.number("tile_width");
  const bool is_wasteful =
      repeats(block.y, rows) || repeats(block.x, columns) || overhangs(block.y, rows) || overhangs(block.x, columns);
  return {.waste = is_wasteful ? kTileTooLarge : "",
          .prediction = predict(block, device),
          .shared_bytes = block.shared_bytes,
          .takes_only_pointers = !block.merges_moments()};
}

void add_layer(Kernel& kernel, const ChainProblem& chain, size_t layer, const std::string& name,
               std::string_view type) {
  kernel.prelude += fmt::format("using {} = Layer{};\n", type, layer);
  add_chain_tensor(kernel, name + "_weights", chain, Role::weights, layer);
  add_chain_tensor(kernel, name + "_bias", chain, Role::bias, layer);
}

Kernel kernel_of(const Block& block, const Device& device) {
  const ChainProblem& chain = block.chain;
  const ProductProblem& last = chain.layers.back();
  Kernel kernel = kernel_for(chain);
  kernel.headers = {block.expand != nullptr ? "inverted_residual/expand.cuh" : "inverted_residual/copy.cuh",
                    block.uses_mma ? "inverted_residual/mma_depthwise.cuh" : "inverted_residual/fma_depthwise.cuh",
                    block.project != nullptr ? "inverted_residual/project.cuh" : "inverted_residual/store.cuh",
                    "inverted_residual/kernel.cuh"};
  kernel.add_constants({{"warps", block.warps},
                        {"filter_warps", block.filter_warps},
                        {"tile_height", block.height},
                        {"tile_width", block.width},
                        {"thread_rows", block.thread_rows},
                        {"thread_columns", block.thread_columns},
                        {"chunk_channels", block.chunk},
                        {"channel_split", block.split},
                        {"height", block.y.size},
                        {"width", block.x.size},
                        {"out_height", block.y.output()},
                        {"out_width", block.x.output()},
                        {"window_height", block.window_height()},
                        {"window_width", block.window_width()},
                        {"merges_moments", block.merges_moments()},
                        {"patch_height", block.patch_height()},
                        {"patch_width", block.patch_width()},
                        {"patch_row_pixels", block.patch_row_pixels()},
                        {"patch_pitch", block.patch_pitch()},
                        {"input_pitch", pitch_or(chain.layers[0].pitch.a, chain.layers[0].channels)},
                        {"residual_pitch", pitch_or(last.pitch.residual, last.filters)},
                        {"output_pitch", pitch_or(last.pitch.out, last.filters)},
                        {"has_mean", chain.moments.has_value()},
                        format_constant("moments_format", chain.moments ? chain.moments->dtype : DataType::f32),
                        {"stage_bytes", block.stage_bytes},
                        {"depthwise_weights_offset", block.depthwise_weights},
                        {"depthwise_terms_offset", block.depthwise_terms},
                        {"project_weights_offset", block.project_weights},
                        {"expand_weights_offset", block.expand_weights},
                        {"expand_terms_offset", block.expand_terms},
                        {"patch_offset", block.patch},
                        {"input_offset", block.input},
                        {"result_offset", block.result},
                        {"totals_offset", block.totals}});
  add_chain_tensor(kernel, "input", chain, Role::input);
  if (block.expand != nullptr) add_layer(kernel, chain, 0, "expand", "Expand");
  add_layer(kernel, chain, block.middle, "depthwise", "Depthwise");
  if (block.project != nullptr) add_layer(kernel, chain, block.middle + 1, "project", "Project");
  add_chain_tensor(kernel, "residual", chain, Role::residual, chain.layers.size() - 1);
  add_chain_tensor(kernel, "output", chain, Role::output, chain.layers.size() - 1);
  add_chain_tensor(kernel, "mean", chain, Role::mean);
  kernel.launch.grid[0] = block.blocks();
  kernel.launch.block[0] = 32 * block.warps;
  kernel.launch.shared_bytes = block.shared_bytes;
  kernel.resident_blocks = block.resident(device);
  return kernel;
}

// A depthwise layer with a pointwise layer before it, after it or both, or with the mean of its outputs.
class InvertedResidualFamily final : public DirectFamily {
 public:
  std::string_view name() const override { return "inverted_residual"; }

  bool takes(const Problem& problem) const override {
    const auto* chain = problem.as<ChainProblem>();
    if (chain == nullptr || is_float8(chain->dtype()) || chain->layers.back().out_dtype != chain->dtype() ||
        *chain != ChainProblem{.layers = chain->layers, .moments = chain->moments})
      return false;
    const auto [middle, expand, project] = Layers(*chain);
    if (middle > 1 || middle == chain->layers.size() || middle + 2 < chain->layers.size()) return false;
    const ProductProblem& depthwise = chain->layers[middle];
    const auto is_usual = [](const Axis& axis) { return axis.dilation == 1 && axis.stride <= 2; };
    return depthwise.axes.size() == 2 && std::ranges::all_of(depthwise.axes, is_usual) &&
           depthwise.taps() <= kMostTaps && depthwise.filters % 8 == 0 && !depthwise.epilogue.residual &&
           std::max(depthwise.a_elements().most() / i64{depthwise.channels},
                    (image_pixels(depthwise) * depthwise.filters).most()) < kMostBlocks / 4 &&
           (expand == nullptr || (is_pointwise(*expand) && expand->channels % 8 == 0 && !expand->epilogue.residual)) &&
           (project == nullptr || (is_pointwise(*project) && project->filters % 8 == 0)) &&
           (!chain->moments || (project == nullptr && !chain->moments->with_variance));
  }

  Assessor assessor(const Problem& problem, const Device& device) const override {
    return
        [&chain = *problem.as<ChainProblem>(), &device](const Config& config) { return assess(chain, device, config); };
  }

  Recipe build(const Problem& problem, const Device& device, const Config& config) const override {
    const Block block(*problem.as<ChainProblem>(), config);
    Recipe recipe{.kernels = {kernel_of(block, device)}};
    if (!block.merges_moments()) {
      recipe.kernels[0].null_members.emplace_back("partial_moments", "char");
      return recipe;
    }
    const Pointer partial_moments{Buffer::workspace};
    recipe.kernels[0].add_argument("partial_moments", "char", partial_moments);
    recipe.kernels.push_back(merging_kernel(block.chain, block.image_tiles(), partial_moments));
    recipe.workspace_bytes = partial_moments_bytes(block.chain, block.image_tiles());
    return recipe;
  }
};

}  // namespace

const DirectFamily& inverted_residual_family() {
  static const InvertedResidualFamily family;
  return family;
}

}  // namespace convtune
