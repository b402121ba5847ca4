#include "compile/variants.hpp"

#include <algorithm>
#include <set>

#include "compile/walking_order.hpp"
#include "space/recipe.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

bool has_constant_terms(const LoweredModel& model, const LoweredModel::Step& step) {
  return std::ranges::all_of(step.buffers, [&](const auto& entry) {
    return (entry.first != Buffer::b && entry.first != Buffer::bias) ||
           model.placement.storages[entry.second.storage].area == Binding::Area::weight;
  });
}

// The result of the copy, as a constant node. Its gaps are zero.
ValueId add_copied(Graph& graph, ValueId source, i64 first_element, const ConstantCopy& copy) {
  const Repack& repack = copy.repack;
  const i64 elements = copy.bytes / repack.element_bytes;
  std::multimap<i64, size_t, std::greater<>> outermost_first;
  for (size_t i = 0; i < repack.axes.size(); ++i) {
    if (repack.axes[i].size > 1) outermost_first.emplace(repack.axes[i].to_stride, i);
  }
  Exprs index(repack.axes.size());
  Expr rest = axis(0, elements);
  Expr offset = first_element + repack.from_offset;
  Expr exists = 1;
  for (const auto& [stride, i] : outermost_first) {
    index[i] = floor_div(rest, stride);
    rest = modulo(rest, stride);
    offset = offset + index[i] * repack.axes[i].from_stride;
    exists = both(exists, less(index[i], repack.axes[i].size));
  }
  exists = both(exists, equal(rest, 0));
  for (const Repack::Bound& bound : repack.reads)
    exists = both(exists, in_range(offset_of(index, shape_from(bound.steps)) + bound.offset, bound.limit));
  graph.set_origin(graph[source].origin);
  return graph.add_compute({graph.dtype(source), {elements}},
                           select(exists, graph.at(source, index_at(offset, graph.shape(source))), 0));
}

void give_packed_weights(LoweredModel& model, LoweredModel::Step& step, const Candidate& candidate,
                         const LaunchPlan& plan) {
  std::vector<Storage>& storages = model.placement.storages;
  size_t count = 0;
  for (const ConstantCopy& copy : constant_copies(step.problem, candidate)) {
    const LoweredModel::Pointer from = step.buffers.at(copy.repack.from.buffer);
    const ValueId packed =
        add_copied(model.traced.graph, storages[from.storage].index, from.offset / copy.repack.element_bytes, copy);
    step.buffers[tensor_buffer(count++)] = {storages.size(), 0};
    storages.push_back({Binding::Area::weight, packed, copy.bytes});
  }
  model.traced.traces.resize(model.traced.graph.size());
  std::erase_if(step.buffers, [used = buffers_used(plan)](const auto& entry) { return !used.contains(entry.first); });
}

// A storage that no step uses becomes an empty part of the workspace.
void drop_unused_weights(LoweredModel& model) {
  std::set<size_t> used;
  for (const LoweredModel::Step& step : model.steps) {
    for (const auto& [buffer, pointer] : step.buffers) used.insert(pointer.storage);
  }
  for (size_t i = 0; i < model.placement.storages.size(); ++i) {
    if (model.placement.storages[i].area == Binding::Area::weight && !used.contains(i))
      model.placement.storages[i] = {};
  }
}

struct Variant {
  const Problem* problem = nullptr;
  Candidate candidate;
  ModelPlan::Kernel kernel;  // the original, until it has been replaced
};

void build_variant(Variant& variant, const LoweredModel& model, const KernelSupply& supply) {
  const Config& config = variant.candidate.config;
  if (to_string(config) == variant.kernel.params) return;
  const Device& device = supply.target().device;
  Program program = render_program(*variant.problem, device, variant.candidate);
  if (program.source == variant.kernel.source && program.plan == variant.kernel.plan) return;
  Selected changed = compiled({}, std::move(program), device, supply.compiler());
  // The checker of one kernel cannot give it packed weights or a neighbour. The whole engine's check covers those.
  const bool stands_alone = config.find(kBesideParameter) == nullptr && config.find(kPrepackedParameter) == nullptr;
  if (changed.compilation.usage.handicapped() ||
      !defect_of(changed, stands_alone ? supply.check_for(*variant.problem, model) : ProgramCheck()).empty())
    return;
  variant.kernel.params = to_string(config);
  variant.kernel.source = std::move(changed.program.source);
  variant.kernel.image = std::move(changed.compilation.image);
  variant.kernel.plan = std::move(changed.program.plan);
}

}  // namespace

void fit_kernels_to_model(LoweredModel& model, StepKernels& kernels, const KernelSupply& supply) {
  const std::vector<bool> backwards = steps_to_run_backwards(model, supply.target().device);
  std::vector<Variant> variants;
  std::map<std::pair<size_t, std::string>, size_t> places;
  for (size_t index = 0; index < model.steps.size(); ++index) {
    const LoweredModel::Step& step = model.steps[index];
    const ModelPlan::Kernel& kernel = kernels.kernels[kernels.of_step[index]];
    Candidate candidate{kernel.family, parse_config(kernel.params)};
    if (backwards[index]) candidate.config.set(kBackwardsParameter, 1);
    if (step.beside_previous) candidate.config.set(kBesideParameter, 1);
    if (has_constant_terms(model, step) && !constant_copies(step.problem, candidate).empty())
      candidate.config.set(kPrepackedParameter, 1);
    const auto [entry, is_new] =
        places.try_emplace({kernels.of_step[index], to_string(candidate.config)}, variants.size());
    if (is_new) variants.push_back({&step.problem, std::move(candidate), kernel});
    kernels.of_step[index] = entry->second;
  }
  for_each_in_parallel(variants.size(), [&](size_t index) { build_variant(variants[index], model, supply); });

  for (size_t index = 0; index < model.steps.size(); ++index) {
    const Variant& variant = variants[kernels.of_step[index]];
    if (parse_config(variant.kernel.params).find(kPrepackedParameter) == nullptr) continue;
    give_packed_weights(model, model.steps[index], variant.candidate, variant.kernel.plan);
  }
  drop_unused_weights(model);
  kernels.kernels.clear();
  for (Variant& variant : variants) kernels.kernels.push_back(std::move(variant.kernel));
}

}  // namespace convtune
