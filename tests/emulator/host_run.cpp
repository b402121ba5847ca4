#include "emulator/host_run.hpp"

#include <fmt/core.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "emulator/exercise.hpp"
#include "emulator/host_source.hpp"
#include "support/command.hpp"
#include "support/error.hpp"
#include "support/files.hpp"
#include "support/scratch.hpp"
#include "support/text.hpp"

namespace convtune::emulator {
namespace {

// CUDA C++ allows narrowing in braces, and its integers wrap. A misaligned access is a fault on a GPU.
constexpr std::string_view kCompilerFlags =
    "-std=c++17 -O0 -g1 -w -pipe -shared -fPIC -Wno-narrowing -fwrapv -fno-exceptions "
    "-fsanitize=address,alignment,bounds -fno-sanitize-recover=all";

constexpr const char* kPrelude = CONVTUNE_SOURCE_DIR "/tests/emulator/machine/cuda.inc";

void compile_in(const ScratchFolder& folder, const Program& program) {
  std::ofstream(folder / "plan.json") << Json(program.plan);
  std::ofstream(folder / "kernels.cpp") << host_source(program);
  std::vector<std::string> command = words(kCompilerFlags);
  command.insert(command.begin(), CONVTUNE_HOST_COMPILER);
  command.insert(command.end(), {"-include", kPrelude, folder / "kernels.cpp", "-o", folder / "kernels.so"});
  const ProgramResult result = run_program(command, "").value();
  if (result.code != 0) {
    throw Error(fmt::format("the host cannot compile a kernel. Does machine/cuda.inc lack an intrinsic?\n{:.4000}",
                            result.err));
  }
}

std::string faults_of_run(const ScratchFolder& folder, const Case& one, TestData data, const std::string& order) {
  const Exercise exercise(one, data);
  std::ofstream(folder / "a") << exercise.inputs().a;
  std::ofstream(folder / "b") << exercise.inputs().b;
  std::ofstream(folder / "bias") << exercise.inputs().bias;
  std::ofstream(folder / "residual") << exercise.inputs().residual;
  std::ofstream(folder / "out") << exercise.unwritten_output();
  const ProgramResult result =
      run_program({CONVTUNE_EMULATOR, folder.path(), std::to_string(one.batch()), order}, "").value();
  const std::string faults = result.code == 0 ? exercise.mistakes_in(read_file(folder / "out"))
                                              : fmt::format("exit code {}: {}", result.code, result.err);
  return faults.empty() ? "" : fmt::format("running {}, {}", order, faults);
}

}  // namespace

std::string faults_on_the_host(const Case& one) {
  const ScratchFolder folder;
  compile_in(folder, one.program);
  for (const TestData data : kinds_of_data(one)) {
    std::string faults = faults_of_run(folder, one, data, data == TestData::normal ? "backwards" : "forwards");
    if (!faults.empty()) return faults;
  }
  return "";
}

HostProgram::HostProgram(const Program& program, const std::set<Buffer>& constants) : batch_(program.plan.batch) {
  compile_in(folder_, program);
  for (const Buffer buffer : constants) std::ofstream(folder_ / fmt::format("{}.constant", name_of(buffer))).close();
}

void HostProgram::use_plan(const LaunchPlan& plan) {
  std::ofstream(folder_ / "plan.json") << Json(plan);
  batch_ = plan.batch;
}

std::string HostProgram::run(std::map<Buffer, std::string>& tensors, bool backwards) const {
  const auto file_of = [&](Buffer buffer) { return folder_ / std::string(name_of(buffer)); };
  for (const auto& [buffer, bytes] : tensors) std::ofstream(file_of(buffer)) << bytes;
  const ProgramResult result =
      run_program({CONVTUNE_EMULATOR, folder_.path(), std::to_string(batch_), backwards ? "backwards" : "forwards"}, "")
          .value();
  if (result.code != 0) return fmt::format("exit code {}: {}", result.code, result.err);
  for (auto& [buffer, bytes] : tensors) bytes = read_file(file_of(buffer));
  return "";
}

std::string HostProgram::run(std::vector<std::string>& tensors, bool backwards) const {
  std::map<Buffer, std::string> numbered;
  for (size_t i = 0; i < tensors.size(); ++i) numbered[tensor_buffer(i)] = std::move(tensors[i]);
  std::string report = run(numbered, backwards);
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = std::move(numbered[tensor_buffer(i)]);
  return report;
}

}  // namespace convtune::emulator
