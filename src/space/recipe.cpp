#include "space/recipe.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "space/chain_kernel.hpp"
#include "space/cost.hpp"
#include "space/family.hpp"
#include "space/lowering.hpp"
#include "space/merged_phases.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr i64 kPrefetchPerBlock = 32768;
constexpr double kShortKernelUs = 8;

// Restates sizes in terms of the user's batch, of which each image became `images` images.
void rescale_batch(Launch& launch, i64 images) {
  const auto rescale = [&](Dim& size) { size = size.with(kBatchName, Dim::batch() * images); };
  std::ranges::for_each(launch.grid, rescale);
  for (Argument& argument : launch.arguments) {
    if (auto* map = std::get_if<TensorMap>(&argument.value)) std::ranges::for_each(map->dims, rescale);
    if (auto* scalar = std::get_if<Scalar>(&argument.value)) rescale(scalar->value);
  }
}

Kernel adding_kernel(const Product& product, const Device& device, i64 shares, const Pointer& partial_sums) {
  const i64 vector = std::min<i64>(4, product.store_vector());
  const Size vectors = product.output.elements() / vector;
  // Few outputs with many shares are added by several threads each.
  i64 adders = 1;
  while (adders < 16 && 8 * adders <= shares && vectors.typical() * adders < i64{512} * device.multiprocessors)
    adders *= 2;
  const i64 columns = std::max<i64>(16, 256 / adders);

  Kernel kernel = kernel_for(product);
  kernel.headers = {"lowering/add_partial_sums.cuh"};
  kernel.add_constants({{"shares", shares}, {"vector", vector}, {"adders", adders}});
  add_terms(kernel, product);
  kernel.add_argument("partial_sums", "const Sum", partial_sums);
  add_output(kernel, product);
  kernel.launch.suffix = "_add_partial_sums";
  kernel.launch.block = {columns, adders, 1};
  kernel.launch.grid[0] =
      ceil_div(product.dynamic_batch ? Dim::batch() * (vectors / product.batch()) : Dim(vectors), columns);
  kernel.launch.shared_bytes = adders > 1 ? 4 * vector * columns * adders : 0;
  return kernel;
}

Product without_terms(Product product) {
  product.epilogue.bias = product.epilogue.scale = false;
  return product;
}

// While the kernel before it finishes, a kernel may ask L2 for the start of its tensors. That hides DRAM's latency and
// fills a gap in its traffic, but only delays the first loads of a kernel that the tensor cores limit.
void plan_prefetch(Kernel& kernel, const Product& product, const Device& device, std::span<const NamedSize> sizes,
                   bool overlaps_previous_call) {
  const double tensor_us = arithmetic_us(product.flops(), product.dtype, device);
  const bool limited_by_arithmetic =
      tensor_us > kShortKernelUs && tensor_us > 1.25 * traffic_us(product.least_traffic_bytes(), device);
  const i64 blocks =
      std::min<i64>(kernel.launch.grid[0].at(sizes) * kernel.launch.grid[1].at(sizes), device.multiprocessors);
  const i64 most = overlaps_previous_call && !limited_by_arithmetic && !product.varies_beyond_pixels()
                       ? blocks * kPrefetchPerBlock
                       : 0;
  // A part of a tensor is of use only if the first blocks read that part first.
  const auto start_of = [](i64 bytes, i64 limit, bool read_in_order) {
    return read_in_order || bytes <= limit ? std::min(limit, bytes / 16 * 16) : 0;
  };
  const auto skips_input = [](const Sweep& axis) { return axis.step() > axis.reach(); };
  const bool input_in_order = !product.wgrad && !product.has_input_pitch() &&
                              std::none_of(product.axes.begin(), product.axes.end(), skips_input);
  const Epilogue& epilogue = product.epilogue;
  const i64 term_bytes = epilogue.bias_tables() * size_of(epilogue.bias_dtype(product.out_dtype));
  kernel.add_constants(
      {{"prefetching_blocks", blocks},
       {"prefetch_input_bytes", start_of(product.input_bytes().typical(), most, input_in_order)},
       {"prefetch_weight_bytes", start_of(product.weights.bytes().typical(), 2 * most, !product.wgrad)},
       {"prefetch_bias_bytes", start_of(term_bytes * product.terms(), most, true)}});
}

