#include "space/lowering.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "space/cost.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr i64 kHelperThreads = 256;
constexpr i64 kWorkspaceAlignment = 256;
constexpr i64 kPrefetchPerBlock = 32768;
constexpr double kShortKernelUs = 8;

bool is_cut_into_patches(const Axis& axis) {
  return axis.filter > 1 && axis.stride == axis.filter && axis.dilation == 1 && axis.pad_begin + axis.pad_end == 0 &&
         axis.size % axis.filter == 0;
}

bool can_fold(const Problem& problem) {
  return problem.groups == 1 && problem.channels < 64 && is_cut_into_patches(problem.width());
}

// The same memory, seen with a patch's row as one pixel and, if it can be, each row of patches as an image.
Problem folded(Problem problem) {
  Axis& y = problem.axes.front();
  Axis& x = problem.axes.back();
  problem.channels *= x.filter;
  x = Axis{.size = x.output()};
  if (is_cut_into_patches(y) && problem.batch * y.output() <= kMostBlocks) {
    problem.batch *= y.output();
    y = Axis{.size = y.filter, .filter = y.filter};
  }
  return problem;
}

template <class Visit>
void for_each_pointer(Kernel& kernel, Visit visit) {
  for (Argument& argument : kernel.launch.arguments) {
    if (auto* pointer = std::get_if<Pointer>(&argument.value)) visit(*pointer);
    if (auto* map = std::get_if<TensorMap>(&argument.value)) visit(map->base);
  }
}

// Restates sizes in terms of the user's batch, of which each image became `images` images.
void rescale_batch(Recipe& recipe, i64 images) {
  recipe.workspace_bytes.per_batch *= images;
  for (Kernel& kernel : recipe.kernels) {
    for (Size& size : kernel.launch.grid) size.per_batch *= images;
    for_each_pointer(kernel, [&](Pointer& pointer) { pointer.offset.per_batch *= images; });
    for (Argument& argument : kernel.launch.arguments) {
      if (auto* map = std::get_if<TensorMap>(&argument.value)) {
        for (Size& size : map->dims) size.per_batch *= images;
      }
    }
  }
}

// Hands out aligned pieces of the workspace.
class Workspace {
 public:
  Pointer take(i64 fixed_bytes, i64 bytes_per_image) {
    const Pointer start{Buffer::workspace, size_};
    size_.constant += round_up(fixed_bytes, kWorkspaceAlignment);
    size_.per_batch += round_up(bytes_per_image, kWorkspaceAlignment);
    return start;
  }
  Size size() const { return size_; }

 private:
  Size size_{};
};

Kernel adding_kernel(const Problem& problem, i64 partial_sums) {
  const i64 vector = std::min<i64>(4, vector_width(problem.filters));
  Kernel kernel = kernel_for(problem);
  kernel.headers = {"lowering/add_partial_sums.cuh"};
  kernel.add_constants({{"split_k", partial_sums}, {"vector", vector}});
  if (problem.epilogue.bias) kernel.add_argument("bias", "const Half", Pointer{Buffer::bias});
  kernel.add_argument("partial_sums", "const float", Pointer{Buffer::workspace});
  add_output(kernel);
  kernel.launch.suffix = "_add_partial_sums";
  kernel.launch.block[0] = kHelperThreads;
  kernel.launch.grid[0] = {.per_batch = problem.image_pixels() * problem.filters, .divisor = vector * kHelperThreads};
  return kernel;
}

// Makes the launch that pads channels, and points the core at its results.
Kernel padding_kernel(const Problem& problem, const Problem& padded, Workspace& workspace, Kernel& core) {
  constexpr i64 kVectorsPerThread = 2;
  const i64 vector = vector_width(padded.group_channels());
  const i64 per_block = kHelperThreads * kVectorsPerThread * vector;
  const i64 weight_blocks = ceil_div(padded.weight_elements(), per_block);
  const i64 image = padded.input_elements() / padded.batch;
  const Pointer weights = workspace.take(2 * padded.weight_elements(), 0);
  const Pointer input = workspace.take(0, 2 * image);
  for_each_pointer(core, [&](Pointer& pointer) {
    if (pointer.buffer == Buffer::a) pointer = input;
    if (pointer.buffer == Buffer::b) pointer = weights;
  });

  Kernel kernel = kernel_for(problem);
  kernel.headers = {"lowering/pad_channels.cuh"};
  kernel.add_constants({{"padded_channels", padded.group_channels()},
                        {"vector", vector},
                        {"vectors_per_thread", kVectorsPerThread},
                        {"weight_blocks", weight_blocks}});
  add_operands(kernel, problem);
  kernel.add_argument("padded_input", "Half", input);
  kernel.add_argument("padded_weights", "Half", weights);
  kernel.launch.suffix = "_pad_channels";
  kernel.launch.block[0] = kHelperThreads;
  kernel.launch.grid[0] = {.constant = weight_blocks, .per_batch = image, .divisor = per_block};
  return kernel;
}

