/* Adds to fake_driver.c what a search needs, and NVML. Kernels are right and take a millisecond. GPU n is the
 * folder $FAKE_GPU/n, where fake_gpu.py plants faults and finds out what happened. */
#include <cuda.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kMostContexts = 32, kBytesOfOneTally = 88 };

static int folder = -1, contexts = -1, has_context, faulted;

/* As in "2,0". */
static const char* visible_gpus(void) { return getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2"; }
CUresult cuDeviceGetCount(int* count) { return *count = (strlen(visible_gpus()) + 1) / 2, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int index) { return *device = visible_gpus()[2 * index] - '0', CUDA_SUCCESS; }

static int open_gpu(CUdevice device) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%d", getenv("FAKE_GPU"), device);
  return open(path, O_RDONLY);
}

/* Returns the file's new size. */
static long append_byte(const char* name) {
  const int file = openat(folder, name, O_WRONLY | O_CREAT | O_APPEND, 0666);
  const long size = write(file, "x", 1) == 1 ? lseek(file, 0, SEEK_CUR) : 0;
  return close(file), size;
}

static int is_planted(const char* fault, long check) {
  char name[64];
  snprintf(name, sizeof name, "%s.%ld", fault, check);
  return unlinkat(folder, name, 0) == 0;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  const int gpu = open_gpu(device), file = openat(gpu, "uuid", O_RDONLY);
  close(gpu);
  return read(file, uuid, sizeof *uuid) == sizeof *uuid ? close(file) : CUDA_ERROR_UNKNOWN;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *total = (size_t)80 << 30;
  *free = getenv("FAKE_FULL") ? 0 : *total;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  static _Atomic CUdeviceptr next = 1 << 20; /* nothing is there, but no two regions overlap */
  *address = atomic_fetch_add(&next, (bytes / 256 + 1) * 256);
  return getenv("FAKE_FULL") ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) { return faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS; }
int elapsed(float* ms) __asm__("cuEventElapsedTime");
int elapsed(float* ms) { return *ms = 1, CUDA_SUCCESS; }

/* Only the check of a candidate fetches several tallies. */
CUresult cuMemcpyDtoHAsync(void* host, CUdeviceptr device, size_t bytes, CUstream stream) {
  memset(host, 0, bytes);
  if (bytes <= kBytesOfOneTally) return CUDA_SUCCESS;
  const long check = append_byte("checks");
  faulted |= is_planted("fault", check);
  if (is_planted("wrong", check)) *(unsigned long long*)host = 1; /* the first tally's faults */
  if (is_planted("kill", check)) raise(SIGKILL);
  if (is_planted("hang", check)) {
    while (unlinkat(folder, "go_on", 0) != 0) usleep(10000);
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  const int running = openat(folder, "running", O_RDWR | O_CREAT, 0666);
  if (lockf(running, F_TLOCK, 0) != 0) append_byte("overlaps");
  usleep(500);
  return close(running);
}

/* A process works on the GPU of its first stream, and holds a byte of a file there. */
CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  CUdevice device;
  if (folder < 0 && cuCtxGetDevice(&device) == CUDA_SUCCESS) {
    folder = open_gpu(device);
    contexts = openat(folder, "contexts", O_RDWR | O_CREAT, 0666);
  }
  for (int byte = 0; byte < kMostContexts && !has_context; ++byte) {
    has_context = fcntl(contexts, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1}) == 0;
  }
  return CUDA_SUCCESS;
}

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char* id, void** gpu) { return 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(void* gpu, unsigned* count, void* list) {
  *count = 1;
  for (int byte = 0; byte < kMostContexts; ++byte) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    *count += fcntl(contexts, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  }
  return 0;
}