Assessment assess_candidate(const Problem& problem, const Device& device, const Candidate& candidate) {
  const Family& family = family_named(candidate.family);
  if (!family.takes(problem)) return {.refusal = kAnotherKind};
  const bool dependent = candidate.config.number_or("dependent_launch", 0) != 0;
  if (!family.runs_on(device) || (dependent && !device.has_dependent_launch())) return {.refusal = kWrongArchitecture};
  if (const auto* direct = dynamic_cast<const DirectFamily*>(&family))
    return direct->assessor(problem, device)(candidate.config);

  const auto& product_family = dynamic_cast<const ProductFamily&>(family);
  const Steps steps = Lowering::of(candidate.config).steps(problem);
  if (const Reason misfit = product_family.refusal_of(steps.core); !misfit.empty()) return {.refusal = misfit};
  Assessment assessment = product_family.assess(steps.core, device, candidate.config);
  assessment.prediction.add_launches(steps.copying_us(device));
  return assessment;
}

bool copies_constants(const Repack& copy) { return copy.from.buffer == Buffer::b || copy.from.buffer == Buffer::bias; }

void take_prepacked(Steps& steps) {
  size_t count = 0;
  for (const Repack& copy : steps.before) {
    if (copies_constants(copy))
      (copy.from.buffer == Buffer::b ? steps.core.weights.at : steps.core.bias) = Pointer{tensor_buffer(count++)};
  }
  std::erase_if(steps.before, copies_constants);
}

// The kernel ends only after the one before it, so that the next one's wait covers both.
void run_beside_previous(Kernel& kernel) {
  kernel.add_constants({{kBesideParameter, true}});
  kernel.root = "run_beside_previous";
  kernel.code += fmt::format(
      "__device__ __forceinline__ void {}(const Tensors& tensors, Address shared) {{\n  run(tensors, shared);\n"
      "  if (blockIdx.x + blockIdx.y + blockIdx.z == 0) wait_for_previous_kernel();\n}}\n",
      kernel.root);
}

Recipe lower_product(const ProductFamily& family, const Problem& problem, const Device& device,
                     const Candidate& candidate, bool dependent) {
  const Lowering lowering = Lowering::of(candidate.config);
  const bool dynamic = is_dynamic(candidate.config);
  Steps steps = lowering.steps(problem, dynamic);
  if (candidate.config.number_or(kPrepackedParameter, 0) != 0) take_prepacked(steps);
  const Product& product = steps.core;
  Core core = family.build(product, device, candidate.config);
  const Pointer partial_sums =
      steps.take_workspace(core.shares > 1 ? 4 * core.shares * product.output.elements() : Size(0));
  if (core.shares > 1) core.kernel.add_argument("partial_sums", "Sum", partial_sums);
  const Pointer partial_moments =
      steps.take_workspace(product.has_moments() ? partial_moments_bytes(*product.chain, core.moment_parts) : Size(0));
  if (product.has_moments()) core.kernel.add_argument("partial_moments", "char", partial_moments);
  Product given = Lowering().steps(problem).core;
  Recipe recipe{
      .kernels = {}, .batch = given.varies() ? 1 : i64{given.batch()}, .workspace_bytes = steps.workspace_bytes};
  given.dynamic_batch = product.dynamic_batch;
  if (!steps.before.empty()) {
    recipe.kernels.push_back(repack_kernel(steps.before, product, "_repack"));
    add_operands(recipe.kernels.back(), given);  // to prefetch them
  }
  recipe.kernels.push_back(std::move(core.kernel));
  if (core.shares > 1) recipe.kernels.push_back(adding_kernel(product, device, core.shares, partial_sums));
  if (product.has_moments())
    recipe.kernels.push_back(merging_kernel(*product.chain, core.moment_parts, partial_moments));
  if (lowering.merge_phases && merging_spreads_nan(given)) {
    recipe.kernels.push_back(recomputing_repack_kernel(steps.after.at(0), given, "_repack_output"));
  } else if (!steps.after.empty()) {
    recipe.kernels.push_back(repack_kernel(steps.after, product, "_repack_output"));
  }

  std::vector<NamedSize> typical = typical_values(given.input.elements() + given.weights.elements());
  typical.push_back({kBatchName, recipe.batch});
  for (Kernel& kernel : recipe.kernels) {
    // An output larger than L2 cannot stay there for its reader, so it should not push the operands out either.
    const bool stream_output = &kernel == &recipe.kernels.back() && product.output_bytes().typical() > device.l2_bytes;
    kernel.add_constants({{"stream_output", stream_output},
                          {"input_image_bytes", given.input.bytes() / product.batch()}});  // of the caller's tensor
    if (dynamic) kernel.add_argument(std::string(kBatchArgument), "int", Scalar{Dim::batch()});
    if (!given.varies()) rescale_batch(kernel.launch, product.batch() / recipe.batch);
    const bool first = &kernel == &recipe.kernels.front();
    plan_prefetch(kernel, first && !steps.before.empty() ? without_terms(given) : product, device, typical,
                  dependent && first);
    if (candidate.config.number_or(kBackwardsParameter, 0) != 0)
      kernel.add_constants({{"prefetch_input_bytes", i64{0}}});
  }
  return recipe;
}

}  // namespace

