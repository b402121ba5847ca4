#include "compile/engine_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "compile/level_noise.hpp"
#include "engine/engine_memory.hpp"
#include "ir/values.hpp"
#include "ir/walk.hpp"
#include "reference/interpreter.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr double kNoiseFactor = 3;
constexpr i64 kSamplesOfATensor = 512;

// What an engine of one type is allowed.
struct Allowance {
  double always;       // a few roundings
  double noise_scale;  // its own rounding against that of the rounded reference
  double most;         // past this a result is useless, whatever the cause

  double given(double noise) const { return std::min(most, always + kNoiseFactor * noise_scale * noise); }
};

// The reference cannot round more finely than it computes, so tf32 stands in for f32, with its noise scaled down.
Allowance allowance_for(const Graph& graph, const Precision& precision) {
  if (quantises_values(graph)) return {0x1p-7, 1, 0.5};
  const std::vector<DataType> types = storage_types(graph, precision);
  if (std::ranges::count(types, DataType::bf16) > 0) return {0x1p-7, 1, 0.25};
  if (std::ranges::count(types, DataType::f16) > 0 || precision.tf32_products) return {0x1p-10, 1, 0.1};
  return {0x1p-17, 0x1p-6, 0.01};
}

// Whether rounding can reach each node. Where it can, an integer that sits on a boundary may come out differently.
std::vector<bool> feels_rounding(const Graph& graph) {
  std::vector<bool> feels(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    feels[id] = (is_real(node.type.dtype) && !node.inputs.empty()) ||
                std::ranges::any_of(node.inputs, [&](ValueId input) { return feels[input]; });
  }
  return feels;
}

// Elements of one step's result, and where the imported graph has them.
struct Probe {
  size_t step;
  ValueId result, source;
  size_t first;              // among the source's samples
  std::vector<i64> offsets;  // in the result's storage
};

std::vector<Probe> probes_of(const Graph& imported, const LoweredModel& model,
                             std::map<ValueId, std::vector<i64>>& samples) {
  std::mt19937_64 random(1);
  std::vector<Probe> probes;
  for (size_t step = 0; step < model.steps.size(); ++step) {
    for (const ValueId result : model.steps[step].results) {
      const std::optional<Trace>& trace = model.traced.traces[result];
      if (!trace || trace->is_levels) continue;
      std::vector<i64>& wanted = samples[trace->value];
      Probe& probe = probes.emplace_back(Probe{step, result, trace->value, wanted.size(), {}});
      const TensorType& type = model.traced.graph[result].type;
      const Strided& layout = model.placement.places.at(result).layout;
      const Exprs offsets = {offset_of(axes_of(type.shape), layout.strides) + layout.start,
                             offset_of(trace->index, dense_strides(imported.shape(trace->value)))};
      for (i64 i = 0; i < std::min<i64>(type.elements(), kSamplesOfATensor); ++i) {
        const i64 element =
            type.elements() <= kSamplesOfATensor ? i : static_cast<i64>(random() % i64{type.elements()});
        const Exprs found = substitute(offsets, index_at(element, type.shape));
        probe.offsets.push_back(found[0].number());
        wanted.push_back(found[1].number());
      }
    }
  }
  return probes;
}

std::vector<double> values_in(const HostTensor& tensor) {
  std::vector<double> values(tensor.type().elements());
  for (i64 i = 0; i < std::ssize(values); ++i) values[i] = real_at(tensor, i);
  return values;
}

// Two levels' error in one element, as a share of the tensor's norm.
double two_levels_of(const HostTensor& tensor, double spacing) {
  if (spacing == 0) return 0;
  const std::vector<double> values = values_in(tensor);
  return 2 * spacing / std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

HostTensor part_of(const HostTensor& tensor, size_t first, size_t count) {
  const size_t width = size_of(tensor.dtype);
  return {{static_cast<i64>(count)}, tensor.dtype, tensor.bytes.substr(first * width, count * width)};
}

// The start of the storage that a step writes a result to.
Binding storage_binding(const ModelPlan& plan, const LoweredModel& model, const Probe& probe) {
  const size_t storage = model.placement.places.at(probe.result).storage;
  const auto& buffers = model.steps[probe.step].buffers;
  const auto found = std::ranges::find(buffers, storage, [](const auto& entry) { return entry.second.storage; });
  Binding binding = plan.steps[probe.step].buffers.at(found->first);
  binding.offset = binding.offset + Dim(-found->second.offset);
  return binding;
}

}  // namespace

double distance_between(const HostTensor& got, const HostTensor& wanted) {
  const i64 elements = got.type().elements();
  double unequal = 0;
  double squared_error = 0;
  double squared_size = 0;
  if (is_real(got.dtype)) {
    // What overflows or underflows in the type must do so in both.
    const std::string ours = converted(got, DataType::f32).bytes;
    const std::string theirs = converted(converted(wanted, got.dtype), DataType::f32).bytes;
    for (i64 i = 0; i < elements; ++i) {
      float a = 0;
      float b = 0;
      std::memcpy(&a, &ours[i * sizeof a], sizeof a);
      std::memcpy(&b, &theirs[i * sizeof b], sizeof b);
      if (std::isfinite(a) && std::isfinite(b)) {
        squared_error += (double{a} - b) * (double{a} - b);
        squared_size += double{b} * b;
      } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
        ++unequal;
      }
    }
  } else {
    for (i64 i = 0; i < elements; ++i) unequal += integer_at(got, i) != integer_at(wanted, i) ? 1 : 0;
  }
  const double share = unequal == 0 ? 0 : unequal / static_cast<double>(elements);
  // One stray NaN spoils all that follows from it, so it counts as much as an error of the tensor's own size.
  return (squared_error == 0 ? 0 : std::sqrt(squared_error / squared_size)) +
         (is_real(got.dtype) ? std::sqrt(share) : share);
}

