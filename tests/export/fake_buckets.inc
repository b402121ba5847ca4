// Stands in for CUDA under `demo_dynamic`. Each kernel refuses what a real one could not take, and sets every byte of an
// image of `out` to the sum of the first bytes of that image in `a` and `residual`.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "launcher.inc"

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

static bool verbose;

// The grid holds the bucket's batch.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void** arguments) {
  char* pointers[4];  // a, residual, out, workspace
  for (int i = 0; i < 4; ++i) {
    pointers[i] = *static_cast<char**>(arguments[i]);
    if (reinterpret_cast<uintptr_t>(pointers[i]) % 16 != 0) return cudaErrorMisalignedAddress;
  }
  const int batch = *static_cast<int*>(arguments[4]), bucket = config->gridDim.x;
  if (batch < 1 || batch > bucket) return cudaErrorLaunchFailure;
  if (verbose) std::printf(" %d/%d", batch, bucket);
  std::memset(pointers[3], 0, 100 * bucket);
  for (int i = 0; i < batch; ++i) {
    std::memset(pointers[2] + i * OUT_BYTES, pointers[0][i * A_BYTES] + pointers[1][i * OUT_BYTES], OUT_BYTES);
  }
  return cudaSuccess;
}

// Allocations have exactly their sizes, for AddressSanitizer to watch.
static bool is_right(int batch) {
  const auto images = [&](int bytes, int step) {
    char* memory = static_cast<char*>(std::malloc(batch * bytes));
    for (int i = 0; i < batch; ++i) std::memset(memory + i * bytes, i * step, bytes);
    return memory;
  };
  char *a = images(A_BYTES, 1), *residual = images(OUT_BYTES, 2), *wanted = images(OUT_BYTES, 3);
  char *out = images(OUT_BYTES, 0), *workspace = static_cast<char*>(std::malloc(demo_workspace_size()));
  const bool right = demo_dynamic(batch, a, nullptr, nullptr, residual, out, workspace, nullptr) == 0 &&
                     std::memcmp(out, wanted, batch * OUT_BYTES) == 0;
  for (char* memory : {a, residual, wanted, out, workspace}) std::free(memory);
  return right;
}

int main() {
  for (int batch = 1; batch <= 70; ++batch) {
    verbose = batch == 2 || batch == 23;
    if (!is_right(batch)) std::printf(" wrong at %d", batch);
  }
  alignas(16) char some[32];
  for (const int batch : {0, -1}) std::printf(" %d", demo_dynamic(batch, some, some, some, some, some, some, nullptr));
  std::printf(" %d", demo_dynamic(1, some, some, some, some, some + 8, some, nullptr));
}
