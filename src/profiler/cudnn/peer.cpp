#include "profiler/peer.hpp"

#include <algorithm>
#include <chrono>
#include <future>
#include <map>
#include <mutex>
#include <set>

#include "profiler/cudnn/engine_configs.hpp"
#include "profiler/cudnn/operations.hpp"
#include "profiler/peer_library.hpp"
#include "profiler/peer_refusals.hpp"
#include "support/process.hpp"

namespace convtune {
namespace cudnn {
namespace {

// Nearly all the time goes to the configurations that cuDNN must compile, about a second each. Those that PyTorch would
// time are all prepared; the others, best guess first, until each thread has spent this much.
constexpr std::chrono::milliseconds kExtraCompileTime{700};
constexpr size_t kMostThreads = 12;

using Handle = std::shared_ptr<cudnnContext>;

Handle new_handle() {
  cudnnHandle_t raw = nullptr;
  check(fe::detail::create_handle(&raw), "cudnnCreate");
  return {raw, fe::detail::destroy_handle};
}

// A plan, and what must outlive it.
struct Launcher {
  Handle handle;
  fe::ManagedOpaqueDescriptor graph, config, plan;
  ProductProblem form;

  void operator()(const Operands& operands, CUstream stream) const {
    const fe::VariantPack memory = bind_operands(form, operands);
    check(fe::detail::set_stream(handle.get(), stream), "cudnnSetStream");
    check(fe::detail::execute(handle.get(), plan->get_backend_descriptor(), memory.get_raw_desc()),
          "cudnnBackendExecute");
  }
};

PeerEngine prepared(const Handle& handle, const fe::OperationGraph& graph, const ProductProblem& form,
                    const EngineConfig& config) {
  const fe::ExecutionPlan plan = with_own_errors(
      [&] { return fe::ExecutionPlanBuilder().setHandle(handle.get()).setEngineConfig(config.descriptor).build(); });
  return peer_engine(form, config.label, plan.getWorkspaceSize(),
                     Launcher{handle, graph.get_desc(), config.descriptor, plan.get_desc(), form});
}

// The engines of one form, which several threads prepare. cuDNN is thread-safe only between handles, so each thread
// makes its own graph and list of configurations with its own handle, and they share nothing but labels.
class Preparation {
 public:
  explicit Preparation(ProductProblem form) : form_(std::move(form)) {}

  // Prepares those that no other thread has taken.
  Refusals take_part(const Handle& handle) {
    Refusals refusals;
    refusals.attempt([&] { prepare_unclaimed(handle, refusals); });
    return refusals;
  }

  void append_to(std::vector<PeerEngine>& engines) const {
    for (const auto& ranked : by_rank_) engines.push_back(ranked.second);
  }

 private:
  void prepare_unclaimed(const Handle& handle, Refusals& refusals) {
    const std::vector<fe::Operation> operations = operations_of(form_);
    fe::OperationGraph graph = with_own_errors(
        [&] { return fe::OperationGraphBuilder().setHandle(handle.get()).setOperationGraph(operations).build(); });
    const bool pytorch_has_graph = form_.epilogue.bias || form_.epilogue == kNoEpilogue;
    const std::vector<EngineConfig> configs = engine_configs(graph, form_.dtype);
    Clock::duration extra_compile_time{};
    for (size_t rank = 0; rank < configs.size(); ++rank) {
      const EngineConfig& config = configs[rank];
      const bool extra = config.compiled_at_run_time && !(pytorch_has_graph && config.tried_by_pytorch);
      if ((extra && extra_compile_time > kExtraCompileTime) || !claim(config.label)) continue;
      const Clock::time_point start = Clock::now();
      refusals.attempt([&] { add(rank, prepared(handle, graph, form_, config)); });
      if (extra) extra_compile_time += Clock::now() - start;
    }
  }

  bool claim(const std::string& label) {
    const std::lock_guard lock(mutex_);
    return claimed_.insert(label).second;
  }

  void add(size_t rank, PeerEngine engine) {
    const std::lock_guard lock(mutex_);
    by_rank_.emplace(rank, std::move(engine));
  }

  ProductProblem form_;
  std::mutex mutex_;
  std::set<std::string> claimed_;
  std::multimap<size_t, PeerEngine> by_rank_;
};

class Cudnn : public Peer {
 public:
  Cudnn(const std::string& path, int gpu) : gpu_(gpu) {
    load_library(path);
    const size_t threads = std::clamp<size_t>(usable_cores(), kMostPeerForms, kMostThreads);
    while (handles_.size() < threads) handles_.push_back(new_handle());
  }

  std::string version() const override { return dotted_version(fe::detail::get_backend_version()); }

  std::vector<PeerEngine> engines(const ProductProblem& problem) const override {
    const std::vector<ProductProblem> forms = peer_forms(problem);
    std::vector<Preparation> preparations(forms.begin(), forms.end());
    std::vector<std::future<Refusals>> threads;
    for (size_t index = 0; index < handles_.size(); ++index) {
      threads.push_back(std::async(std::launch::async, [&, index] {
        const Context context(gpu_);
        return preparations[index % preparations.size()].take_part(handles_[index]);
      }));
    }
    Refusals refusals;
    for (std::future<Refusals>& thread : threads) refusals.add(thread.get());

    std::vector<PeerEngine> found;
    for (const Preparation& preparation : preparations) preparation.append_to(found);
    if (found.empty()) throw Error("cuDNN has no engine for this problem: " + refusals.first());
    return found;
  }

 private:
  int gpu_;
  std::vector<Handle> handles_;  // one for each thread
};

}  // namespace
}  // namespace cudnn

std::unique_ptr<Peer> load_cudnn(const std::string& path, int gpu) { return std::make_unique<cudnn::Cudnn>(path, gpu); }

}  // namespace convtune
