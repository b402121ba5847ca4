#include "profiler/profiler.hpp"

#include <utility>

#include "codegen/compiler.hpp"
#include "profiler/peer_field.hpp"

namespace convtune {

Executable build_executable(const Program& program, const Device& device) {
  Compilation compilation = compile(program.source, compile_target(device, program.arch));
  if (!compilation.ok()) throw Error("the kernel does not compile:\n" + compilation.log);
  return {std::move(compilation.image), program.plan};
}

// Compiling and making a context take a few tenths of a second each, so they overlap.
Profiler::Profiler(const Problem& problem, const Device& device, const ProfilerOptions& options)
    : Profiler(problem, device, options,
               std::async(std::launch::async, compile_checker, problem, device, cached_compiler(options.cache),
                          Definition::product)) {}

Profiler::Profiler(const Problem& problem, const Device& device, const ProfilerOptions& options,
                   std::future<std::string> check_kernels)
    : context_(options.gpu),
      calls_(rotation_sets(problem, device.l2_bytes, free_memory_bytes())),
      tensors_(problem, options.regime.cache == CacheState::warm ? 1 : calls_),
      checker_(make_checker(problem, check_kernels.get(), device, tensors_,
                            {options.seed, options.reference_bytes.value_or(free_memory_bytes() / 6),
                             as_test_data(options.regime.data)})),
      timer_(checker_->stream(), tensors_, calls_) {
  for (i64 set = 0; set < tensors_.sets(); ++set) checker_->write_timing_data(set);
  checker_->stream().synchronize();
}

Measurement Profiler::attempt(const std::function<Measurement()>& work) const {
  try {
    return work();
  } catch (const WrongResult& wrong) {
    return {.verdict = Verdict::wrong_result, .reason = wrong.what()};
  } catch (const GpuUnusable&) {
    throw;  // not the program's doing
  } catch (const Error& error) {
    // A fault is reported by whichever call comes next, so that call's name would only mislead.
    if (const std::optional<std::string> fault = checker_->stream().fault()) {
      return {.verdict = Verdict::crash, .reason = "the kernel faulted with " + *fault};
    }
    return {.verdict = Verdict::launch_error, .reason = error.what()};
  }
}

LoadedProgram Profiler::load_checked(const Executable& executable) {
  LoadedProgram program(executable.image, executable.plan);
  checker_->check(program);
  checker_->write_timing_data(0);  // the check borrowed this set
  return program;
}

Call Profiler::call_of(const LoadedProgram& program) const {
  return [&](i64 set) { program.launch(tensors_.buffers(set), checker_->stream().get()); };
}

CudaGraph Profiler::checked_rotation(const LoadedProgram& program) {
  CudaGraph rotation = timer_.rotation(call_of(program));
  checker_->check_timed_output(tensors_.sets() - 1, [&] { rotation.launch(checker_->stream()); });
  return rotation;
}

Measurement Profiler::check(const Executable& executable) {
  return attempt([&] {
    load_checked(executable);
    return Measurement{};
  });
}

Measurement Profiler::measure(const Executable& executable, std::optional<double> hopeless_ms) {
  return attempt([&] {
    const LoadedProgram program = load_checked(executable);
    if (hopeless_ms) {
      const double probe_ms = timer_.probe_ms(call_of(program));
      if (probe_ms > *hopeless_ms) return Measurement{.latency_ms = probe_ms, .probe_only = true};
    }
    return timer_.time(checked_rotation(program));
  });
}

std::vector<Measurement> Profiler::race(const std::vector<Executable>& executables) {
  std::vector<Measurement> results;
  std::vector<LoadedProgram> programs;
  std::vector<CudaGraph> rotations;
  const Measurement whole = attempt([&] {
    // The graphs hold the workspace's address, so it must reach its full size before the first is made.
    for (const Executable& executable : executables) {
      tensors_.resize_workspace(executable.plan.workspace_bytes.at(executable.plan.batch));
    }
    for (const Executable& executable : executables) {
      results.push_back(attempt([&] {
        programs.push_back(load_checked(executable));
        rotations.push_back(checked_rotation(programs.back()));
        return Measurement{};
      }));
    }
    if (rotations.size() < executables.size()) {
      checker_->write_timing_data(0);  // a failed check leaves its own data there
    }
    checker_->stream().synchronize();
    const std::vector<Measurement> times = timer_.race(rotations);
    auto time = times.begin();
    for (Measurement& result : results) {
      if (result.ok()) result = *time++;
    }
    return Measurement{};
  });
  if (!whole.ok()) results.assign(executables.size(), whole);
  return results;
}

Comparison Profiler::compare(const Executable& executable, const PeerOffer& offer) {
  Comparison comparison;
  comparison.ours = attempt([&] {
    const LoadedProgram program = load_checked(executable);
    CudaGraph ours = checked_rotation(program);
    const PeerField field(offer, checker_->stream(), tensors_, timer_);
    std::vector<CudaGraph> rotations = field.rotations();
    rotations.push_back(std::move(ours));
    const std::vector<Measurement> times = timer_.race(rotations);
    comparison.peer = field.fastest(times);
    return times.back();
  });
  return comparison;
}

}  // namespace convtune
