// A CUDA runtime whose memory is the host's, and the kernels of tests/plan/version1.engine, exported as `net`. With
// RANGED defined, they are those of version3.engine or choices.engine.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#ifdef RANGED
constexpr bool kIsRanged = true;
#else
constexpr bool kIsRanged = false;
#endif

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's names are not in our style
extern "C" {

cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaMalloc(void** memory, size_t bytes) { return *memory = std::malloc(bytes), cudaSuccess; }
cudaError_t cudaFree(void* memory) { return std::free(memory), cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "an error"; }

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return std::memcpy(to, from, bytes), cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  const int major = std::getenv("FAKE_AMPERE") != nullptr ? 8 : 9;
  return *value = which == cudaDevAttrComputeCapabilityMajor ? major : 0, cudaSuccess;
}

int net_launch_kernel0(const int64_t* sizes, float* const* buffers, void*) {
  for (int i = 0; i < (kIsRanged ? sizes[0] * 8 : 16); ++i) buffers[2][i] = buffers[0][i] + buffers[1][i];
  return 0;
}

int net_launch_kernel1(const int64_t* sizes, float* const* buffers, void* stream) {
  return net_launch_kernel0(sizes, buffers, stream);
}

int net_launch_kernel2(const int64_t*, float* const* buffers, void* stream) {
  const int64_t one_row = 1;
  return net_launch_kernel0(&one_row, buffers, stream);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
