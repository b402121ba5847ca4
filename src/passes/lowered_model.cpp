#include "passes/lowered_model.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>
#include <utility>

#include "ir/quantisation.hpp"
#include "ir/walk.hpp"
#include "passes/attention.hpp"
#include "passes/chains.hpp"
#include "passes/channel_padding.hpp"
#include "passes/early_quantisation.hpp"
#include "passes/filter_split.hpp"
#include "passes/quantised_products.hpp"
#include "passes/siblings.hpp"
#include "passes/side_by_side.hpp"
#include "passes/upsampling.hpp"
#include "passes/views.hpp"
#include "reference/packing.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr size_t kMostSiblings = 4;
constexpr i64 kTinyKernelPoints = 1 << 16;

// The arrays of one loop nest. A pointer takes as much of a tensor's start as keeps it aligned, so that the nest does
// not depend on where its tensors lie.
class NestArrays {
 public:
  explicit NestArrays(const LoweredModel& model) : model_(model) {}

  struct Array {
    LoweredModel::Pointer pointer;
    DataType dtype;
    Size elements;
    Expr offset;
  };

  Array array_at(ValueId id, const Exprs& index) const {
    const TensorType& type = model_.traced.graph[id].type;
    const auto& [storage, layout] = model_.placement.places.at(id);
    const Size misalignment = layout.start % (kTensorAlignment / size_of(type.dtype));
    const Size skew = misalignment.varies() ? layout.start : misalignment;
    return {.pointer = {storage, (layout.start - skew) * size_of(type.dtype)},
            .dtype = type.dtype,
            .elements = skew + offset_of(axes_of(type.shape), layout.strides).bounds().most + 1,
            .offset = offset_of(index, layout.strides) + skew};
  }

  Expr read_for(const Expr& load, LoopNest& nest) {
    const Array array = array_at(load.number(), load.args());
    const auto [entry, is_new] = numbers_.emplace(load.number(), nest.inputs.size());
    if (is_new) {
      nest.inputs.push_back({array.dtype, array.elements});
      pointers.push_back(array.pointer);
    }
    return read(entry->second, array.dtype, array.offset,
                in_range(load.args(), model_.traced.graph.shape(load.number())));
  }

  // Moves each input's pointer up to the part that the nest reads, so that equal work on other slices is one kernel.
  void trim_inputs(LoopNest& nest) {
    if (std::ranges::any_of(nest.inputs, [](const LoopNest::Input& input) { return input.elements.varies(); }) ||
        std::ranges::any_of(nest.roots(), &Expr::varies))
      return;
    std::vector<i64> firsts(nest.inputs.size(), std::numeric_limits<i64>::max());
    std::vector<i64> lasts(nest.inputs.size());
    for (const Expr& load : nodes_of(nest.roots(), Op::read)) {
      const DataType dtype = nest.inputs[load.number()].dtype;
      const i64 elements = nest.inputs[load.number()].elements;
      const i64 first = std::clamp<i64>(load.arg(0).range().least, 0, elements - 1);
      firsts[load.number()] = std::min(firsts[load.number()], first - first % (kTensorAlignment / size_of(dtype)));
      lasts[load.number()] = std::clamp(std::max(lasts[load.number()], load.arg(0).range().most), first, elements - 1);
    }
    for (size_t i = 0; i < firsts.size(); ++i) {
      firsts[i] = std::min(firsts[i], lasts[i]);
      nest.inputs[i].elements = lasts[i] + 1 - firsts[i];
      pointers[i].offset += firsts[i] * size_of(nest.inputs[i].dtype);
    }
    for (LoopNest::Output& output : nest.outputs) {
      output.value = rewrite(output.value, [&](const Expr& load) -> std::optional<Expr> {
        if (load.op() != Op::read) return std::nullopt;
        return read(load.number(), load.fields().dtype, load.arg(0) - firsts[load.number()], load.arg(1));
      });
    }
  }

  std::vector<LoweredModel::Pointer> pointers;

 private:
  const LoweredModel& model_;
  std::map<ValueId, size_t> numbers_;
};

// Storing an 8-bit float rounds and saturates it in one instruction.
Expr left_to_store(const Expr& value, DataType dtype) {
  const std::optional<Quantisation> found = is_float8(dtype) ? as_quantisation(value, dtype) : std::nullopt;
  return found ? found->steps : value;
}

