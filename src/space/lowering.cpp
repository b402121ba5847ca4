#include "space/lowering.hpp"

#include <algorithm>

#include "space/family.hpp"
#include "space/merged_phases.hpp"

namespace convtune {
namespace {

constexpr i64 kWorkspaceAlignment = 256;

bool is_cut_into_patches(const Axis& axis) {
  return axis.filter > 1 && axis.stride == axis.filter && axis.dilation == 1 && axis.pad_begin + axis.pad_end == 0 &&
         axis.size % axis.filter == 0;
}

bool can_fold(const ProductProblem& problem) {
  // In dgrad the folded channels are the output's, whose terms would have to repeat.
  const bool keeps_terms = problem.operation != Operation::dgrad || problem.bias_elements() == 0;
  return !problem.is_gemm() && problem.operation != Operation::transposed && keeps_terms && problem.pitch.a == 0 &&
         problem.layout == Layout::nhwc && problem.groups == 1 && problem.channels.most() < 64 &&
         is_cut_into_patches(problem.axes.back()) &&
         problem.channels.most() * problem.axes.back().filter <= kMostBlocks;
}

// The same memory, seen with a patch's row as one pixel and, if it can be, each row of patches as an image.
ProductProblem folded(ProductProblem problem) {
  Axis& y = problem.axes.front();
  Axis& x = problem.axes.back();
  problem.channels *= x.filter;
  x = Axis{.size = x.output()};
  if (problem.operation != Operation::dgrad && is_cut_into_patches(y) &&
      (problem.batch * y.output()).most() <= kMostBlocks) {
    problem.batch *= y.output();
    y = Axis{.size = y.filter, .filter = y.filter};
  }
  return problem;
}

i64 widest_vector(const Tensor& tensor) { return 16 / tensor.element_bytes; }

void align_runs(Tensor& tensor) {
  const i64 run = tensor.size(tensor.inner());
  tensor.slack = round_up(run, widest_vector(tensor)) - run;
}

// The layouts that every family can address. wgmma transposes only 16-bit operands.
Product with_fast_layouts(Product product) {
  for (Tensor* tensor : {&product.input, &product.weights, &product.output}) {
    if (tensor->order == kChannelsFirst) {
      tensor->order = kChannelsLast;
    } else if (tensor->inner() == TensorAxis::cell ||
               (tensor->inner() == TensorAxis::row && tensor->element_bytes != 2)) {
      tensor->order = kByRows;
    } else if (tensor->inner() == TensorAxis::row && tensor->rows > 1) {
      align_runs(*tensor);
    }
  }
  if (product.wgrad && product.input.channels > 1) align_runs(product.input);
  return product;
}

Repack copy_between(const Tensor& from, const Tensor& to, bool batched = false) {
  Repack copy{.from = from.at, .to = to.at, .element_bytes = from.element_bytes};
  for (const TensorAxis dim : to.order) {
    if (from.size(dim) < to.stored_size(dim)) {
      copy.reads.push_back({std::vector<i64>(to.order.size()), 0, from.size(dim)});
      copy.reads.back().steps[copy.axes.size()] = 1;
    }
    copy.axes.push_back({to.stored_size(dim), from.stride(dim), to.stride(dim), batched && dim == TensorAxis::row});
  }
  return copy;
}

// Moves a tensor of the core to the workspace, unless it is the caller's in all but name.
bool move_if_changed(Steps& steps, Tensor& tensor, const Tensor& given) {
  Tensor reordered = given;
  reordered.order = tensor.order;
  if (tensor == reordered && given.is_also(tensor.order)) return false;
  tensor.at = steps.take_workspace(tensor.bytes());
  return true;
}

// The residual is copied to where the core will write its output over it.
void plan_output_copies(Steps& steps, const Product& given) {
  Product& core = steps.core;
  if (!move_if_changed(steps, core.output, given.output)) return;
  steps.after.push_back(copy_between(core.output, given.output, core.dynamic_batch));
  if (!core.epilogue.residual) return;
  steps.before.push_back(copy_between(given.output, core.output, core.dynamic_batch));
  steps.before.back().from = given.residual;
  core.residual = core.output.at;
}

// Phases are worth merging where each has too few filters for a tile, or where no zero need be added.
bool can_merge(const Product& product) {
  const auto mergeable = [](const Sweep& axis) { return axis.stride == 1 || axis.dilation == 1; };
  if (product.pitch != Pitches{}) return false;
  // A spoilt output is known by being NaN, which s8 cannot hold.
  if (product.out_dtype == DataType::s8 && merging_spreads_nan(product)) return false;
  const bool few = std::min(product.group_filters(), product.group_channels()) < 32;
  const bool depthwise = product.groups() > 1 && product.group_channels() * product.group_filters() == 1;
  return product.is_transposed() && !product.is_pointwise() && !depthwise && product.phases() <= 4096 &&
         product.phases() * product.terms() <= kMostBlocks &&
         std::all_of(product.axes.begin(), product.axes.end(), mergeable) &&
         (few || (product.phases() > 1 && !merging_adds_zeros(product)));
}

// The channel counts that make the core's loads wider.
std::vector<i64> paddings_for(const Product& core) {
  const i64 channels = core.windowed().channels;
  const bool in_runs = core.wgrad || !core.input_transposed() || !core.weights_transposed();
  const i64 aligned = round_up(channels, widest_vector(core.input));
  if (!in_runs || aligned == channels || (channels == 1 && core.groups() > 1) ||
      aligned * core.groups() > kMostBlocks) {
    return {};
  }
  return channels == 3 && aligned > 4 ? std::vector<i64>{4, aligned} : std::vector{aligned};
}

}  // namespace

Pointer Steps::take_workspace(Size bytes) {
  const Pointer start{Buffer::workspace, {workspace_bytes}};
  workspace_bytes += round_up(bytes, kWorkspaceAlignment);
  return start;
}

double Steps::copying_us(const Device& device) const { return repack_us(before, device) + repack_us(after, device); }

Lowering Lowering::of(const Config& config) {
  return {config.number_or("fold_patches", 0) != 0, config.number_or("repack", 0) != 0,
          config.number_or("pad_channels", 0), config.number_or("merge_phases", 0) != 0};
}

void Lowering::record_in(Config& config) const {
  if (fold_patches) config.set("fold_patches", 1);
  if (repack) config.set("repack", 1);
  if (pad_channels != 0) config.set("pad_channels", pad_channels);
  if (merge_phases) config.set("merge_phases", 1);
}

bool Lowering::agrees_with(const Config& pinned) const {
  Config both;
  record_in(both);
  for (const Config::Entry& entry : pinned.entries()) both.set(entry.first, entry.second);
  return of(both) == *this;
}

Steps Lowering::steps(const Problem& any, bool dynamic_batch) const {
  if (const auto* chain = any.as<ChainProblem>()) return {.before = {}, .core = product_of(*chain), .after = {}};
  const ProductProblem& problem = any.product();
  Product given = product_of(fold_patches ? folded(problem) : problem);
  given.dynamic_batch = dynamic_batch && problem.batch != 1;
  Steps steps{.before = {}, .core = given, .after = {}};
  if (!repack && pad_channels == 0 && !merge_phases) return steps;
  Product& core = steps.core = with_fast_layouts(given);
  if (pad_channels != 0) core.weights.channels = (core.wgrad ? core.output : core.input).channels = pad_channels;

  if (move_if_changed(steps, core.input, given.input)) {
    steps.before.push_back(copy_between(given.input, core.input, core.dynamic_batch));
  }
  if (merge_phases) {
    merge_phases_of(steps, given);
  } else if (move_if_changed(steps, core.weights, given.weights)) {
    steps.before.push_back(copy_between(given.weights, core.weights));
  }
  core.constant_weights &= core.weights.at == given.weights.at;
  if (core.phases() == given.phases()) plan_output_copies(steps, given);
  return steps;
}

std::vector<Lowering> lowerings_of(const Problem& any) {
  if (any.as<ProductProblem>() == nullptr || any.product().packed) return {Lowering()};
  const ProductProblem& problem = any.product();
  std::vector<Lowering> lowerings;
  for (const bool fold : {false, true}) {
    if (fold && !can_fold(problem)) continue;
    lowerings.push_back({.fold_patches = fold});
    if (any.varies()) continue;  // the copies have their sizes compiled in
    const Lowering repacking{.fold_patches = fold, .repack = true};
    const Steps repacked = repacking.steps(problem);
    if (repacked.has_copies()) lowerings.push_back(repacking);
    for (const bool merge : {false, true}) {
      if (merge && (fold || !can_merge(repacked.core))) continue;
      if (merge) lowerings.push_back({.merge_phases = true});
      for (const i64 channels : paddings_for(repacked.core)) {
        lowerings.push_back({.fold_patches = fold, .pad_channels = channels, .merge_phases = merge});
      }
    }
  }
  return lowerings;
}

}  // namespace convtune
