// A cuda_runtime.h with which an exported profiler runs on the host. Its kernel must take (a, b, out, int).
#pragma once

#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#include "profiler/host_gpu.inc"

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum { cudaMemcpyDeviceToDevice, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaStreamCaptureModeGlobal };
using cudaStream_t = void*;
using cudaEvent_t = int*;
using cudaGraph_t = std::vector<std::function<void()>>*;
using cudaGraphExec_t = cudaGraph_t;

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

struct cudaDeviceProp {
  char name[8] = "host";
  int l2CacheSize = 1000;
};

static cudaGraph_t capturing;
static int kernel_calls;  // each takes a millisecond

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments... values) {
  const std::function<void()> thread = [=] { kernel(values...); };
  const auto start = [](const void* work) { (*static_cast<const std::function<void()>*>(work))(); };
  return run_grid(config->gridDim.x, config->blockDim.x, start, &thread) ? cudaSuccess : cudaErrorInvalidValue;
}

inline cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void* kernel, void** arguments) {
  const auto pointer = [&](int which) { return *static_cast<void**>(arguments[which]); };
  const auto call = [kernel, a = pointer(0), b = pointer(1), out = pointer(2), m = *static_cast<int*>(arguments[3])] {
    ++kernel_calls;
    reinterpret_cast<void (*)(const void*, const void*, void*, int)>(kernel)(a, b, out, m);
  };
  capturing ? capturing->push_back(call) : call();
  return cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t) { return "a made-up error"; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp*, int) { return cudaSuccess; }
inline int cudaMemGetInfo(size_t* free, size_t*) { return *free = 1 << 30, 0; }
inline int cudaMalloc(void** start, size_t bytes) { return *start = std::malloc(bytes), 0; }
inline int cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) { return std::memset(to, byte, bytes), 0; }
template <class Variable>
int cudaMemcpyToSymbolAsync(Variable& to, const void* from, size_t n, size_t, int, cudaStream_t) {
  return memcpy(&to, from, n), 0;
}
inline int cudaMemcpyAsync(void* to, const void* from, size_t n, int, cudaStream_t) { return memcpy(to, from, n), 0; }
inline int cudaStreamCreate(cudaStream_t*) { return 0; }
inline int cudaStreamSynchronize(cudaStream_t) { return 0; }
inline int cudaStreamBeginCapture(cudaStream_t, int) { return capturing = new std::vector<std::function<void()>>, 0; }
inline int cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) { return *graph = capturing, capturing = nullptr, 0; }
inline int cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph, int) { return *made = graph, 0; }
inline int cudaEventCreate(cudaEvent_t* event) { return *event = new int, 0; }
inline int cudaEventRecord(cudaEvent_t event, cudaStream_t) { return *event = kernel_calls, 0; }
inline int cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t stop) { return *ms = *stop - *start, 0; }

inline int cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t) {
  for (const auto& call : *graph) call();
  return 0;
}
