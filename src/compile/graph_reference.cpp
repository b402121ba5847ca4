#include "compile/graph_reference.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <utility>

#include "compile/memory_pool.hpp"
#include "compile/reference_kernels.hpp"
#include "profiler/check/tiling.hpp"
#include "profiler/check_kernels.hpp"
#include "profiler/kernel_launch.hpp"
#include "reference/naive_kernel.hpp"
#include "reference/schedule.hpp"
#include "support/error.hpp"
#include "support/resources.hpp"

namespace convtune {
namespace {

constexpr i64 kNodeKernelThreads = 256;

// As in templates/check/nodes.cuh.
struct NodeTotals {
  double squares = 0;
  std::uint64_t largest = 0;
  std::uint64_t not_finite = 0;
};

NodeStatistics statistics_of(const NodeTotals& totals, i64 elements) {
  const auto finite = static_cast<double>(std::max<i64>(elements - static_cast<i64>(totals.not_finite), 1));
  return {.largest = std::bit_cast<float>(static_cast<std::uint32_t>(totals.largest)),
          .rms = std::sqrt(totals.squares / finite),
          .all_finite = totals.not_finite == 0};
}

std::vector<ScheduledNode> whole_schedule(const Graph& graph, const std::vector<ValueId>& wanted) {
  return schedule_for(graph, wanted, [](ValueId) { return false; });
}

// The outputs, and the sampled nodes that those do not need. The others can be freed after their last use.
std::vector<ValueId> final_nodes(const Graph& graph, const ReferenceOptions& options) {
  std::vector<ValueId> wanted;
  for (const Graph::Output& output : graph.outputs()) wanted.push_back(output.value);
  std::vector<bool> is_needed(graph.size());
  for (const ScheduledNode& next : whole_schedule(graph, wanted)) is_needed[next.id] = true;
  for (const auto& [id, offsets] : options.samples) {
    if (!is_needed.at(id)) wanted.push_back(id);
  }
  return wanted;
}

void check_options(const Graph& graph, const ReferenceOptions& options) {
  if (!options.round_to.empty() && options.round_to.size() != graph.size()) {
    throw std::logic_error("rounding needs a type for every node");
  }
  for (const auto& [id, offsets] : options.samples) {
    const i64 elements = graph[id].type.elements();
    if (std::ranges::any_of(offsets, [&](i64 offset) { return offset < 0 || offset >= elements; })) {
      throw std::logic_error("a sample lies outside its tensor");
    }
  }
}

}  // namespace

// The tensors of one run.
class GraphReference::Run {
 public:
  Run(const GraphReference& reference, const std::vector<HostTensor>& inputs, const ReferenceOptions& options)
      : reference_(reference),
        graph_(reference.graph_),
        options_(options),
        memory_(stream_),
        totals_(std::ssize(graph_) * i64{sizeof(NodeTotals)}) {
    for (size_t i = 0; i < inputs.size(); ++i) inputs_[graph_.inputs()[i]] = &inputs[i];
    stream_.fill(totals_.region(), 0);
  }

  ReferenceResult through(const std::vector<ScheduledNode>& schedule) {
    ReferenceResult result;
    for (const ScheduledNode& next : schedule) {
      compute(next.id);
      if (const auto asked = options_.samples.find(next.id); asked != options_.samples.end()) {
        result.samples[next.id] = sample(next.id, asked->second);
      }
      for (const ValueId id : next.last_uses) memory_.release(std::move(tensors_.extract(id).mapped()));
    }
    for (const Graph::Output& output : graph_.outputs()) {
      result.outputs.push_back(
          downloaded(tensors_.at(output.value), graph_.dtype(output.value), graph_.shape(output.value)));
    }

    std::vector<NodeTotals> totals(graph_.size());
    if (!totals.empty()) stream_.download(totals_.region(), totals.data());
    result.statistics.resize(graph_.size());
    for (const ScheduledNode& next : schedule) {
      const TensorType& type = graph_[next.id].type;
      if (is_real(type.dtype)) result.statistics[next.id] = statistics_of(totals[next.id], type.elements());
    }
    return result;
  }