// One kernel for nodes of one shape that have the same rows.
LoweredModel::Step loop_step(const LoweredModel& model, const std::map<ValueId, FusedLoops>& kernels,
                             const std::vector<ValueId>& roots) {
  const FusedLoops& first = kernels.at(roots[0]);
  const Shape& shape = model.traced.graph.shape(roots[0]);
  Shape extents = shape;
  extents.insert(extents.end(), first.further_axes.begin(), first.further_axes.end());
  LoopNest nest;
  Exprs index(extents.size());
  for (const bool reduced : {false, true}) {
    for (size_t i = 0; i < extents.size(); ++i) {
      if (reduced != (i >= shape.size() || (first.own_axes_reduced >> i & 1) != 0)) continue;
      index[i] = axis(nest.extents().size(), extents[i]);
      (reduced ? nest.reduced : nest.parallel).push_back(extents[i]);
    }
  }

  NestArrays arrays(model);
  std::vector<LoweredModel::Pointer> outputs;
  for (const ValueId root : roots) {
    const Expr stored = left_to_store(kernels.at(root).value, model.traced.graph.dtype(root));
    const Expr value = rewrite(substitute(stored, index), [&](const Expr& part) {
      return part.op() == Op::load ? std::optional(arrays.read_for(part, nest)) : std::nullopt;
    });
    const NestArrays::Array array = arrays.array_at(root, Exprs(index.begin(), index.begin() + std::ssize(shape)));
    nest.outputs.push_back({array.dtype, array.elements, array.offset, value});
    outputs.push_back(array.pointer);
  }
  arrays.trim_inputs(nest);
  arrays.pointers.insert(arrays.pointers.end(), outputs.begin(), outputs.end());
  LoweredModel::Step step{LoopProblem{normalised(std::move(nest))}, {}, roots};
  at_place(fmt::format("node '{}'", model.traced.graph[roots[0]].origin), [&] { check(step.problem); });
  for (const LoweredModel::Pointer& pointer : arrays.pointers)
    step.buffers.emplace(tensor_buffer(step.buffers.size()), pointer);
  return step;
}

LoweredModel::Step call_step(const LoweredModel& model, const KernelCall& call, const std::vector<ValueId>& results) {
  LoweredModel::Step step{call.problem, {}, results, call.covers};
  const auto bind = [&](Buffer buffer, ValueId value) {
    const TensorType& type = model.traced.graph[value].type;
    const auto& [storage, layout] = model.placement.places.at(value);
    step.problem = with_strides(step.problem, buffer, type, layout.strides).value();
    step.buffers[buffer] = {storage, layout.start * size_of(type.dtype)};
  };
  for (size_t i = 0; i < call.inputs.size(); ++i) bind(call.inputs[i], model.traced.graph[results[0]].inputs[i]);
  for (size_t i = 0; i < call.outputs.size(); ++i) bind(call.outputs[i], results.at(i));
  return step;
}

// Kernels with the same loops become one if they read the same tensors, as a mean and a variance do. So do tiny ones,
// which cost little but their launches, if the later does not need the earlier. The result has each group under its
// first node.
std::map<ValueId, std::vector<ValueId>> group_siblings(const LoweredModel& model,
                                                       const std::map<ValueId, FusedLoops>& kernels) {
  const Graph& graph = model.traced.graph;
  struct Group {
    ValueId first = 0;
    size_t tensors = kMostTensors;
  };
  std::map<std::tuple<std::string, std::uint64_t, std::set<i64>>, Group> open;
  std::map<ValueId, std::vector<ValueId>> groups;
  for (const auto& [id, kernel] : kernels) {
    if (model.placement.free_copies.contains(id)) continue;
    std::set<i64> sources;
    for (const Expr& load : nodes_of({kernel.value}, Op::load)) sources.insert(load.number());
    const size_t tensors = sources.size() + 1;
    std::erase_if(sources, [&](i64 source) { return graph[source].is_constant; });
    const ValueId latest = sources.empty() ? 0 : *sources.rbegin();
    if ((graph[id].type.elements() * elements_of(kernel.further_axes)).typical() <= kTinyKernelPoints) sources.clear();
    Group& group = open[{fmt::format("{} {}", graph.shape(id), kernel.further_axes), kernel.own_axes_reduced, sources}];
    if (group.tensors + tensors > kMostTensors || groups.at(group.first).size() == kMostSiblings ||
        latest >= group.first)
      group = {id, 0};
    group.tensors += tensors;
    groups[group.first].push_back(id);
  }
  return groups;
}

// A node that a pass invented stands for those that it reads.
void add_imported_values(const LoweredModel& model, ValueId id, std::vector<ValueId>& values) {
  if (const std::optional<Trace>& trace = model.traced.traces[id]) return values.push_back(trace->value);
  for (const ValueId input : model.traced.graph[id].inputs) {
    const std::optional<Trace>& trace = model.traced.traces[input];
    if (trace && model.traced.graph[id].as<node::Call>() == nullptr) values.push_back(trace->value);
  }
}

