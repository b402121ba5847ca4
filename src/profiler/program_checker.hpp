#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "codegen/cubin_cache.hpp"
#include "gpu/loaded_program.hpp"
#include "profiler/check/source.hpp"
#include "profiler/check/test_data.hpp"
#include "profiler/tensors.hpp"
#include "space/device.hpp"

namespace convtune {

// Decides whether programs compute a problem of any kind. Its checks throw WrongResult.
class ProgramChecker {
 public:
  virtual ~ProgramChecker() = default;

  virtual const Stream& stream() const = 0;
  // Overwrites the first set of tensors.
  virtual void check(const LoadedProgram& program) = 0;
  virtual void write_timing_data(i64 set) const = 0;
  // Checks what `enqueue` writes to a set's outputs, from the timing data.
  virtual void check_timed_output(i64 set, const std::function<void()>& enqueue) = 0;
};

struct CheckerOptions {
  std::uint64_t seed = 0;
  i64 reference_bytes = 0;  // that each of its references may take
  TestData timing_data = TestData::normal;
};

// The kernels that check a problem's programs. They are compiled for check_kernels_target.
std::string checker_source(const Problem& problem, Definition definition = Definition::product);
// Their cubin. Throws GpuUnusable if NVRTC cannot make it.
std::string compile_checker(const Problem& problem, const Device& device, const Compiler& compiler = compile,
                            Definition definition = Definition::product);

// The tensors must outlive it.
std::unique_ptr<ProgramChecker> make_checker(const Problem& problem, const std::string& image, const Device& device,
                                             Tensors& tensors, const CheckerOptions& options);

}  // namespace convtune
