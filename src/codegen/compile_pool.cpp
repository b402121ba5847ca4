#include "codegen/compile_pool.hpp"

#include <malloc.h>
#include <sys/resource.h>

#include <utility>

namespace convtune {
namespace {

constexpr std::string_view kPtx = "ptx";
constexpr int kKeptHeapBytes = 128 << 20;
constexpr int kLargestHeapBlockBytes = 32 << 20;
constexpr int kNiceness = 5;  // the process that feeds the GPU must never wait for a core

}  // namespace

void serve_compiles() {
  setpriority(PRIO_PROCESS, 0, kNiceness);
  // Otherwise each compilation hands its memory back, and the next takes thousands of page faults.
  mallopt(M_TRIM_THRESHOLD, kKeptHeapBytes);
  mallopt(M_MMAP_THRESHOLD, kLargestHeapBlockBytes);
  // NVRTC's first compilation is the slowest. Pay for that while the parent is still waiting for the driver.
  compile("__global__ void warm_up() {}", {.arch_name = "sm_80"});
  serve([](const Message& request) {
    Compilation compilation = compile(request.at(0), {.arch_name = request.at(1), .ptx = request.at(2) == kPtx});
    return Message{std::move(compilation.image), std::move(compilation.log)};
  });
}

CompilePool::CompilePool(std::string executable, int jobs, Seconds time_limit, std::optional<CubinCache> cache)
    : executable_(std::move(executable)), time_limit_(time_limit), cache_(std::move(cache)) {
  for (int job = 0; job < jobs; ++job) threads_.emplace_back(&CompilePool::drive_worker, this);
}

CompilePool::~CompilePool() {
  cancel();
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  job_added_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void CompilePool::submit(size_t ticket, std::string source, CompileTarget target) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back({ticket, std::move(source), std::move(target), generation_});
  job_added_.notify_one();
}

std::optional<CompilePool::Result> CompilePool::next(Seconds wait) {
  std::unique_lock lock(mutex_);
  if (!result_added_.wait_for(lock, wait, [&] { return !results_.empty(); })) return std::nullopt;
  Result result = std::move(results_.front());
  results_.pop_front();
  return result;
}

void CompilePool::cancel() {
  const std::lock_guard lock(mutex_);
  ++generation_;
  jobs_.clear();
  results_.clear();
}

std::optional<CompilePool::Job> CompilePool::take_job() {
  std::unique_lock lock(mutex_);
  job_added_.wait(lock, [&] { return closing_ || !jobs_.empty(); });
  if (closing_) return std::nullopt;
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

CompilePool::Result CompilePool::run(const Job& job, std::optional<WorkerProcess>& worker) const {
  Result result;
  result.ticket = job.ticket;
  if (auto found = cache_ ? cache_->find(job.source, job.target) : std::nullopt) {
    result.compilation = std::move(*found);
    return result;
  }
  try {
    if (!worker) worker.emplace(executable_, Message{std::string(kCompileWorkerArgument)});
    const Patience patience{time_limit_, [&] { return generation_ != job.generation; }};
    worker->send({job.source, job.target.arch_name, std::string(job.target.ptx ? kPtx : "")}, patience);
    Message reply = worker->receive(patience);
    result.compilation.image = std::move(reply.at(0));
    result.compilation.log = std::move(reply.at(1));
    result.compilation.usage = parse_usage(result.compilation.log);
    if (cache_) cache_->keep(job.source, job.target, result.compilation);
  } catch (const Error& error) {
    const auto* lost = dynamic_cast<const WorkerLost*>(&error);
    result.timed_out = lost != nullptr && lost->timed_out();
    result.compilation.log = std::string("compiling: ") + error.what();
    worker.reset();
  }
  return result;
}

void CompilePool::drive_worker() {
  std::optional<WorkerProcess> worker;
  try {
    worker.emplace(executable_, Message{std::string(kCompileWorkerArgument)});
  } catch (const Error&) {
    worker.reset();  // each job tries again, and reports the reason
  }
  while (const std::optional<Job> job = take_job()) {
    Result result = run(*job, worker);
    const std::lock_guard lock(mutex_);
    if (job->generation != generation_) continue;
    results_.push_back(std::move(result));
    result_added_.notify_one();
  }
}

}  // namespace convtune
