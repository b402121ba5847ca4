#include "profiler/worker.hpp"

#include <memory>
#include <optional>

#include "profiler/cudnn.hpp"
#include "profiler/profiler.hpp"
#include "profiler/protocol.hpp"

namespace convtune {
namespace {

class GpuWorker {
 public:
  Reply answer(const Request& request) {
    switch (request.kind) {
      case Request::Kind::find_gpus:
        return {.gpus = find_gpus()};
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

 private:
  void prepare(const Assignment& assignment) {
    profiler_.reset();
    profiler_.emplace(assignment.problem, assignment.device, ProfilerOptions{assignment.gpu, assignment.seed});
    if (!context_) context_.emplace(assignment.gpu);
  }

  Reply compare(const Request& request) {
    if (!cudnn_ && no_cudnn_.empty()) {
      try {
        cudnn_ = CudnnPeer::load(request.cudnn_path);
      } catch (const Error& error) {
        no_cudnn_ = error.what();
      }
    }
    if (!cudnn_) {
      Reply reply{.measurements = profiler_.value().race(request.executables)};
      reply.cudnn.absence = no_cudnn_;
      return reply;
    }
    const Comparison comparison = profiler_.value().compare(request.executables.at(0), *cudnn_);
    return {.measurements = {comparison.ours}, .cudnn = comparison.cudnn};
  }

  std::optional<Context> context_;  // keeps the context from one problem to the next
  std::optional<Profiler> profiler_;
  std::unique_ptr<CudnnPeer> cudnn_;
  std::string no_cudnn_;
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