Recipe lower(const Problem& problem, const Device& device, const Candidate& candidate) {
  require_types(problem, device);
  const Family& family = family_named(candidate.family);
  const auto refuse_if = [&](Reason reason) {
    if (!reason.empty())
      throw BadInput(fmt::format("{} cannot take {}: {}", family.name(), to_string(candidate.config), reason));
  };
  const std::vector<Lowering> possible = lowerings_of(problem);
  refuse_if(std::find(possible.begin(), possible.end(), Lowering::of(candidate.config)) == possible.end() ? kOutOfRange
                                                                                                          : "");
  if (is_dynamic(candidate.config)) require_dynamic_batch(problem);
  refuse_if(assess_candidate(problem, device, candidate).refusal);
  const bool dependent = candidate.config.number_or("dependent_launch", 0) != 0;
  const auto* direct = dynamic_cast<const DirectFamily*>(&family);
  Recipe recipe = direct != nullptr ? direct->build(problem, device, candidate.config)
                                    : lower_product(dynamic_cast<const ProductFamily&>(family), problem, device,
                                                    candidate, dependent);
  for (Kernel& kernel : recipe.kernels) {
    kernel.launch.dependent = dependent;
    kernel.launch.dynamic_shared = kernel.launch.shared_bytes > device.static_shared_limit();
    kernel.add_constants({{"arch", i64{device.arch}},
                          {"dependent_launch", dependent},
                          {"backwards", candidate.config.number_or(kBackwardsParameter, 0) != 0},
                          {"shared_bytes", kernel.launch.shared_bytes}});
  }
  if (dependent && candidate.config.number_or(kBesideParameter, 0) != 0) run_beside_previous(recipe.kernels.front());
  return recipe;
}

std::vector<ConstantCopy> constant_copies(const Problem& problem, const Candidate& candidate) {
  if (problem.as<ProductProblem>() == nullptr) return {};
  const Steps steps = Lowering::of(candidate.config).steps(problem);
  const Product& core = steps.core;
  const i64 term_bytes = core.epilogue.bias_tables() * core.terms() * size_of(core.epilogue.bias_dtype(core.out_dtype));
  std::vector<ConstantCopy> copies;
  for (const Repack& copy : steps.before) {
    if (copies_constants(copy))
      copies.push_back({copy, copy.from.buffer == Buffer::b ? i64{core.weights.bytes()} : term_bytes});
  }
  return copies;
}

std::string_view compiler_refusal(const Problem& problem, const Device& device, const Candidate& candidate) {
  const Assessment assessment = assess_candidate(problem, device, candidate);
  if (assessment.refusal == kNoAsyncStores || assessment.refusal == kNoFloat8Mma) return assessment.refusal;
  return candidate.plain && assessment.shared_bytes > device.static_shared_limit()
             ? "a plain kernel with over 48 KiB of shared memory needs CUDA 13.0 or later"
             : "";
}

Prediction explain(const Problem& problem, const Device& device, const Candidate& candidate) {
  Prediction prediction = assess_candidate(problem, device, candidate).prediction;
  if (candidate.config.number_or("dependent_launch", 0) != 0) prediction.us -= kDependentLaunchSavesUs;
  return prediction;
}

std::optional<double> predicted_ms(const Problem& problem, const Device& device, const Candidate& candidate) {
  try {
    const double us = explain(problem, device, candidate).us;
    return us > 0 ? std::optional(us / 1e3) : std::nullopt;
  } catch (const BadInput&) {
    return std::nullopt;
  }
}

i64 most_shared_bytes(const Problem& problem, const Device& device, const Candidate& candidate) {
  // Lowering takes far longer than a prediction, and most candidates have one launch.
  if (explain(problem, device, candidate).added_us == 0) return candidate.shared_bytes;
  i64 most = 0;
  for (const Kernel& kernel : lower(problem, device, candidate).kernels)
    most = std::max(most, kernel.launch.shared_bytes);
  return most;
}

}  // namespace convtune
