#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "profiler/protocol.hpp"

namespace convtune {

// A Profiler in a worker process. A fault or a hang becomes a verdict, and the next request gets a new worker.
// `expected_ms` is a rough time for one call, with which the time limit grows. Waiting throws Interrupted as soon as
// `interrupted` says so.
class RemoteProfiler {
 public:
  RemoteProfiler(std::string executable, std::function<bool()> interrupted);

  // Tells this GPU's errors from those of others.
  void begin_errors_with(std::string prefix) { error_prefix_ = std::move(prefix); }

  // Asked of the worker, so that this process never pays for starting and stopping the driver.
  Gpus find_gpus();

  // Returns at once, while the worker makes its context, test data and reference.
  void prepare(const Assignment& assignment);

  // `meanwhile` is called while the GPU works.
  Measurement measure(const Executable& executable, double expected_ms, std::optional<double> hopeless_ms,
                      const std::function<void()>& meanwhile);
  std::vector<Measurement> race(const std::vector<Executable>& executables, double expected_ms);
  // The assignment must have `peers`.
  Comparison compare(const Executable& executable, double expected_ms);

 private:
  void send(const Request& request);
  Reply receive(Seconds limit);
  // For requests that run no candidate, so that a loss is the GPU's fault.
  Reply receive_setup();
  Reply run(const Request& request, Seconds limit, const std::function<void()>& meanwhile = {});
  Seconds time_limit(const Executable& executable, double expected_ms) const;
  Seconds reference_limit() const;

  std::string executable_;
  std::function<bool()> interrupted_;
  std::string error_prefix_;
  std::optional<WorkerProcess> worker_;
  Assignment assignment_;
  bool preparing_ = false;  // the reply to `prepare` has yet to be read
};

}  // namespace convtune
