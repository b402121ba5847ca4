#include "engine/engine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include "engine/graph_cache.hpp"
#include "gpu/driver.hpp"
#include "gpu/loaded_program.hpp"
#include "gpu/owners.hpp"
#include "plan/model_check.hpp"
#include "plan/weight_layout.hpp"

namespace convtune {
namespace {

// What decides whether a GPU can run an engine.
struct GpuModel {
  explicit GpuModel(CUdevice device) {
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      driver().cuDeviceGetAttribute(&value, which, device);
      return value;
    };
    std::array<char, 256> text{};
    driver().cuDeviceGetName(text.data(), static_cast<int>(text.size()), device);
    name = text.data();
    arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  }

  std::string name;
  int arch = 0;
  int multiprocessors = 0;
};

std::string with_rebuild_advice(const std::string& text, const ModelPlan& plan) {
  return fmt::format("{}. Build one for this GPU:\n  {}", text, plan.command);
}

ModelShapes checked_shapes(const ModelPlan& plan) {
  check_model(plan);
  return ModelShapes(plan);
}

// An input, an output or the workspace of a call.
struct CallArea {
  std::string_view kind;
  const ModelPlan::Port* port;
  Region region;

  std::string name() const { return port != nullptr ? fmt::format("{} '{}'", kind, port->name) : std::string(kind); }

  bool overlaps(const CallArea& other) const {
    return std::max(region.address, other.region.address) <
           std::min(region.address + region.bytes, other.region.address + other.region.bytes);
  }
};

}  // namespace

struct Engine::Loaded {
  explicit Loaded(const ModelPlan& plan) : layout(plan), weights(std::max<i64>(layout.bytes, 1)) {
    const Stream stream;
    for (size_t index = 0; index < plan.weights.size(); ++index) {
      const std::string& bytes = plan.weights[index].tensor.bytes;
      if (!bytes.empty()) stream.upload(bytes.data(), {weights.address() + layout.offsets[index], std::ssize(bytes)});
      weight_sizes.push_back(bytes.size());
    }
    kernels.reserve(plan.kernels.size());
    for (const ModelPlan::Kernel& kernel : plan.kernels) kernels.emplace_back(kernel.image, kernel.plan);
  }

  std::vector<LoadedProgram> kernels;
  mutable GraphCache graphs;
  WeightLayout layout;
  std::vector<size_t> weight_sizes;
  DeviceMemory weights;  // never empty, and freed before the kernels: freeing memory waits for runs in flight
};

Engine::Engine(const ModelPlan& plan, int gpu)
    : context_(gpu),
      shapes_(checked_shapes(plan)),
      profiles_{{plan, plan.steps}},
      workspace_bytes_(plan.workspace_bytes) {
  for (const ModelPlan::Profile& profile : plan.varying.profiles) profiles_.emplace_back(plan, profile.steps);
  const GpuModel here(context_.device());
  if (here.arch != plan.hardware_arch) {
    throw GpuUnusable(with_rebuild_advice(fmt::format("this engine was built for {} (sm_{}), and GPU {} is {} (sm_{})",
                                                      plan.gpu, plan.hardware_arch, this->gpu(), here.name, here.arch),
                                          plan));
  }
  const ContextScope scope(context_.get());
  const RelaxedCapture relaxed;
  auto loaded = std::make_unique<const Loaded>(plan);

  // A block waits only for those of its own cluster. So a persistent kernel whose blocks no longer all fit at once
  // gives the same results in more waves, and only a cluster that does not fit at all cannot run.
  if (here.multiprocessors != plan.multiprocessors) {
    const std::string sizes = fmt::format("this engine was tuned for {} with {} multiprocessors, and GPU {} has {}",
                                          plan.gpu, plan.multiprocessors, this->gpu(), here.multiprocessors);
    const RunSizes typical = sizes_at(shapes_.ranges(), &ModelPlan::Range::typical);
    if (!std::ranges::all_of(loaded->kernels,
                             [&](const LoadedProgram& kernel) { return kernel.clusters_fit(typical); })) {
      throw GpuUnusable(with_rebuild_advice(sizes + ", too few for its clusters of blocks", plan));
    }
    warning_ = with_rebuild_advice(sizes + ", so it may be slower than it could be", plan);
  }
  loaded_ = std::move(loaded);
}

Engine::~Engine() {
  try {
    const ContextScope scope(context_.get());
    const RelaxedCapture relaxed;
    loaded_.reset();
  } catch (const Error&) {
    loaded_.reset();  // the context or the driver has gone, with all that it held
  }
}

