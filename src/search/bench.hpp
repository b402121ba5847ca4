#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "problem/problem.hpp"
#include "profiler/measurement.hpp"
#include "space/device.hpp"
#include "support/integers.hpp"

namespace convtune {

class Database;
class RemoteProfiler;

struct BenchOptions {
  std::string executable;  // run to start the worker; see search/workers.hpp
  std::optional<int> device;
  PeerPaths peers;
  std::function<bool()> interrupted = [] { return false; };
};

struct BenchResult {
  double latency_ms = 0;
  double floor_ms = 0;  // the roofline
  PeerTimes peer;
  std::string disturbance;  // see GpuWatch
};

// Times stored programs beside cuDNN or cuBLASLt, in turn, in one worker.
class Bench {
 public:
  explicit Bench(BenchOptions options);  // throws GpuUnusable if there is no GPU
  ~Bench();

  const Device& device() const { return device_; }

  // Checks and times the trial's kept program in its regime, and records the result with the trial. Throws Error if the
  // program fails, with ExitCode::interrupted if that is the cause.
  BenchResult run(Database& database, const Problem& problem, i64 trial);

 private:
  BenchOptions options_;
  std::unique_ptr<RemoteProfiler> profiler_;
  Device device_;
};

}  // namespace convtune
