/* Adds to fake_driver.c a GPU whose memory is the host's, and whose every kernel is that of tests/plan/version1.engine:
 * sum[i] = a[i] + b[i]. A launch takes 2 us, and a graph 1 us more than its launches. */
#include <cuda.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

extern int launches_in_wrong_context;
extern CUstream last_stream;
atomic_int allocations, frees, launches, waits, graphs;
CUstreamCaptureStatus callers_capture;

static atomic_long clock_us;

typedef struct Sum {
  const float *a, *b;
  float* sum;
  int count;
} Sum;

static void add(const Sum* job) {
  for (int i = 0; i < job->count; ++i) job->sum[i] = job->a[i] + job->b[i];
}

typedef struct Recording {
  long began_us, duration_us, events, sums;
  Sum sum[16];
  long* event[16];
  long event_us[16];
} Recording;
static _Thread_local Recording* capturing;

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return ++allocations, *address = (CUdeviceptr)malloc(bytes), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return ++frees, free((void*)address), CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return ++waits, CUDA_SUCCESS; }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return memcpy((void*)to, from, bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return memcpy(to, (void*)from, bytes), CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  CUcontext current;
  cuCtxGetCurrent(&current);
  launches_in_wrong_context += function != (CUfunction)current;
  last_stream = config->hStream;
  const Sum job = {*(float**)parameters[0], *(float**)parameters[1], *(float**)parameters[2], *(int*)parameters[3]};
  if (capturing) capturing->sum[capturing->sums++] = job;
  if (!capturing) add(&job);
  return ++launches, clock_us += 2, CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return *status = callers_capture, CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  capturing = calloc(1, sizeof *capturing);
  return capturing->began_us = clock_us, CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  capturing->event[capturing->events] = (long*)event;
  return capturing->event_us[capturing->events++] = clock_us - capturing->began_us, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  capturing->duration_us = clock_us - capturing->began_us + 1;
  return *graph = (CUgraph)capturing, capturing = NULL, CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* ready, CUgraph graph, unsigned long long flags) {
  return ++graphs, *ready = (CUgraphExec)graph, CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec graph) { return free(graph), CUDA_SUCCESS; }

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  const Recording* recording = (Recording*)graph;
  last_stream = stream;
  for (int i = 0; i < recording->sums; ++i) add(&recording->sum[i]);
  for (int i = 0; i < recording->events; ++i) *recording->event[i] = clock_us + recording->event_us[i];
  return clock_us += recording->duration_us, CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) { return *event = malloc(sizeof(long)), CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { return free(event), CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return *(long*)event = clock_us, CUDA_SUCCESS; }
int elapsed(float* ms, long* start, long* end) __asm__("cuEventElapsedTime");
int elapsed(float* ms, long* start, long* end) { return *ms = (*end - *start) / 1e3f, CUDA_SUCCESS; }
