// Enough of CUDA, and of templates/check/hardware.cuh, for a host compiler to run the checking kernels.
// A kernel with a barrier becomes a coroutine, and a block's threads take turns from one barrier to the next.
#include <math.h>

#include <coroutine>

#define __device__
#define __constant__
#define __global__
#define __shared__ static
#define __launch_bounds__(...)
#define __syncthreads() co_await Barrier{false}
#define __syncthreads_or(vote) co_await Barrier{vote}
#define __logf logf
#define __cosf cosf
#define __sinf sinf
#define __fdividef(a, b) ((a) / (b))
#define __float_as_uint(value) __builtin_bit_cast(unsigned, float(value))
#define __uint_as_float(bits) __builtin_bit_cast(float, unsigned(bits))

static struct {
  unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

static std::coroutine_handle<> waiting[1024];
static unsigned arrivals;
static bool votes, outcome;

struct Barrier {
  bool vote;

  bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<> thread) const { waiting[threadIdx.x] = thread, ++arrivals, votes |= vote; }
  bool await_resume() const { return outcome; }
};

template <typename... Parameters>
struct std::coroutine_traits<void, Parameters...> {
  struct promise_type {
    void get_return_object() {}
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
};

// False if only some of a block's threads reach a barrier.
extern "C" bool run_grid(unsigned blocks, unsigned threads, void (*start_thread)(const void*), const void* context) {
  gridDim.x = blocks, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) start_thread(context);
    while (arrivals > 0) {
      if (arrivals != threads) return false;
      outcome = votes, votes = false, arrivals = 0;
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) waiting[threadIdx.x].resume();
    }
  }
  return true;
}

static float (*from_half)(unsigned short);
static unsigned short (*to_half)(float);

extern "C" void convert_halves_with(decltype(from_half) from, decltype(to_half) to) { from_half = from, to_half = to; }

static void atomicAdd(unsigned long long* total, unsigned long long value) { *total += value; }
static void atomicMax(unsigned long long* most, unsigned long long value) { *most = value > *most ? value : *most; }
static void add_over_warp(unsigned long long* total, unsigned long long value) { *total += value; }
static void release_dependents_and_idle(long long) {}
