#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

#include "support/integers.hpp"

namespace convtune {

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

// Holds a GPU's primary context, and makes it current on this thread. The other owners here must not outlive it.
class Context {
 public:
  explicit Context(int gpu);  // throws GpuUnusable
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

 private:
  CUdevice device_ = 0;
};

// Bytes of device memory.
struct Region {
  CUdeviceptr address = 0;
  i64 bytes = 0;
};

i64 free_memory_bytes();

// The driver pages managed memory in from the host as kernels touch it, so it may exceed what the GPU has free.
enum class MemoryKind { device, managed };

class DeviceMemory {
 public:
  DeviceMemory() = default;
  explicit DeviceMemory(i64 bytes, MemoryKind memory_kind = MemoryKind::device);
  DeviceMemory(DeviceMemory&& other) noexcept;
  DeviceMemory& operator=(DeviceMemory&& other) noexcept;
  ~DeviceMemory();

  const Region& region() const { return region_; }
  CUdeviceptr address() const { return region_.address; }

 private:
  Region region_;
};

class Stream {
 public:
  Stream();

  CUstream get() const { return stream_.get(); }
  void fill(const Region& region, unsigned char byte) const;
  void upload(const void* source, const Region& region) const;   // waits for the stream
  void download(const Region& region, void* destination) const;  // waits for the stream
  void synchronize() const;
  // Waits, and gives the driver's words if a kernel has faulted. That ruins the context for the rest of the process.
  std::optional<std::string> fault() const;

 private:
  Owned<CUstream> stream_;
};

class Event {
 public:
  Event();

  void record(const Stream& stream) const;
  void record_in_graph(const Stream& stream) const;  // which is being captured; each launch then records it
  double milliseconds_since(const Event& start) const;

 private:
  Owned<CUevent> event_;
};

// Whatever `enqueue` puts on the stream, ready to be replayed.
class CudaGraph {
 public:
  CudaGraph(const Stream& stream, const std::function<void()>& enqueue);

  void launch(CUstream stream) const;
  void launch(const Stream& stream) const { launch(stream.get()); }

 private:
  Owned<CUgraphExec> graph_;
};

class Module {
 public:
  explicit Module(const std::string& image);  // a cubin or PTX

  CUfunction function(const std::string& name) const;
  Region variable(const std::string& name) const;

 private:
  Owned<CUmodule> module_;
};

}  // namespace convtune
