#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "codegen/cubin_cache.hpp"
#include "support/process.hpp"

namespace convtune {

// A program that is given this argument must call serve_compiles().
inline constexpr std::string_view kCompileWorkerArgument = "--compile-worker";

[[noreturn]] void serve_compiles();

// Compiles in worker processes: NVRTC scales poorly over threads, and a crash or a hang there costs only one source.
class CompilePool {
 public:
  struct Result {
    size_t ticket = 0;
    Compilation compilation;
    bool timed_out = false;
  };

  static constexpr Seconds kTimeLimit{120};

  // The workers start at once, so that they are warm by the time of the first source.
  CompilePool(std::string executable, int jobs, Seconds time_limit = kTimeLimit, std::optional<CubinCache> cache = {});
  ~CompilePool();

  size_t jobs() const { return threads_.size(); }
  // Sources start in the order given. The ticket comes back with the result.
  void submit(size_t ticket, std::string source, CompileTarget target);
  // A result, if one is ready within that time.
  std::optional<Result> next(Seconds wait);
  // Forgets everything that has been submitted.
  void cancel();

 private:
  struct Job {
    size_t ticket = 0;
    std::string source;
    CompileTarget target;
    size_t generation = 0;
  };

  void drive_worker();
  std::optional<Job> take_job();
  Result run(const Job& job, std::optional<WorkerProcess>& worker) const;

  std::string executable_;
  Seconds time_limit_;
  std::optional<CubinCache> cache_;
  std::mutex mutex_;
  std::condition_variable job_added_;
  std::condition_variable result_added_;
  std::deque<Job> jobs_;
  std::deque<Result> results_;
  std::atomic<size_t> generation_ = 0;  // counts cancellations
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace convtune