EngineCheck::EngineCheck(const Graph& graph, std::vector<HostTensor> inputs, Device device, CompilePool& compilers)
    : graph_(graph),
      inputs_(std::move(inputs)),
      device_(std::move(device)),
      is_quantised_(quantises_values(graph)),
      compilers_(compilers),
      exact_(run_reference({})) {}

ReferenceResult EngineCheck::run_reference(const ReferenceOptions& options) {
  return GraphReference(graph_, device_, compilers_).run(inputs_, options);
}

ReferenceResult EngineCheck::run_with_noise(const ReferenceOptions& rounding) {
  if (!is_quantised_) return run_reference(rounding);
  const Graph noisy = dithered(graph_);
  return GraphReference(noisy, device_, compilers_).run(inputs_, rounding);
}

// Levels stand for reals, so what counts is how far they are off.
double EngineCheck::distance(const HostTensor& got, const HostTensor& wanted) const {
  if (!is_quantised_ || (got.dtype != DataType::s8 && got.dtype != DataType::u8)) return distance_between(got, wanted);
  return distance_between(real_tensor(got.shape, DataType::f32, values_in(got)),
                          real_tensor(wanted.shape, DataType::f32, values_in(wanted)));
}

double EngineCheck::hold(const ModelPlan& plan, const LoweredModel& model, const Precision& precision, int gpu) {
  const std::vector<HostTensor> outputs = run_once(Engine(plan, gpu), inputs_);
  ReferenceOptions rounding{.round_to = storage_types(graph_, precision), .tf32_products = true};
  const Allowance allowance = allowance_for(graph_, precision);
  if (allowance.noise_scale < 1) std::ranges::replace(rounding.round_to, DataType::f32, DataType::tf32);
  const std::vector<bool> feels = feels_rounding(graph_);

  std::optional<ReferenceResult> rounded;
  double worst = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ValueId value = graph_.outputs()[i].value;
    const double error = distance(outputs[i], exact_.outputs[i]);
    const bool is_integer = !is_real(outputs[i].dtype);
    if (!is_integer) worst = std::max(worst, error);
    if (error <= (is_integer ? 0 : allowance.always)) continue;
    if (!rounded) rounded = run_with_noise(rounding);
    const double noise = distance(converted(rounded->outputs[i], outputs[i].dtype), exact_.outputs[i]);
    const double spacing = is_quantised_ ? level_spacing(graph_, value) : 0;
    const double on_a_boundary = is_integer && spacing == 0 ? 2 / static_cast<double>(outputs[i].type().elements())
                                                            : two_levels_of(exact_.outputs[i], spacing);
    const double allowed = feels[value] ? allowance.given(noise) + on_a_boundary : 0;
    if (error <= allowed) continue;
    throw Error(fmt::format(
        "the engine's output '{}' is {:.2g}% from the unfused model's in f32, where {:.2g}% is allowed. {}\n{}",
        graph_.outputs()[i].name, 100 * error, 100 * allowed, first_departure(plan, model, precision, rounding, gpu),
        allowance.given(noise) == allowance.most
            ? "Rounding alone moves it that far: use a wider --dtype, or give --input a real sample."
            : "Rounding does not explain that, so it is a fault in convtune."));
  }
  return worst;
}

std::string EngineCheck::first_departure(const ModelPlan& plan, const LoweredModel& model, const Precision& precision,
                                         ReferenceOptions rounding, int gpu) {
  const Allowance allowance = allowance_for(graph_, precision);
  const std::vector<Probe> probes = probes_of(graph_, model, rounding.samples);
  const ReferenceResult exact = run_reference({.samples = rounding.samples});
  const ReferenceResult rounded = run_with_noise(rounding);
  const Engine engine(plan, gpu);
  const Stream stream;
  const EngineMemory memory(engine, inputs_, stream);
  size_t done = 0;
  for (const Probe& probe : probes) {
    engine.run_steps(std::exchange(done, probe.step + 1), probe.step + 1, memory.call(), stream.get());
    const DataType dtype = model.traced.graph.dtype(probe.result);
    const CUdeviceptr start = engine.address_of(storage_binding(plan, model, probe), memory.call());
    const size_t count = probe.offsets.size();
    HostTensor got{{static_cast<i64>(count)}, dtype, std::string(count * size_of(dtype), '\0')};
    for (size_t i = 0; i < count; ++i) {
      stream.download({start + probe.offsets[i] * size_of(dtype), size_of(dtype)}, &got.bytes[i * size_of(dtype)]);
    }
    const HostTensor wanted = part_of(exact.samples.at(probe.source), probe.first, count);
    const double noise = distance(part_of(rounded.samples.at(probe.source), probe.first, count), wanted);
    if (distance(got, wanted) > allowance.given(noise)) {
      return fmt::format("The first node that departs is '{}', in the kernel '{}'.", graph_[probe.source].origin,
                         plan.steps[probe.step].name);
    }
  }
  return "No tensor before it departs.";
}

}  // namespace convtune
