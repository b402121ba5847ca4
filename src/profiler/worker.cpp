#include "profiler/worker.hpp"

#include <future>
#include <optional>

#include "gpu/turns.hpp"
#include "gpu/watch.hpp"
#include "profiler/peer_shelf.hpp"
#include "profiler/profiler.hpp"
#include "profiler/protocol.hpp"

namespace convtune {
namespace {

Gpus find_gpus_and_turns() {
  Gpus gpus = find_gpus();
  for (int gpu = 0; gpu < std::ssize(gpus.devices); ++gpu) {
    if (!is_exclusive(gpu) && GpuTurns(GpuTurns::file_of(gpu_uuid(gpu))).works()) gpus.shareable.push_back(gpu);
  }
  return gpus;
}

class GpuWorker {
 public:
  Reply answer(const Request& request) {
    if (request.assignment && !turns_) turns_.emplace(GpuTurns::file_of(gpu_uuid(request.assignment->gpu)));
    // Checks and references would disturb another search's times too, so a turn covers the whole request.
    if (turns_ && turns_->take([] { tell_parent(kWaitingForTurn); })) tell_parent(kWaitingForTurn);
    if (watch_) watch_->begin_period();
    Reply reply;
    try {
      reply = carry_out(request);
    } catch (const Error& error) {
      reply.error = error;
    }
    if (turns_) turns_->end_turn();
    for (Measurement& measurement : reply.measurements) measurement.disturbance = watch_.value().disturbance();
    return reply;
  }

 private:
  Reply carry_out(const Request& request) {
    switch (request.kind) {
      case Request::Kind::find_gpus:
        return {.gpus = find_gpus_and_turns()};
      case Request::Kind::prepare:
        prepare(request.assignment.value());
        return {};
      case Request::Kind::measure:
        return {.measurements = {profiler_.value().measure(request.executables.at(0), request.hopeless_ms)}};
      case Request::Kind::race:
        return {.measurements = profiler_.value().race(request.executables)};
      case Request::Kind::compare:
        return compare(request);
    }
    throw Error("the GPU worker got an unknown request");
  }

  void prepare(const Assignment& assignment) {
    offer_ = {};
    profiler_.reset();
    if (assignment.peers) start_offer(assignment);
    profiler_.emplace(assignment.problem, assignment.device,
                      ProfilerOptions{.gpu = assignment.gpu,
                                      .seed = assignment.seed,
                                      .regime = assignment.regime,
                                      .cache = CubinCache::of_user()});
    const auto harmless = [this, idle = assignment.idle_processes] { return idle + turns_.value().fellows(); };
    if (!watch_) watch_.emplace(pci_bus_id(assignment.gpu), harmless);
    if (!context_) context_.emplace(assignment.gpu);
  }

  // Loading a peer and preparing its engines is slow, and so is compiling the checks and the winner, so they overlap.
  void start_offer(const Assignment& assignment) {
    if (!context_) context_.emplace(assignment.gpu);  // now, since the peers' handles live in it
    if (!peers_) peers_.emplace(assignment.peers.value(), assignment.gpu);
    offer_ = std::async(std::launch::async, [this, assignment] {
      const Context on_this_thread(assignment.gpu);
      return peers_->offer(assignment.problem);
    });
  }

  Reply compare(const Request& request) {
    if (!offer_.valid()) throw Error("the GPU worker was asked for a comparison without being given the peers");
    const PeerOffer& offer = offer_.get();  // so that nothing is being prepared while anything is timed
    const Comparison comparison = profiler_.value().compare(request.executables.at(0), offer);
    return {.measurements = {comparison.ours}, .peer = comparison.peer};
  }

  std::optional<GpuTurns> turns_;
  std::optional<Context> context_;  // keeps the context from one problem to the next
  std::optional<Profiler> profiler_;
  std::optional<GpuWatch> watch_;
  std::optional<PeerShelf> peers_;
  std::shared_future<PeerOffer> offer_;  // last, because its thread uses the others
};

}  // namespace

void serve_measurements() {
  GpuWorker worker;
  serve([&](const Message& request) {
    try {
      return encode(worker.answer(decode_request(request)));
    } catch (const Error& error) {
      return encode(Reply{.error = error});
    }
  });
}

}  // namespace convtune
