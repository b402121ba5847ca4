#include "profiler/remote_profiler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "gpu/turns.hpp"
#include "profiler/worker.hpp"

namespace convtune {
namespace {

constexpr Seconds kSetupLimit{120};
constexpr Seconds kBaseLimit{5};
constexpr Seconds kDriverCompileLimit{60};
constexpr Seconds kPeerLimit{600};
// A candidate makes far fewer, unless they are short, but predictions can be far out.
constexpr double kCallsAllowed = 2000;
constexpr double kSlowestReferenceFlops = 1e11;
constexpr double kSlowestCheckBytes = 1e9;  // a second, since a check passes over the tensors a dozen times

bool is_ptx(const Executable& executable) { return !executable.image.starts_with("\177ELF"); }

bool lost_worker(const Measurement& measurement) {
  return measurement.verdict == Verdict::crash || measurement.verdict == Verdict::timeout;
}

}  // namespace

RemoteProfiler::RemoteProfiler(std::string executable, std::function<bool()> interrupted)
    : executable_(std::move(executable)), interrupted_(std::move(interrupted)) {}

void RemoteProfiler::send(const Request& request) {
  if (!worker_) worker_.emplace(executable_, Message{std::string(kGpuWorkerArgument)});
  worker_->send(encode(request), {kSetupLimit, interrupted_});
}

Reply RemoteProfiler::receive(Seconds limit) {
  WorkerProcess& worker = worker_.value();
  Message message = worker.receive({limit, interrupted_});
  if (message == kWaitingForTurn) {
    worker.receive({GpuTurns::kLongestWait + limit, interrupted_});
    message = worker.receive({limit, interrupted_});
  }
  Reply reply = decode_reply(message);
  if (reply.error) throw Error(error_prefix_ + reply.error->what(), reply.error->code());
  return reply;
}

Reply RemoteProfiler::receive_setup() {
  preparing_ = false;
  try {
    return receive(kSetupLimit + reference_limit());
  } catch (const WorkerLost& lost) {
    worker_.reset();  // so that the next assignment gets another
    throw GpuUnusable(
        fmt::format("{}while setting up the GPU, {}\nCheck it with nvidia-smi.", error_prefix_, lost.what()));
  }
}

Gpus RemoteProfiler::find_gpus() {
  send({.kind = Request::Kind::find_gpus});
  return receive_setup().gpus;
}

void RemoteProfiler::prepare(const Assignment& assignment) {
  if (preparing_) receive_setup();
  assignment_ = assignment;
  send({.kind = Request::Kind::prepare, .assignment = assignment});
  preparing_ = true;
}

Seconds RemoteProfiler::reference_limit() const {
  const Problem& problem = assignment_.problem;
  return Seconds(problem.flops() / kSlowestReferenceFlops +
                 static_cast<double>(problem.tensor_bytes()) / kSlowestCheckBytes);
}

Seconds RemoteProfiler::time_limit(const Executable& executable, double expected_ms) const {
  return kBaseLimit + reference_limit() + Seconds(kCallsAllowed * expected_ms / 1e3) +
         (is_ptx(executable) ? kDriverCompileLimit : Seconds(0));
}

Reply RemoteProfiler::run(const Request& request, Seconds limit, const std::function<void()>& meanwhile) {
  if (!worker_) prepare(assignment_);
  if (preparing_) receive_setup();
  Reply reply;
  try {
    send(request);
    if (meanwhile) meanwhile();
    reply = receive(limit);
  } catch (const WorkerLost& lost) {
    reply.measurements.assign(request.executables.size(),
                              {.verdict = lost.timed_out() ? Verdict::timeout : Verdict::crash, .reason = lost.what()});
  }
  if (std::any_of(reply.measurements.begin(), reply.measurements.end(), lost_worker)) {
    worker_.value().stop();  // its successor will need the memory
    worker_.reset();
  }
  return reply;
}

Measurement RemoteProfiler::measure(const Executable& executable, double expected_ms, std::optional<double> hopeless_ms,
                                    const std::function<void()>& meanwhile) {
  const Request request{.kind = Request::Kind::measure, .executables = {executable}, .hopeless_ms = hopeless_ms};
  return run(request, time_limit(executable, expected_ms), meanwhile).measurements.at(0);
}

std::vector<Measurement> RemoteProfiler::race(const std::vector<Executable>& executables, double expected_ms) {
  const auto race_once = [&](const std::vector<Executable>& runners) {
    Seconds limit{0};
    for (const Executable& runner : runners) limit += time_limit(runner, expected_ms);
    return run({.kind = Request::Kind::race, .executables = runners}, limit).measurements;
  };
  std::vector<Measurement> results = race_once(executables);
  if (results.size() > 1 && lost_worker(results.front())) {
    // Only the one that is to blame may fail, and running them apart tells which.
    std::transform(executables.begin(), executables.end(), results.begin(),
                   [&](const Executable& runner) { return race_once({runner}).at(0); });
  }
  return results;
}

Comparison RemoteProfiler::compare(const Executable& executable, double expected_ms) {
  const Request request{.kind = Request::Kind::compare, .executables = {executable}};
  const Reply reply = run(request, kPeerLimit + time_limit(executable, expected_ms));
  return {reply.measurements.at(0), reply.peer};
}

}  // namespace convtune
