// Stands in for CUDA under a launcher named `demo`, and prints what the launcher asks of it.
#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstring>

void demo_kernel() {}
void demo_kernel_reduce() {}

#include "launcher.inc"

template <class Number>
void show(const char* name, const Number* values, unsigned count) {
  std::printf(" %s", name);
  for (unsigned i = 0; i < count; ++i) std::printf("%c%lld", i == 0 ? '=' : ',', static_cast<long long>(values[i]));
}

void show_map(CUtensorMap* map, const char* kind, int type, unsigned rank, void* base, const cuuint64_t* dims,
              const cuuint64_t* strides, const cuuint32_t* steps, int swizzle, int promotion) {
  std::memcpy(map, &base, sizeof base);
  std::printf("%s type=%d swizzle=%d promotion=%d", kind, type, swizzle, promotion);
  show("dims", dims, rank);
  show("strides", strides, rank - 1);
  show("steps", steps, rank);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* base,
                                const cuuint64_t* dims, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill) {
  show_map(map, "tiled", type, rank, base, dims, strides, steps, swizzle, promotion);
  show("box", box, rank);
  std::puts("");
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* base,
                                 const cuuint64_t* dims, const cuuint64_t* strides, const int* lower, const int* upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps, CUtensorMapInterleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill) {
  show_map(map, "im2col", type, rank, base, dims, strides, steps, swizzle, promotion);
  show("lower", lower, rank - 2);
  show("upper", upper, rank - 2);
  std::printf(" channels=%u pixels=%u\n", channels, pixels);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext*) { return CUDA_ERROR_NOT_INITIALIZED; }

cudaError_t cudaGetDevice(int* device) {
  *device = 3;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  std::printf("device %d\n", device);
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int bytes) {
  std::printf("allow %d\n", bytes);
  return cudaSuccess;
}

// Both kernels first take two addresses, bare or in tensor maps, and then an int.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
  std::printf("%s grid=%u,%u,%u block=%u,%u,%u shared=%zu dependent=%u stream=%p (%p, %p, %d)\n",
              kernel == reinterpret_cast<const void*>(demo_kernel) ? "core" : "reduce", config->gridDim.x,
              config->gridDim.y, config->gridDim.z, config->blockDim.x, config->blockDim.y, config->blockDim.z,
              config->dynamicSmemBytes, config->numAttrs, static_cast<void*>(config->stream),
              *static_cast<void**>(arguments[0]), *static_cast<void**>(arguments[1]), *static_cast<int*>(arguments[2]));
  return cudaSuccess;
}

int main() {
  const auto at = [](uintptr_t address) { return reinterpret_cast<void*>(address); };
  std::printf("workspace %zu\n", demo_workspace_size());
  std::printf("returned %d\n", demo(at(0x1000), at(0x2000), at(1), at(0x6000), at(0x3000), at(0x4000), at(0x50)));
  std::printf("misaligned %d\n", demo(at(0x1000), at(0x2000), nullptr, at(0x6008), at(0x3000), at(0x4000), nullptr));
  std::printf("null %d\n", demo(at(0x1000), at(0x2000), nullptr, at(0x6000), at(0x3000), nullptr, nullptr));
}
