#include <fmt/core.h>

#include <chrono>

#include "profiler/cudnn.hpp"
#include "profiler/cudnn/engine_configs.hpp"
#include "profiler/cudnn/operations.hpp"
#include "profiler/cudnn/refusals.hpp"

namespace convtune {
namespace cudnn {
namespace {

using Clock = std::chrono::steady_clock;

// A graph may have hundreds of configurations that each take NVRTC a good part of a second. Those that PyTorch would
// time are all prepared; the others, best guess first, until this much has been spent on a graph.
constexpr std::chrono::milliseconds kExtraCompileTime{700};

class Session {
 public:
  explicit Session(const std::string& path) : library(std::make_shared<Library>(path)) {
    library->check(library->cudnnCreate(&handle), "cudnnCreate");
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { library->cudnnDestroy(handle); }

  std::shared_ptr<const Library> library;
  cudnnHandle_t handle = nullptr;
};

struct Launcher {
  std::shared_ptr<const Session> session;  // first, so that it outlives the plan
  Descriptor plan;
  Epilogue epilogue;

  void operator()(const CudnnOperands& operands, CUstream stream) const {
    const Library& library = *session->library;
    const Descriptor memory = bind_operands(session->library, epilogue, operands);
    library.check(library.cudnnSetStream(session->handle, stream), "cudnnSetStream");
    library.check(library.cudnnBackendExecute(session->handle, plan.raw(), memory.raw()), "cudnnBackendExecute");
  }
};

class Peer : public CudnnPeer {
 public:
  explicit Peer(const std::string& path) : session_(std::make_shared<Session>(path)) {}

  std::string version() const override { return session_->library->version(); }

  std::vector<CudnnEngine> engines(const Problem& problem, i64 workspace_limit) const override {
    std::vector<CudnnEngine> found;
    Refusals refusals;
    Problem bare = problem;
    bare.epilogue = kBare;
    refusals.attempt([&] { add_engines(bare, found, refusals); });
    if (problem != bare) refusals.attempt([&] { add_engines(problem, found, refusals); });
    if (found.empty()) throw Error("cuDNN has no engine for this problem: " + refusals.first());
    std::erase_if(found, [&](const CudnnEngine& engine) { return engine.workspace_bytes > workspace_limit; });
    if (found.empty()) {
      throw Error(fmt::format("every cuDNN engine for this problem needs over {} bytes of workspace", workspace_limit));
    }
    return found;
  }

 private:
  void add_engines(const Problem& problem, std::vector<CudnnEngine>& found, Refusals& refusals) const {
    const Descriptor graph = Descriptor(session_->library, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                                 .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_of(session_->library, problem))
                                 .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, session_->handle)
                                 .finalize();
    const bool pytorch_has_graph = problem.epilogue.bias || problem.epilogue == kBare;
    Clock::duration extra_compile_time{};
    for (const EngineConfig& config : engine_configs(session_->library, graph)) {
      const bool extra = config.compiled_at_run_time && !(pytorch_has_graph && config.tried_by_pytorch);
      if (extra && extra_compile_time > kExtraCompileTime) continue;
      const Clock::time_point start = Clock::now();
      refusals.attempt([&] { found.push_back(prepared(config, problem.epilogue)); });
      if (extra) extra_compile_time += Clock::now() - start;
    }
  }

  CudnnEngine prepared(const EngineConfig& config, const Epilogue& epilogue) const {
    const Descriptor plan = Descriptor(session_->library, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config.descriptor)
                                .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, session_->handle)
                                .finalize();
    return {.label = fmt::format("{} {}", epilogue == kBare ? "bare" : "fused", config.label),
            .fused = epilogue != kBare,
            .workspace_bytes = plan.value<i64>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE),
            .launch = Launcher{session_, plan, epilogue}};
  }

  std::shared_ptr<const Session> session_;
};

}  // namespace
}  // namespace cudnn

std::unique_ptr<CudnnPeer> CudnnPeer::load(const std::string& path) { return std::make_unique<cudnn::Peer>(path); }

}  // namespace convtune