 private:
  i64 blocks_over(i64 count) const {
    return std::clamp<i64>(ceil_div(count, kNodeKernelThreads), 1, i64{8} * reference_.device_.multiprocessors);
  }

  DeviceMemory uploaded(const void* data, i64 bytes) {
    DeviceMemory memory = memory_.take(bytes);
    if (bytes > 0) stream_.upload(data, {memory.address(), bytes});
    return memory;
  }

  HostTensor downloaded(const DeviceMemory& memory, DataType dtype, Shape shape) const {
    HostTensor tensor{std::move(shape), widened(dtype), {}};
    tensor.bytes.resize(tensor.type().bytes());
    if (!tensor.bytes.empty()) stream_.download({memory.address(), std::ssize(tensor.bytes)}, tensor.bytes.data());
    return tensor;
  }

  void round_and_measure(CUdeviceptr from, DataType dtype, CUdeviceptr to, i64 count, DataType narrow,
                         CUdeviceptr totals) const {
    launch_kernel((*reference_.node_kernels_)->function("round_and_measure"), blocks_over(count), kNodeKernelThreads,
                  stream_, from, static_cast<int>(dtype), to, count, static_cast<int>(narrow), totals);
  }

  void compute(ValueId id) {
    const Node& node = graph_[id];
    const i64 elements = node.type.elements();
    const i64 element_bytes = size_of(widened(node.type.dtype));
    const auto* constant = node.as<node::Constant>();
    const HostTensor* given = constant != nullptr    ? constant->tensor.get()
                              : inputs_.contains(id) ? inputs_.at(id)
                                                     : nullptr;
    const std::vector<Step>& steps = reference_.steps_.at(id);

    DeviceMemory tensor = given != nullptr
                              ? uploaded(given->bytes.data(), node.type.bytes())
                              : memory_.take(elements * element_bytes * (steps.empty() ? 1 : steps[0].slices));
    for (const Step& step : steps) {
      const CUdeviceptr output = tensor.address() + step.first_output * element_bytes;
      node.is_product() ? multiply(step, output, elements) : run_nest(step, output);
    }
    if (is_real(node.type.dtype)) {
      const DataType held = given != nullptr ? given->dtype : DataType::f32;
      const CUdeviceptr from = tensor.address();
      if (size_of(held) < element_bytes) memory_.release(std::exchange(tensor, memory_.take(elements * element_bytes)));
      round_and_measure(from, held, tensor.address(), elements,
                        options_.round_to.empty() ? DataType::f32 : options_.round_to[id],
                        totals_.address() + id * sizeof(NodeTotals));
    }
    tensors_.emplace(id, std::move(tensor));
  }

  void run_nest(const Step& step, CUdeviceptr output) const {
    std::vector<CUdeviceptr> pointers;
    for (const ValueId input : step.inputs) pointers.push_back(tensors_.at(input).address());
    pointers.push_back(output);
    launch_kernel((*step.module)->function(NaiveKernel::kName), step.blocks, NaiveKernel::kThreads, stream_,
                  PointerList(pointers), NaiveKernel::Settings{});
  }