void Engine::check_call(const EngineCall& call, const RunSizes& sizes) const {
  if (call.inputs.size() != inputs().size() || call.outputs.size() != outputs().size()) {
    throw BadInput(fmt::format("this engine has {} inputs and {} outputs, not {} and {}", inputs().size(),
                               outputs().size(), call.inputs.size(), call.outputs.size()));
  }
  // The inputs, then the outputs, then the workspace.
  const size_t last = inputs().size() + outputs().size();
  std::vector<i64> port_bytes;
  port_bytes.reserve(last);
  for (size_t index = 0; index < inputs().size(); ++index) port_bytes.push_back(shapes_.input_at(index, sizes).bytes());
  for (size_t index = 0; index < outputs().size(); ++index)
    port_bytes.push_back(shapes_.output_at(index, sizes).bytes());
  const auto area = [&](size_t index) -> CallArea {
    const auto of_port = [&](std::string_view kind, const ModelPlan::Port& port, const void* pointer) {
      return CallArea{kind, &port, {std::bit_cast<CUdeviceptr>(pointer), port_bytes[index]}};
    };
    if (index == last)
      return {"the workspace", nullptr, {std::bit_cast<CUdeviceptr>(call.workspace), workspace_bytes_}};
    if (index < inputs().size()) return of_port("input", inputs()[index], call.inputs[index]);
    return of_port("output", outputs()[index - inputs().size()], call.outputs[index - inputs().size()]);
  };
  for (size_t index = 0; index <= last; ++index) {
    const CallArea checked = area(index);
    const auto [address, bytes] = checked.region;
    if (bytes > 0 && (address == 0 || address % 16 != 0)) {
      throw BadInput(fmt::format("{} is at {:#x}, and must be {} bytes of GPU memory, aligned to 16", checked.name(),
                                 address, bytes));
    }
    if (index < inputs().size()) continue;  // inputs are only read, and so may overlap each other
    for (size_t earlier = 0; earlier < index; ++earlier) {
      if (checked.overlaps(area(earlier))) {
        throw BadInput(fmt::format("{} overlaps {}; give it memory of its own", checked.name(), area(earlier).name()));
      }
    }
  }
}

CUdeviceptr Engine::address_of(const Binding& binding, const EngineCall& call) const {
  return start_of(binding, call) + binding.offset.at(shapes_.sizes_for(call.shapes));
}

CUdeviceptr Engine::start_of(const Binding& binding, const EngineCall& call) const {
  switch (binding.area) {
    case Binding::Area::input:
      return std::bit_cast<CUdeviceptr>(call.inputs[binding.index]);
    case Binding::Area::output:
      return std::bit_cast<CUdeviceptr>(call.outputs[binding.index]);
    case Binding::Area::weight:
      return loaded_->weights.address() + loaded_->layout.offsets[binding.index];
    default:
      return std::bit_cast<CUdeviceptr>(call.workspace);
  }
}

void Engine::run_steps(size_t first, size_t end, const EngineCall& call, CUstream stream) const {
  RunSizes sizes = shapes_.sizes_for(call.shapes);
  check_call(call, sizes);
  if (is_empty_run(sizes)) return;
  const TapedSteps& profile = profiles_[shapes_.profile_for(sizes)];
  const std::vector<ModelPlan::Step>& steps = profile.steps();
  sizes = profile.tape().evaluate(std::move(sizes));
  const ContextScope scope(context_.get());
  Buffers buffers{};
  for (size_t index = first; index < std::min(end, steps.size()); ++index) {
    const ModelPlan::Step& step = steps[index];
    for (const auto& [buffer, binding] : step.buffers)
      buffers[static_cast<size_t>(buffer)] = start_of(binding, call) + binding.offset.at(sizes);
    const size_t kernel = kernel_at(step, sizes);
    try {
      loaded_->kernels[kernel].launch_as(profile.plan_of(kernel), sizes, buffers, stream);
    } catch (const Error& error) {
      throw Error(fmt::format("step '{}': {}", step.name, error.what()));
    }
  }
}

void Engine::replay(const EngineCall& call, CUstream stream) const {
  const ContextScope scope(context_.get());
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().cuStreamIsCapturing(stream, &capture);
  const RunSizes sizes = shapes_.sizes_for(call.shapes);
  if (capture == CU_STREAM_CAPTURE_STATUS_NONE && steps() > 1 && !is_empty_run(sizes)) {
    GraphCache::Key key{{call.inputs.begin(), call.inputs.end()}, {}};
    key.pointers.insert(key.pointers.end(), call.outputs.begin(), call.outputs.end());
    key.pointers.push_back(call.workspace);
    for (const NamedSize& size : sizes) key.sizes.push_back(size.value);
    if (loaded_->graphs.launch(key, stream, [&](CUstream own) { run(call, own); })) return;
  }
  run(call, stream);
}

void Engine::set_weight(size_t index, std::string_view bytes, CUstream stream) const {
  if (index >= loaded_->weight_sizes.size() || bytes.size() != loaded_->weight_sizes[index]) {
    throw BadInput(fmt::format("this engine has no weight {} of {} bytes", index, bytes.size()));
  }
  const ContextScope scope(context_.get());
  const CUdeviceptr address = loaded_->weights.address() + loaded_->layout.offsets[index];
  if (!bytes.empty()) driver().cuMemcpyHtoDAsync(address, bytes.data(), bytes.size(), stream);
  driver().cuStreamSynchronize(stream);
}

void Engine::use_kernel(size_t step, size_t kernel) {
  profiles_[0].use_kernel(step, kernel, loaded_->kernels.at(kernel).plan());
}

void Engine::wait(CUstream stream) const {
  const ContextScope scope(context_.get());
  driver().cuStreamSynchronize(stream);
}

}  // namespace convtune
