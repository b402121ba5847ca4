// Stands in for five GPUs under the library `net`, and prints what a call returns on each. The test's kernels.inc makes
// each kernel return a number of its own.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstring>

#include "include/net.h"
#include "kernels.inc"

const struct {
  const char* name;
  int arch;
  size_t shared_bytes;
} gpus[] = {{"NVIDIA H200", 90, 232448},
            {"NVIDIA GH200", 90, 232448},
            {"NVIDIA B200", 100, 232448},
            {"NVIDIA A10", 86, 101376},
            {"Tesla T4", 75, 65536}};
int current = 0;

cudaError_t cudaGetDevice(int* index) {
  *index = current;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int index) {
  std::strcpy(gpu->name, gpus[index].name);
  gpu->major = gpus[index].arch / 10;
  gpu->minor = gpus[index].arch % 10;
  gpu->sharedMemPerBlockOptin = gpus[index].shared_bytes;
  return cudaSuccess;
}

int main() {
  std::printf("workspace %zu\n", net_a_workspace_size());
  for (current = 0; current < 5; ++current) {
    std::printf("%s: %d %d\n", gpus[current].name, net_a(0, 0, 0, 0, 0, 0, 0), net_a_dynamic(50, 0, 0, 0, 0, 0, 0, 0));
  }
}