// Each of the model's nodes goes to the first step that needs it. Views of outputs go to the last.
void name_covered_nodes(const Graph& imported, LoweredModel& model) {
  std::vector<bool> covered(imported.size());
  const auto cover = [&](std::vector<ValueId> pending, LoweredModel::Step& step) {
    std::vector<std::string>& names = step.nodes;
    std::set<ValueId> found;
    while (!pending.empty()) {
      const ValueId id = pending.back();
      pending.pop_back();
      if (covered[id] || imported[id].is_constant || imported[id].as<node::Input>() != nullptr) continue;
      covered[id] = true;
      found.insert(id);
      pending.insert(pending.end(), imported[id].inputs.begin(), imported[id].inputs.end());
    }
    step.covered.insert(step.covered.end(), found.begin(), found.end());
    std::set<std::string> seen(names.begin(), names.end());
    // A step is named after its first node. That should be its layer, and a dequantisation would say nothing about it.
    std::vector<ValueId> in_order(found.begin(), found.end());
    std::ranges::stable_partition(in_order, [&](ValueId id) {
      return imported[id].as<node::Compute>() == nullptr || !as_dequantisation(imported.element(id));
    });
    std::ranges::stable_partition(in_order, [&](ValueId id) { return imported[id].is_product(); });
    for (const ValueId id : in_order) {
      if (seen.insert(imported[id].origin).second) names.push_back(imported[id].origin);
    }
  };
  for (LoweredModel::Step& step : model.steps) {
    std::vector<ValueId> results = std::exchange(step.covered, {});
    for (const ValueId result : step.results) add_imported_values(model, result, results);
    cover(results, step);
    // Making further levels of a value is part of computing it.
    const std::optional<Trace>& trace = model.traced.traces[step.results[0]];
    if (step.covered.empty() && trace && trace->is_levels) {
      step.covered = {results[0]};
      step.nodes = {imported[results[0]].origin};
    }
  }
  for (const Graph::Output& output : imported.outputs()) {
    if (!model.steps.empty()) cover({output.value}, model.steps.back());
  }
}

}  // namespace

LoweredModel lower_model(const Graph& imported, const Precision& precision, const FusionPolicy& policy) {
  std::vector<MadeFusion> fusions;
  TracedGraph typed = with_views_folded(with_precision(TracedGraph::of(imported), precision));
  if (has_levels(imported))
    typed = with_quantised_products(with_early_quantisation(with_filters_split(typed, policy, fusions)));
  if (policy.can_run) typed = with_upsampling_folded(typed, policy, fusions);
  GraphWithCalls with_calls = with_channels_padded(with_products(with_attention(typed), precision));
  if (policy.can_run)
    with_calls = with_chains(with_siblings_merged(std::move(with_calls), policy, fusions), policy, fusions);
  const std::vector<KernelCall>& calls = with_calls.calls;
  LoweredModel model{with_concats_prepared(with_calls.traced), {}, {}, std::move(fusions)};
  model.traced.graph.set_ranges(imported.ranges());
  const Graph& graph = model.traced.graph;
  const std::map<ValueId, FusedLoops> kernels = fuse_loops(graph);
  model.placement = place_tensors(graph, calls, kernels);

  const std::map<ValueId, std::vector<ValueId>> groups = group_siblings(model, kernels);
  std::map<size_t, std::vector<ValueId>> results;  // of each call
  for (const auto& [id, place] : model.placement.places) {
    if (const auto* call = graph[id].as<node::Call>()) results[call->index].push_back(id);
  }
  for (const auto& [id, place] : model.placement.places) {
    if (const auto* call = graph[id].as<node::Call>(); call != nullptr && call->result == 0)
      model.steps.push_back(call_step(model, calls[call->index], results.at(call->index)));
    if (groups.contains(id)) model.steps.push_back(loop_step(model, kernels, groups.at(id)));
  }
  name_covered_nodes(imported, model);
  if (policy.side_by_side) run_branches_side_by_side(model.steps);
  return model;
}

Problem fixed_problem(const Problem& problem, const SizeValues& values) {
  if (!problem.varies()) return problem;
  const Problem fixed = with_sizes(problem, values);
  const auto* loops = fixed.as<LoopProblem>();
  return loops != nullptr ? LoopProblem{normalised(loops->nest)} : fixed;
}

LoweredModel at_sizes(const LoweredModel& model, const SizeValues& values) {
  LoweredModel fixed = model;
  if (values.empty()) return fixed;
  fixed.traced.graph = with_sizes(model.traced.graph, values);
  for (std::optional<Trace>& trace : fixed.traced.traces) {
    if (trace) trace->index = with_sizes(trace->index, values);
  }
  for (Storage& storage : fixed.placement.storages) storage.bytes = substitute(storage.bytes, values);
  for (auto& [id, place] : fixed.placement.places)
    place.layout = {substitute(place.layout.start, values), substitute(place.layout.strides, values)};
  for (LoweredModel::Step& step : fixed.steps) {
    step.problem = fixed_problem(step.problem, values);
    for (auto& [buffer, pointer] : step.buffers) pointer.offset = substitute(pointer.offset, values);
  }
  return fixed;
}

HostTensor weight_of(const LoweredModel& model, const Storage& storage) {
  return packed_value(model.traced.graph, storage.index);
}

}  // namespace convtune
