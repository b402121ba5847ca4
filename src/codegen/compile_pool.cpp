#include "codegen/compile_pool.hpp"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace convtune {
namespace {

constexpr std::string_view kPtx = "ptx";
constexpr int kNiceness = 5;  // the process that feeds the GPU must never wait for a core

// A compilation would otherwise take thousands of page faults, for memory that the last one had just handed back.
void keep_heap_in_huge_pages() {
  constexpr int kHugePageBytes = 2 << 20;
  constexpr int kUsualBytes = 24 << 20;
  mallopt(M_TRIM_THRESHOLD, 4 * kUsualBytes);
  mallopt(M_MMAP_THRESHOLD, kUsualBytes + 2 * kHugePageBytes);
  void* heap = std::aligned_alloc(kHugePageBytes, kUsualBytes);
  madvise(heap, kUsualBytes, MADV_HUGEPAGE);
  std::free(heap);
}

}  // namespace

void serve_compiles() {
  setpriority(PRIO_PROCESS, 0, kNiceness);
  keep_heap_in_huge_pages();
  // NVRTC's first compilation is the slowest. Pay for that while the parent is still waiting for the driver.
  compile("__global__ void warm_up() {}", {.arch_name = "sm_80"});
  serve([](const Message& request) {
    Compilation compilation = compile(request.at(0), {.arch_name = request.at(1), .ptx = request.at(2) == kPtx});
    return Message{std::move(compilation.image), std::move(compilation.log)};
  });
}

CompilePool::CompilePool(std::string executable, int jobs, Seconds time_limit, std::optional<CubinCache> cache)
    : executable_(std::move(executable)), time_limit_(time_limit), cache_(std::move(cache)) {
  grow_to(jobs);
}

void CompilePool::grow_to(int jobs) {
  while (std::ssize(threads_) < jobs) threads_.emplace_back(&CompilePool::drive_worker, this);
}

CompilePool::~CompilePool() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    for (Job& job : jobs_) job.dropped = true;
  }
  job_added_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void CompilePool::submit(size_t ticket, std::string source, CompileTarget target, size_t client) {
  // Here and not in a thread of the pool, since all of those may be busy with work that is wanted later.
  std::optional<Compilation> cached = cache_ ? cache_->find(source, target) : std::nullopt;
  const std::lock_guard lock(mutex_);
  if (cached) {
    results_[client].push_back({ticket, std::move(*cached)});
    return;
  }
  const auto is_ahead = [](const Job& job) { return !job.ticket; };
  auto job = std::find_if(jobs_.begin(), jobs_.end(),
                          [&](const Job& other) { return is_ahead(other) && other.compiles(source, target); });
  if (job == jobs_.end()) job = jobs_.emplace(job, std::move(source), std::move(target));
  jobs_.splice(std::find_if(jobs_.begin(), jobs_.end(), is_ahead), jobs_, job);
  job->ticket = ticket;
  job->client = client;
  job_added_.notify_one();
}

Compilation CompilePool::compile(std::string source, CompileTarget target) {
  const size_t client = --last_own_client_;
  submit(0, std::move(source), std::move(target), client);
  std::unique_lock lock(mutex_);
  result_added_.wait(lock, [&] { return !results_[client].empty(); });
  return std::move(results_.extract(client).mapped().front().compilation);
}

void CompilePool::compile_ahead(std::string source, CompileTarget target) {
  if (!cache_ || cache_->find(source, target)) return;
  const std::lock_guard lock(mutex_);
  if (std::ranges::any_of(jobs_, [&](const Job& job) { return job.compiles(source, target); })) return;
  jobs_.emplace_back(std::move(source), std::move(target));
  job_added_.notify_one();
}

size_t CompilePool::backlog() {
  const std::lock_guard lock(mutex_);
  return jobs_.size();
}

bool CompilePool::has_result(size_t client) {
  const std::lock_guard lock(mutex_);
  return !results_[client].empty();
}

std::optional<CompilePool::Result> CompilePool::next(Seconds wait, size_t client) {
  std::unique_lock lock(mutex_);
  std::deque<Result>& results = results_[client];
  if (!result_added_.wait_for(lock, wait, [&] { return !results.empty(); })) return std::nullopt;
  Result result = std::move(results.front());
  results.pop_front();
  return result;
}

void CompilePool::cancel(size_t client) {
  const std::lock_guard lock(mutex_);
  for (Job& job : jobs_) {
    if (job.ticket && job.client == client) job.dropped = true;
  }
  jobs_.remove_if([](const Job& job) { return job.dropped && !job.running; });
  results_[client].clear();
}

std::optional<CompilePool::Jobs::iterator> CompilePool::take_job() {
  std::unique_lock lock(mutex_);
  Jobs::iterator job;
  job_added_.wait(lock, [&] {
    job = std::ranges::find_if(jobs_, [&](const Job& wanted) {
      return !wanted.running && std::ranges::none_of(jobs_, [&](const Job& other) {
        return other.running && other.compiles(wanted.source, wanted.target);
      });
    });
    return closing_ || job != jobs_.end();
  });
  if (closing_) return std::nullopt;
  job->running = true;
  return job;
}

CompilePool::Result CompilePool::run(const Job& job, std::optional<WorkerProcess>& worker) const {
  Result result;
  try {
    if (!worker) worker.emplace(executable_, Message{std::string(kCompileWorkerArgument)});
    const Patience patience{time_limit_, [&] { return job.dropped.load(); }};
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

void CompilePool::finish(Jobs::iterator done, Result result) {
  const std::lock_guard lock(mutex_);
  const auto deliver = [&](const Job& job) {
    if (!job.ticket || job.dropped) return;
    result.ticket = *job.ticket;
    results_[job.client].push_back(result);
  };
  // Equal jobs have waited for this one. If it failed, perhaps only by being cancelled, they try for themselves.
  jobs_.remove_if([&](const Job& other) {
    const bool is_served = !other.running && result.compilation.ok() && other.compiles(done->source, done->target);
    if (is_served) deliver(other);
    return is_served;
  });
  deliver(*done);
  jobs_.erase(done);
  job_added_.notify_all();
  result_added_.notify_all();
}

void CompilePool::drive_worker() {
  std::optional<WorkerProcess> worker;
  try {
    worker.emplace(executable_, Message{std::string(kCompileWorkerArgument)});
  } catch (const Error&) {
    worker.reset();  // each job tries again, and reports the reason
  }
  while (const std::optional<Jobs::iterator> taken = take_job()) {
    finish(*taken, run(**taken, worker));
  }
}

}  // namespace convtune
