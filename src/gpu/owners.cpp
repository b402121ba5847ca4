#include "gpu/owners.hpp"

#include <fmt/format.h>

#include <utility>

#include "gpu/driver.hpp"

namespace convtune {
namespace {

// For the many driver functions that return a new handle through their first argument.
template <typename Handle, typename Create, typename... Arguments>
Owned<Handle> make_owned(const Create& create, const DriverFunction<CUresult(Handle)>& destroy,
                         Arguments... arguments) {
  Handle handle = nullptr;
  create(&handle, arguments...);
  return {handle, destroy.unchecked};
}

Owned<CUgraph> capture(const Stream& stream, const std::function<void()>& enqueue) {
  CUgraph graph = nullptr;
  driver().cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    enqueue();
  } catch (...) {
    driver().cuStreamEndCapture.unchecked(stream.get(), &graph);  // or the stream would stay unusable
    if (graph != nullptr) driver().cuGraphDestroy.unchecked(graph);
    throw;
  }
  driver().cuStreamEndCapture(stream.get(), &graph);
  return {graph, driver().cuGraphDestroy.unchecked};
}

}  // namespace

Context::Context(int gpu) {
  try {
    driver().cuDeviceGet(&device_, gpu);
    CUcontext context = nullptr;
    driver().cuDevicePrimaryCtxRetain(&context, device_);
    driver().cuCtxSetCurrent(context);
  } catch (const Error& error) {
    throw GpuUnusable(fmt::format("cannot use GPU {}: {}\nnvidia-smi shows whether it is taken.", gpu, error.what()));
  }
}

Context::~Context() { driver().cuDevicePrimaryCtxRelease.unchecked(device_); }

i64 free_memory_bytes() {
  size_t free = 0;
  size_t total = 0;
  driver().cuMemGetInfo(&free, &total);
  return static_cast<i64>(free);
}

DeviceMemory::DeviceMemory(i64 bytes, MemoryKind memory_kind) : region_{.bytes = bytes} {
  if (bytes == 0) return;
  const auto size = static_cast<size_t>(bytes);
  const CUresult result = memory_kind == MemoryKind::managed
                              ? driver().cuMemAllocManaged.unchecked(&region_.address, size, CU_MEM_ATTACH_GLOBAL)
                              : driver().cuMemAlloc.unchecked(&region_.address, size);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    throw Error(fmt::format("the GPU has {} MiB free, and {} MiB more are needed; free some, or use a smaller batch",
                            free_memory_bytes() >> 20, ceil_div(bytes, 1 << 20)));
  }
  if (result != CUDA_SUCCESS) throw_driver_error("cuMemAlloc", result);
}

DeviceMemory::DeviceMemory(DeviceMemory&& other) noexcept : region_(std::exchange(other.region_, {})) {}

DeviceMemory& DeviceMemory::operator=(DeviceMemory&& other) noexcept {
  std::swap(region_, other.region_);
  return *this;
}

DeviceMemory::~DeviceMemory() {
  if (region_.address != 0) driver().cuMemFree.unchecked(region_.address);
}

Stream::Stream() : stream_(make_owned(driver().cuStreamCreate, driver().cuStreamDestroy, CU_STREAM_NON_BLOCKING)) {}

void Stream::fill(const Region& region, unsigned char byte) const {
  if (region.bytes > 0) driver().cuMemsetD8Async(region.address, byte, static_cast<size_t>(region.bytes), get());
}

void Stream::upload(const void* source, const Region& region) const {
  driver().cuMemcpyHtoDAsync(region.address, source, static_cast<size_t>(region.bytes), get());
  synchronize();
}

void Stream::download(const Region& region, void* destination) const {
  driver().cuMemcpyDtoHAsync(destination, region.address, static_cast<size_t>(region.bytes), get());
  synchronize();
}

void Stream::synchronize() const { driver().cuStreamSynchronize(get()); }

std::optional<std::string> Stream::fault() const {
  const CUresult result = driver().cuStreamSynchronize.unchecked(get());
  return result == CUDA_SUCCESS ? std::nullopt : std::optional(describe(result));
}

Event::Event() : event_(make_owned(driver().cuEventCreate, driver().cuEventDestroy, CU_EVENT_DEFAULT)) {}

void Event::record(const Stream& stream) const { driver().cuEventRecord(event_.get(), stream.get()); }

void Event::record_in_graph(const Stream& stream) const {
  driver().cuEventRecordWithFlags(event_.get(), stream.get(), CU_EVENT_RECORD_EXTERNAL);
}

double Event::milliseconds_since(const Event& start) const {
  float milliseconds = 0;
  driver().cuEventElapsedTime(&milliseconds, start.event_.get(), event_.get());
  return milliseconds;
}

CudaGraph::CudaGraph(const Stream& stream, const std::function<void()>& enqueue)
    : graph_(make_owned(driver().cuGraphInstantiateWithFlags, driver().cuGraphExecDestroy,
                        capture(stream, enqueue).get(), 0ULL)) {}

void CudaGraph::launch(CUstream stream) const { driver().cuGraphLaunch(graph_.get(), stream); }

Module::Module(const std::string& image)
    : module_(make_owned(driver().cuModuleLoadData, driver().cuModuleUnload, image.c_str())) {}

Region Module::variable(const std::string& name) const {
  CUdeviceptr address = 0;
  size_t bytes = 0;
  driver().cuModuleGetGlobal(&address, &bytes, module_.get(), name.c_str());
  return {address, static_cast<i64>(bytes)};
}

CUfunction Module::function(const std::string& name) const {
  CUfunction function = nullptr;
  if (const CUresult result = driver().cuModuleGetFunction.unchecked(&function, module_.get(), name.c_str())) {
    throw_driver_error("cuModuleGetFunction of " + name, result);
  }
  return function;
}

}  // namespace convtune
