/* libconvtune_engine: loads and runs the engine files of `convtune compile`. Link with -lconvtune_engine.
 * It needs the NVIDIA driver, and nothing else of CUDA or convtune.
 *
 * Every function may be called from any thread, on an engine that other threads are using, except that an engine must
 * be idle when it is released. Later releases only add functions, and fields at the end of convtune_engine_tensor. */
#ifndef CONVTUNE_ENGINE_H
#define CONVTUNE_ENGINE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The values are the command's exit codes. */
typedef enum convtune_engine_status {
  CONVTUNE_ENGINE_OK = 0,
  CONVTUNE_ENGINE_FAILED = 1,
  CONVTUNE_ENGINE_BAD_INPUT = 2,
  CONVTUNE_ENGINE_GPU_UNUSABLE = 3
} convtune_engine_status;

typedef struct convtune_engine convtune_engine;

/* An input or an output: dense, and in C order. Only the library makes these, and they last as long as their engine. */
typedef struct convtune_engine_tensor {
  const char* name;
  const char* dtype; /* "f16", "bf16", "f32", "e4m3", "e5m2", "s8", "u8", "s32", "s64" or "bool" (one byte) */
  int rank;
  const int64_t* shape; /* that of --shapes, if sizes vary */
  size_t bytes;         /* at that shape */
  /* At --min-shapes and at --max-shapes. If sizes are fixed, they equal `shape`. */
  const int64_t* min_shape;
  const int64_t* max_shape;
} convtune_engine_tensor;

/* As `device`: the GPU of the thread's current context, or else the first. */
#define CONVTUNE_ENGINE_CURRENT_DEVICE (-1)

/* Such as "0.1.0". */
const char* convtune_engine_version(void);

/* Why this thread's latest failed call failed. It lasts until the thread's next failure. */
const char* convtune_engine_last_error(void);

/* Checks the file, and puts its kernels and weights on the GPU with that CUDA index. They go in the thread's current
 * context if it is on that GPU, and otherwise in the GPU's primary context, which is the CUDA runtime's. */
convtune_engine_status convtune_engine_load(const char* path, int device, convtune_engine** engine);

/* The same from the file's bytes, which are not needed afterwards. */
convtune_engine_status convtune_engine_load_bytes(const void* bytes, size_t size, int device, convtune_engine** engine);

/* The same from the bytes of convtune_recipe_bare_engine (convtune.h). Its weights are zero until each is set. */
convtune_engine_status convtune_engine_load_bare(const void* bytes, size_t size, int device, convtune_engine** engine);

/* Frees its GPU memory, so no graph that captured a run may be launched again. NULL is ignored. */
void convtune_engine_release(convtune_engine* engine);

/* The GPU that it was loaded on. */
int convtune_engine_device(const convtune_engine* engine);

/* NULL, unless it was tuned for a GPU of another size: then the advice to rebuild it. Its results are still right. */
const char* convtune_engine_warning(const convtune_engine* engine);

int convtune_engine_input_count(const convtune_engine* engine);
int convtune_engine_output_count(const convtune_engine* engine);

/* In the model's order. NULL if there is no such index. */
const convtune_engine_tensor* convtune_engine_input(const convtune_engine* engine, int index);
const convtune_engine_tensor* convtune_engine_output(const convtune_engine* engine, int index);

/* Writes each output's `rank` sizes, for inputs of these `shapes` (as below). It refuses the shapes that a run does. */
convtune_engine_status convtune_engine_output_shapes(const convtune_engine* engine, const int64_t* const* shapes,
                                                     int64_t* const* output_shapes);

/* Bytes of GPU memory that a run of any size needs as `workspace`. It may hold anything on entry. */
size_t convtune_engine_workspace_size(const convtune_engine* engine);

/* Enqueues the model on `stream`, a cudaStream_t or CUstream of the engine's context, and returns without waiting.
 *   inputs, outputs  A device pointer for each, aligned to 16 bytes. That of an empty tensor may be NULL.
 *   shapes           For each input, its `rank` sizes, which must be in the engine's range. NULL means its `shape`.
 *   workspace        Aligned likewise. Runs that may overlap in time each need their own.
 * No output, nor the workspace, may overlap another of these. A run allocates nothing, can be captured in a graph, and
 * gives the same bits for the same inputs. */
convtune_engine_status convtune_engine_run(const convtune_engine* engine, const void* const* inputs,
                                           const int64_t* const* shapes, void* const* outputs, void* workspace,
                                           void* stream);

/* The same in far less time on the host, for callers whose pointers and shapes repeat. The engine keeps CUDA graphs for
 * up to 16 sets of them, and makes one when a set comes for the second time; that call allocates, and takes
 * milliseconds. While `stream` is being captured, this is convtune_engine_run. */
convtune_engine_status convtune_engine_replay(const convtune_engine* engine, const void* const* inputs,
                                              const int64_t* const* shapes, void* const* outputs, void* workspace,
                                              void* stream);

/* Overwrites a weight with the host memory that convtune_recipe_pack (convtune.h) filled, after the work that is on
 * `stream`, and waits for that. Captured graphs stay valid. No run may be in flight on another stream. */
convtune_engine_status convtune_engine_set_weight(const convtune_engine* engine, int weight, const void* bytes,
                                                  size_t size, void* stream);

/* Waits for all the work on `stream`, for programs that call nothing else of CUDA. */
convtune_engine_status convtune_engine_wait(const convtune_engine* engine, void* stream);

#ifdef __cplusplus
}
#endif

#endif
