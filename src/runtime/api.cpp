// convtune.h: checks the arguments, and turns exceptions into statuses.
#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <memory>
#include <nlohmann/json.hpp>

#include "compile/selection.hpp"
#include "runtime/auxiliary.hpp"
#include "runtime/convtune.h"
#include "runtime/problem_text.hpp"
#include "runtime/runnable.hpp"
#include "support/c_calls.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

template <class Action>
convtune_status guarded(const Action& action) noexcept {
  return status_of<convtune_status>(action);
}

// Points into `choice`.
convtune_choice view_of(const Choice& choice) {
  return {choice.params.c_str(), choice.origin.c_str(), choice.guess, choice.plain, choice.latency_ms, choice.trial};
}

i64 ask(convtune_chooser chooser, void* context, const Problem& problem, const std::vector<Choice>& choices) {
  std::vector<convtune_choice> views(choices.size());
  std::vector<const convtune_choice*> pointers(choices.size());
  for (size_t i = 0; i < choices.size(); ++i) pointers[i] = &(views[i] = view_of(choices[i]));
  return chooser(context, Json(problem).dump().c_str(), pointers.data(), static_cast<int>(pointers.size()));
}

}  // namespace
}  // namespace convtune

struct convtune_store {
  convtune::Results results;
};

struct convtune_kernel {
  convtune_kernel(const convtune::Problem& stated, convtune::Selected selected, convtune::IndexedGpu gpu)
      : problem(convtune::Json(stated).dump()),
        choice(std::move(selected.choice)),
        view(convtune::view_of(choice)),
        runnable(std::move(selected.compilation.image), std::move(selected.program.plan), std::move(gpu)) {}

  std::string problem;
  convtune::Choice choice;
  convtune_choice view;
  convtune::Runnable runnable;
};

namespace convtune {
namespace {

template <class Select>
convtune_status make_kernel(const char* text, int device, convtune_kernel** kernel, const Select& select) noexcept {
  return guarded([&] {
    *given(kernel, "kernel") = nullptr;
    const Problem problem = problem_from_text(given(text, "problem"));
    const IndexedGpu gpu = gpu_at(device);
    *kernel = std::make_unique<convtune_kernel>(problem, select(problem, gpu), gpu).release();
  });
}

}  // namespace
}  // namespace convtune

using convtune::given;
using convtune::guarded;

const char* convtune_version() { return CONVTUNE_VERSION; }

const char* convtune_last_error() { return convtune::last_error.data(); }

convtune_status convtune_open(const char* path, convtune_store** store) {
  return guarded([&] {
    *given(store, "store") = nullptr;
    *store = new convtune_store{convtune::Results(given(path, "path"))};
  });
}

void convtune_close(convtune_store* store) { delete store; }

convtune_status convtune_select(convtune_store* store, const char* problem, int device, convtune_kernel** kernel) {
  return convtune_select_with(store, problem, device, nullptr, nullptr, kernel);
}

convtune_status convtune_select_with(convtune_store* store, const char* problem, int device, convtune_chooser chooser,
                                     void* context, convtune_kernel** kernel) {
  return convtune::make_kernel(problem, device, kernel, [&](const auto& stated, const auto& gpu) {
    convtune::Chooser choose;
    if (chooser != nullptr) choose = [&](const auto& all) { return convtune::ask(chooser, context, stated, all); };
    return convtune::select_kernel(store != nullptr ? &store->results : nullptr, stated, gpu.device,
                                   convtune::first_use_check(stated, gpu), choose);
  });
}

convtune_status convtune_select_auxiliary(const char* name, const char* problem, int device, convtune_kernel** kernel) {
  return convtune::make_kernel(problem, device, kernel, [&](const auto& stated, const auto& gpu) {
    return convtune::select_auxiliary(given(name, "name"), stated.product(), gpu);
  });
}

void convtune_release(convtune_kernel* kernel) { delete kernel; }

const convtune_choice* convtune_kernel_choice(const convtune_kernel* kernel) {
  return kernel != nullptr ? &kernel->view : nullptr;
}

const char* convtune_kernel_problem(const convtune_kernel* kernel) {
  return kernel != nullptr ? kernel->problem.c_str() : nullptr;
}

size_t convtune_workspace_size(const convtune_kernel* kernel) {
  return kernel != nullptr ? kernel->runnable.workspace_bytes() : 0;
}

convtune_status convtune_launch(const convtune_kernel* kernel, const void* a, const void* b, const void* bias,
                                const void* residual, void* out, void* workspace, void* stream) {
  return guarded([&] {
    const auto address = [](const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); };
    const convtune::Buffers buffers = {address(a),        address(b),   address(bias),
                                       address(residual), address(out), address(workspace)};
    given(kernel, "kernel")->runnable.launch(buffers, static_cast<CUstream>(stream));
  });
}

convtune_status convtune_record_comparison(const char* database, long long trial, const char* peer, double latency_ms,
                                           double peer_latency_ms) {
  return guarded([&] {
    for (const double ms : {latency_ms, peer_latency_ms}) {
      if (!std::isfinite(ms) || ms <= 0) throw convtune::BadInput(fmt::format("{} ms is not a measured time", ms));
    }
    convtune::Database opened(given(database, "database"), convtune::Database::Access::update);
    if (!opened.trial(trial)) throw convtune::BadInput(fmt::format("'{}' has no trial {}", database, trial));
    opened.record_benchmark(trial, {latency_ms, given(peer, "peer"), peer_latency_ms});
  });
}

convtune_status convtune_find_comparison(convtune_store* store, long long trial, const char* peer, double* latency_ms,
                                         double* peer_latency_ms) {
  return guarded([&] {
    const convtune::Benchmark found =
        given(store, "store")->results.latest_benchmark(trial, given(peer, "peer")).value_or(convtune::Benchmark());
    *given(latency_ms, "latency_ms") = found.latency_ms;
    *given(peer_latency_ms, "peer_latency_ms") = found.peer_latency_ms.value_or(0);
  });
}
