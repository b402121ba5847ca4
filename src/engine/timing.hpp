#pragma once

#include <array>
#include <functional>
#include <vector>

#include "engine/engine_memory.hpp"
#include "support/process.hpp"

namespace convtune {

struct EngineTimes {
  double graph_ms = 0;           // a run, as a CUDA graph
  double stream_ms = 0;          // a run whose kernels are launched one by one
  std::vector<double> steps_ms;  // what each step adds to a run
};

// Times it on random inputs. The engine's context must be current.
EngineTimes time_engine(const Engine& engine);

// Only EngineTimes::steps_ms, in about this long.
std::vector<double> time_steps(const Engine& engine, Seconds time);

// A step, with a kernel that needs only that step's buffers.
struct StepWithKernel {
  size_t step = 0, kernel = 0;
};

// Milliseconds for each, when it runs several times in a row at these sizes. It takes only a few calls of each, and
// leaves the engine with other kernels in those steps. The engine's context must be current.
std::vector<double> time_kernels(Engine& engine, const RunSizes& sizes, const std::vector<StepWithKernel>& calls);

// Compares choices of kernels for an engine's steps. The engine's context must be current.
class KernelSwaps {
 public:
  explicit KernelSwaps(Engine& engine);

  // Milliseconds for a run with each choice, as a CUDA graph. A choice gives the kernel of each step.
  std::array<double, 2> time_in_turn(const std::vector<size_t>& first, const std::vector<size_t>& second);

 private:
  Engine& engine_;
  Stream stream_;
  EngineMemory memory_;
};

// An event between two kernels takes time and keeps them from overlapping, so a step cannot be timed between events of
// its own. Instead, a few steps that end with it are timed, and the same steps without it; the events' costs cancel.
// Every run is of the whole model, so each step meets its real data and caches, and the number of runs does not grow
// with the model.
class StepWindows {
 public:
  // Before which steps a run has events, in ascending order. The number of steps stands for the end.
  using Marks = std::vector<size_t>;

  explicit StepWindows(size_t steps);

  const std::vector<Marks>& runs() const { return runs_; }
  // Adds to each step's time the term that this run measures, if any. All the runs together give the times.
  void add_terms(size_t run, const std::function<double(size_t from, size_t to)>& between,
                 std::vector<double>& times) const;

 private:
  struct Term {
    size_t step, from, to;
    double sign;
  };

  std::vector<Marks> runs_;
  std::vector<std::vector<Term>> terms_;  // of each run
};

}  // namespace convtune
