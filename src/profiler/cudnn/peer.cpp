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
// time are all prepared; the others, best guess first, until this much has been spent on a form.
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
  Form form;

  void operator()(const CudnnOperands& operands, CUstream stream) const {
    const Library& library = *session->library;
    const Descriptor memory = bind_operands(session->library, epilogue, form, operands);
    library.check(library.cudnnSetStream(session->handle, stream), "cudnnSetStream");
    library.check(library.cudnnBackendExecute(session->handle, plan.raw(), memory.raw()), "cudnnBackendExecute");
  }
};

std::string_view name_of(Form form) {
  if (form == Form::bare) return "bare";
  return form == Form::fused ? "fused" : "fused-add";
}

class Peer : public CudnnPeer {
 public:
  explicit Peer(const std::string& path) : session_(std::make_shared<Session>(path)) {}

  std::string version() const override { return session_->library->version(); }

  std::vector<CudnnEngine> engines(const Problem& problem, i64 workspace_limit) const override {
    std::vector<CudnnEngine> found;
    Refusals refusals;
    for (const Form form : forms_of(problem)) {
      refusals.attempt([&] { add_engines(problem, form, found, refusals); });
    }
    if (found.empty()) throw Error("cuDNN has no engine for this problem: " + refusals.first());
    std::erase_if(found, [&](const CudnnEngine& engine) { return engine.workspace_bytes > workspace_limit; });
    if (found.empty()) {
      throw Error(fmt::format("every cuDNN engine for this problem needs over {} bytes of workspace", workspace_limit));
    }
    return found;
  }

 private:
  void add_engines(const Problem& problem, Form form, std::vector<CudnnEngine>& found, Refusals& refusals) const {
    const Descriptor graph = Descriptor(session_->library, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                                 .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_of(session_->library, problem, form))
                                 .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, session_->handle)
                                 .finalize();
    Clock::duration extra_compile_time{};
    for (const EngineConfig& config : engine_configs(session_->library, graph)) {
      // PyTorch never asks for Form::fused.
      const bool extra = config.compiled_at_run_time && (form == Form::fused || !config.tried_by_frameworks);
      if (extra && extra_compile_time > kExtraCompileTime) continue;
      const Clock::time_point start = Clock::now();
      refusals.attempt([&] { found.push_back(prepared(config, problem.epilogue, form)); });
      if (extra) extra_compile_time += Clock::now() - start;
    }
  }

  CudnnEngine prepared(const EngineConfig& config, const Epilogue& epilogue, Form form) const {
    const Descriptor plan = Descriptor(session_->library, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config.descriptor)
                                .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, session_->handle)
                                .finalize();
    return {.label = fmt::format("{} {}", name_of(form), config.label),
            .fused = form != Form::bare,
            .workspace_bytes = plan.value<i64>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE),
            .launch = Launcher{session_, plan, epilogue, form}};
  }

  std::shared_ptr<const Session> session_;
};

}  // namespace
}  // namespace cudnn

std::unique_ptr<CudnnPeer> CudnnPeer::load(const std::string& path) { return std::make_unique<cudnn::Peer>(path); }

}  // namespace convtune
