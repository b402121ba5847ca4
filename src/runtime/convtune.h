/* libconvtune: selects a tuned convolution or GEMM kernel and launches it. Link with -lconvtune.
 *
 * Every function may be called from any thread, on handles that other threads are using, except that a handle must be
 * idle when it is closed or released. Later releases only add functions, and fields at the end of convtune_choice. */
#ifndef CONVTUNE_H
#define CONVTUNE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The values are the command's exit codes. */
typedef enum convtune_status {
  CONVTUNE_OK = 0,
  CONVTUNE_FAILED = 1,
  CONVTUNE_BAD_INPUT = 2,
  CONVTUNE_GPU_UNUSABLE = 3
} convtune_status;

typedef struct convtune_store convtune_store;   /* tuning results */
typedef struct convtune_kernel convtune_kernel; /* a compiled kernel for one problem and GPU model */

/* A kernel that could run a problem. Only the library makes these. */
typedef struct convtune_choice {
  const char* params; /* "n=128,...,family=wgmma", as --config takes them */
  const char* origin; /* in words: "trial 12", "a guess: the cost model's choice" */
  int guess;          /* 0 if exactly this code was checked and timed, on this problem and GPU model */
  int plain;          /* one launch, with no workspace */
  double latency_ms;  /* as measured; 0 for a guess */
  long long trial;    /* its number in the store, or 0 */
} convtune_choice;

/* Returns the index of the choice to take; any other number fails the selection. `choices` has the stored winners and
 * then the guesses, in the library's order of preference. `problem` is JSON. Both last until the function returns. */
typedef int (*convtune_chooser)(void* context, const char* problem, const convtune_choice* const* choices, int count);

/* As `device`: the GPU of the thread's current context, or else the first. */
#define CONVTUNE_CURRENT_DEVICE (-1)

/* Such as "0.1.0". */
const char* convtune_version(void);

/* Why this thread's latest failed call failed. It lasts until the thread's next failure. */
const char* convtune_last_error(void);

/* Opens a database or a registry, and never changes it. This needs no GPU. */
convtune_status convtune_open(const char* path, convtune_store** store);

/* Kernels outlive their store. NULL is ignored. */
void convtune_close(convtune_store* store);

/* Finds a kernel and compiles it, unless the cubin cache has it. That is the stored winner or, for a problem that was
 * never tuned on this GPU model, a guess. `store` may be NULL, to guess without one.
 * A kernel that no search has checked is first run against a reference, once for each user and GPU model. That briefly
 * takes memory for the problem's tensors, may happen during a stream capture, and leaves the current context as it was.
 * If a kernel fails or does not compile, the next guess is taken, and its `origin` says why.
 * `problem` is the command's flags ("--shape 8,64,56,56,64,3,1,1 --dtype bf16") or the JSON object that it prints.
 * `device` is a CUDA device index. */
convtune_status convtune_select(convtune_store* store, const char* problem, int device, convtune_kernel** kernel);

/* The same, but `chooser` decides. It is called once, on this thread, with `context`. If its choice fails, a guess is
 * taken, which is plain if the choice was. */
convtune_status convtune_select_with(convtune_store* store, const char* problem, int device, convtune_chooser chooser,
                                     void* context, convtune_kernel** kernel);

/* A kernel for what lies between convolutions, which needs no tuning. It reads `a` and writes `out`, in f16, bf16 or
 * f32. `problem` is a 2D convolution: its input, type and window apply, and its filters and epilogue do not.
 *   "max_pool"      NHWC to NHWC. Needs sm_80.
 *   "average_pool"  NHWC to [N][C]: the mean of each whole image.
 *   "to_nhwc"       NCHW to NHWC. */
convtune_status convtune_select_auxiliary(const char* name, const char* problem, int device, convtune_kernel** kernel);

/* Unloads the kernel, so its launches must have finished, no graph may hold it, and the contexts that it ran in must
 * still exist. NULL is ignored. */
void convtune_release(convtune_kernel* kernel);

/* What was selected, and for which problem, as JSON. Both last as long as the kernel. */
const convtune_choice* convtune_kernel_choice(const convtune_kernel* kernel);
const char* convtune_kernel_problem(const convtune_kernel* kernel);

size_t convtune_workspace_size(const convtune_kernel* kernel);

/* Enqueues the kernel on `stream` (a cudaStream_t or CUstream) in the thread's current context, whose GPU must be of
 * the model that it was selected for. A thread with no context gets the primary one of the selected device.
 * The pointers are those of `export --format cuda`: 16-byte aligned, and ignored if the problem does not use them.
 * The first launch in a context loads the code. Any launch may be captured in a graph. */
convtune_status convtune_launch(const convtune_kernel* kernel, const void* a, const void* b, const void* bias,
                                const void* residual, void* out, void* workspace, void* stream);

/* Stores in the database that a trial took `latency_ms` where `peer`, another library, took `peer_latency_ms`. */
convtune_status convtune_record_comparison(const char* database, long long trial, const char* peer, double latency_ms,
                                           double peer_latency_ms);

/* The latest such times, or zeros if there are none. */
convtune_status convtune_find_comparison(convtune_store* store, long long trial, const char* peer, double* latency_ms,
                                         double* peer_latency_ms);

/* How an engine's weights follow from its model's tensors. With convtune_engine_set_weight (convtune_engine.h), it
 * gives a loaded engine other weights. None of these functions needs a GPU. */
typedef struct convtune_recipe convtune_recipe;

/* From the bytes of an engine file or of a bare engine, which are not needed afterwards. */
convtune_status convtune_recipe_open(const void* engine, size_t size, convtune_recipe** recipe);

/* NULL is ignored. */
void convtune_recipe_close(convtune_recipe* recipe);

/* A JSON list with an object for each of the engine's weights: its `bytes`, and the `sources` that it is made of, each
 * with the `name`, `dtype` and `shape` of one of the model's tensors. It lasts as long as the recipe. */
const char* convtune_recipe_weights(const convtune_recipe* recipe);

/* Computes a weight into `packed`. `sources` has a pointer for each of its sources, to dense values in host memory. */
convtune_status convtune_recipe_pack(const convtune_recipe* recipe, int weight, const void* const* sources,
                                     void* packed);

/* The engine file without its weights, for convtune_engine_load_bare. It lasts as long as the recipe. */
const void* convtune_recipe_bare_engine(const convtune_recipe* recipe, size_t* size);

#ifdef __cplusplus
}
#endif

#endif