// While the kernel before it finishes, a kernel may ask L2 for the start of its tensors. That hides DRAM's latency and
// fills a gap in its traffic, but only delays the first loads of a kernel that the tensor cores limit.
void plan_prefetch(Kernel& kernel, const Problem& problem, const Device& device, bool overlaps_previous_call) {
  const double tensor_us = problem.flops() / device.tensor_tflops / 1e6;
  const bool limited_by_arithmetic =
      tensor_us > kShortKernelUs && tensor_us > 1.25 * problem.least_traffic_bytes() / device.dram_gbps / 1e3;
  const i64 blocks = std::min<i64>(kernel.launch.grid[0].at(problem.batch) * kernel.launch.grid[1].at(problem.batch),
                                   device.multiprocessors);
  const i64 most = overlaps_previous_call && !limited_by_arithmetic ? blocks * kPrefetchPerBlock : 0;
  const auto start_of = [](i64 elements, i64 limit) { return std::min(limit, 2 * elements / 16 * 16); };
  const auto skips_input = [](const Axis& axis) { return axis.stride > axis.reach(); };
  const bool mostly_unread =
      std::any_of(problem.axes.begin(), problem.axes.end(), skips_input) && 2 * problem.input_elements() > most;
  kernel.add_constants({{"prefetching_blocks", blocks},
                        {"prefetch_input_bytes", mostly_unread ? 0 : start_of(problem.input_elements(), most)},
                        {"prefetch_weight_bytes", start_of(problem.weight_elements(), 2 * most)},
                        {"prefetch_bias_bytes", problem.epilogue.bias ? start_of(problem.filters, most) : 0}});
}

}  // namespace

Lowering Lowering::of(const Config& config) {
  return {config.number_or("fold_patches", 0) != 0, config.number_or("pad_channels", 0)};
}

void Lowering::record_in(Config& config) const {
  if (fold_patches) config.set("fold_patches", 1);
  if (pad_channels != 0) config.set("pad_channels", pad_channels);
}

Problem Lowering::core_problem(const Problem& problem) const {
  Problem core = fold_patches ? folded(problem) : problem;
  if (pad_channels != 0) core.channels = pad_channels * core.groups;
  return core;
}

double Lowering::added_us(const Problem& problem, const Device& device) const {
  if (pad_channels == 0) return 0;
  const Problem core = core_problem(problem);
  return streaming_us(device, 2 * real(problem.input_elements() + problem.weight_elements() + core.input_elements() +
                                       core.weight_elements()));
}

std::vector<Lowering> lowerings_of(const Problem& problem) {
  std::vector<Lowering> lowerings;
  for (const bool fold : {false, true}) {
    if (fold && !can_fold(problem)) continue;
    lowerings.push_back({fold, 0});
    const i64 channels = lowerings.back().core_problem(problem).group_channels();
    if (channels == 1 && problem.groups > 1) continue;
    if (channels == 3) lowerings.push_back({fold, 4});
    if (channels % 8 != 0 && round_up(channels, 8) * problem.groups <= kMostBlocks)
      lowerings.push_back({fold, round_up(channels, 8)});
  }
  return lowerings;
}

Recipe lower(const Problem& problem, const Device& device, const Candidate& candidate) {
  const Family& family = family_named(candidate.family);
  const Lowering lowering = Lowering::of(candidate.config);
  const bool dependent = candidate.config.number_or("dependent_launch", 0) != 0;
  const auto refuse_if = [&](Reason reason) {
    if (!reason.empty())
      throw BadInput(fmt::format("{} cannot take {}: {}", family.name(), to_string(candidate.config), reason));
  };
  const std::vector<Lowering> possible = lowerings_of(problem);
  refuse_if(std::find(possible.begin(), possible.end(), lowering) == possible.end() ? kOutOfRange : "");
  refuse_if(!family.runs_on(device) || (dependent && !device.has_dependent_launch()) ? kWrongArchitecture : "");
  const Problem core_problem = lowering.core_problem(problem);
  refuse_if(family.misfit(core_problem));
  refuse_if(family.assess(core_problem, device, candidate.config).refusal);

  Core core = family.build(core_problem, device, candidate.config);
  const Problem unpadded = Lowering{lowering.fold_patches, 0}.core_problem(problem);
  Recipe recipe;
  Workspace workspace;
  if (core.partial_sums > 1) workspace.take(0, 4 * core.partial_sums * core_problem.image_pixels() * problem.filters);
  if (lowering.pad_channels != 0)
    recipe.kernels.push_back(padding_kernel(unpadded, core_problem, workspace, core.kernel));
  recipe.kernels.push_back(std::move(core.kernel));
  if (core.partial_sums > 1) recipe.kernels.push_back(adding_kernel(core_problem, core.partial_sums));
  recipe.workspace_bytes = workspace.size();

  for (Kernel& kernel : recipe.kernels) {
    kernel.launch.dependent = dependent;
    // An output larger than L2 cannot stay there for its reader, so it should not push the operands out either.
    const bool stream_output = &kernel == &recipe.kernels.back() && 2 * problem.output_elements() > device.l2_bytes;
    kernel.launch.dynamic_shared = kernel.launch.shared_bytes > device.static_shared_limit();
    kernel.add_constants({{"arch", i64{device.arch}},
                          {"dependent_launch", dependent},
                          {"stream_output", stream_output},
                          {"shared_bytes", kernel.launch.shared_bytes}});
    plan_prefetch(kernel, unpadded, device, dependent && &kernel == &recipe.kernels.front());
  }
  rescale_batch(recipe, core_problem.batch / problem.batch);
  return recipe;
}

}  // namespace convtune
