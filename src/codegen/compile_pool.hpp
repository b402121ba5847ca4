#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "codegen/cubin_cache.hpp"
#include "support/process.hpp"

namespace convtune {

// A program that is given this argument must call serve_compiles().
inline constexpr std::string_view kCompileWorkerArgument = "--compile-worker";

[[noreturn]] void serve_compiles();

// Compiles in worker processes: NVRTC scales poorly over threads, and a crash or a hang there costs only one source.
// Several threads may share it. Each gives its own number as `client`, and sees only its own results.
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
  // Adds workers until there are that many. No other thread may be using the pool.
  void grow_to(int jobs);
  // Sources start in the order given, and equal ones are compiled once. The ticket comes back with the result.
  void submit(size_t ticket, std::string source, CompileTarget target, size_t client = 0);
  // Submits one source as a client of its own, and waits for it.
  Compilation compile(std::string source, CompileTarget target);
  // Fills the cache with a source that will be submitted later, using workers that have nothing else to do.
  void compile_ahead(std::string source, CompileTarget target);
  // The sources that wait or are being compiled.
  size_t backlog();
  bool has_result(size_t client = 0);
  // A result, if one is ready within that time.
  std::optional<Result> next(Seconds wait, size_t client = 0);
  // Forgets everything that the client has submitted.
  void cancel(size_t client = 0);

 private:
  struct Job {
    Job(std::string text, CompileTarget wanted) : source(std::move(text)), target(std::move(wanted)) {}
    bool compiles(const std::string& text, const CompileTarget& wanted) const {
      return source == text && target == wanted;
    }

    const std::string source;
    const CompileTarget target;
    std::optional<size_t> ticket;  // none while it is only compiled ahead
    size_t client = 0;
    bool running = false;
    std::atomic<bool> dropped = false;
  };
  using Jobs = std::list<Job>;

  void drive_worker();
  std::optional<Jobs::iterator> take_job();
  void finish(Jobs::iterator done, Result result);
  Result run(const Job& job, std::optional<WorkerProcess>& worker) const;

  std::string executable_;
  Seconds time_limit_;
  std::optional<CubinCache> cache_;
  std::mutex mutex_;
  std::condition_variable job_added_;
  std::condition_variable result_added_;
  Jobs jobs_;                                       // those with tickets first
  std::map<size_t, std::deque<Result>> results_;    // by client
  std::atomic<size_t> last_own_client_ = SIZE_MAX;  // counts down, far from the callers' numbers
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace convtune