  void multiply(const Step& step, CUdeviceptr output, i64 elements) {
    std::vector<CUdeviceptr> operands;
    std::vector<DeviceMemory> copies;  // other nodes may read the operands unrounded
    for (const ValueId input : step.inputs) {
      operands.push_back(tensors_.at(input).address());
      if (!options_.tf32_products) continue;
      const i64 count = graph_[input].type.elements();
      const CUdeviceptr copy = copies.emplace_back(memory_.take(count * i64{sizeof(float)})).address();
      round_and_measure(std::exchange(operands.back(), copy), DataType::f32, copy, count, DataType::tf32, 0);
    }
    stream_.upload(step.sizes.data(), (*step.module)->variable("sizes"));
    launch_kernel((*step.module)->function("add_products"), step.blocks, reference::Tiling::kThreads, stream_,
                  operands[0], operands[1], i64{0}, elements, output);
    if (step.slices > 1) {
      launch_kernel((*step.module)->function("apply_epilogue"), blocks_over(elements), kNodeKernelThreads, stream_,
                    CUdeviceptr{0}, CUdeviceptr{0}, i64{0}, elements, output);
    }
    for (DeviceMemory& copy : copies) memory_.release(std::move(copy));
  }

  HostTensor sample(ValueId id, const std::vector<i64>& offsets) {
    const i64 count = std::ssize(offsets);
    const i64 bytes = size_of(widened(graph_.dtype(id)));
    DeviceMemory places = uploaded(offsets.data(), count * i64{sizeof(i64)});
    DeviceMemory picked = memory_.take(count * bytes);
    launch_kernel((*reference_.node_kernels_)->function("pick_elements"), blocks_over(count * bytes),
                  kNodeKernelThreads, stream_, tensors_.at(id).address(), bytes, places.address(), count,
                  picked.address());
    HostTensor values = downloaded(picked, graph_.dtype(id), {count});
    memory_.release(std::move(places));
    memory_.release(std::move(picked));
    return values;
  }

  const GraphReference& reference_;
  const Graph& graph_;
  const ReferenceOptions& options_;
  std::map<ValueId, const HostTensor*> inputs_;
  Stream stream_;
  MemoryPool memory_;
  DeviceMemory totals_;
  std::map<ValueId, DeviceMemory> tensors_;
};

GraphReference::GraphReference(const Graph& graph, Device device, CompilePool& pool, size_t client)
    : graph_(graph),
      device_(std::move(device)),
      pool_(pool),
      client_(client),
      node_kernels_(&modules_[node_kernels_source()]) {
  load_kernels(final_nodes(graph, {}));
}

void GraphReference::load_kernels(const std::vector<ValueId>& wanted) {
  for (const ScheduledNode& next : whole_schedule(graph_, wanted)) {
    if (steps_.contains(next.id)) continue;
    std::vector<Step> steps;
    for (ReferenceKernel& kernel : reference_kernels_for(graph_, next.id)) {
      steps.push_back({&modules_[kernel.source], kernel.blocks, std::move(kernel.inputs), kernel.first_output,
                       kernel.slices, std::move(kernel.sizes)});
    }
    steps_.emplace(next.id, std::move(steps));
  }

  std::vector<std::optional<Module>*> waiting;  // by ticket
  const std::string hardware(resource("templates/check/hardware.cuh"));
  try {
    for (auto& [source, module] : modules_) {
      if (module) continue;
      pool_.submit(waiting.size(), hardware + source, check_kernels_target(device_), client_);
      waiting.push_back(&module);
    }
    for (size_t left = waiting.size(); left > 0;) {
      const std::optional<CompilePool::Result> result = pool_.next(Seconds(1), client_);
      if (!result) continue;
      if (!result->compilation.ok()) {
        throw Error(fmt::format("a reference kernel does not compile for {}: {}", device_.name,
                                result->compilation.first_error()));
      }
      waiting.at(result->ticket)->emplace(result->compilation.image);
      --left;
    }
  } catch (...) {
    pool_.cancel(client_);  // or the client's next user would get these results
    throw;
  }
}

ReferenceResult GraphReference::run(const std::vector<HostTensor>& inputs, const ReferenceOptions& options) {
  check_inputs(graph_, inputs);
  check_options(graph_, options);
  const std::vector<ValueId> wanted = final_nodes(graph_, options);
  load_kernels(wanted);
  return Run(*this, inputs, options).through(whole_schedule(graph_, wanted));
}

}  // namespace convtune
