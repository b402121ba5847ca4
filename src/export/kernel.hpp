#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/program.hpp"
#include "ir/size_formula.hpp"
#include "store/database.hpp"

namespace convtune {

// How each kernel in a program's source begins.
inline constexpr std::string_view kEntryPoint = "extern \"C\" __global__";

// A kernel that takes any batch up to the one that it was tuned at.
struct Bucket {
  Trial trial;
  Program program;

  i64 batch() const { return program.plan.batch; }
};

// Kernels that take a range of sizes, of which a call gets the nearest that admits its own.
struct RangedKernels {
  struct Kernel {
    std::vector<SizeRange> ranges;  // that it admits; it was chosen for their typical sizes
    i64 tensor_bytes = 0;           // at those
    std::string params{};
    Program program{};
  };

  Problem problem;  // with a formula for each size
  std::vector<SizeRange> ranges;
  std::vector<Kernel> kernels;  // those that admit only some sizes are first
  bool verified = false;
};

// The trial of an NNI experiment whose configuration a kernel has. Its metric is another kernel's time.
struct NniOrigin {
  std::string job;
  double metric = 0;
};

// A trial made ready for export, in any format.
struct ExportedKernel {
  std::string name;
  Problem problem;
  Device device;
  Trial trial;  // has a latency only if exactly this program was checked and timed
  Program program;
  std::vector<Bucket> buckets{};  // of NAME_dynamic, from the smallest; empty if there is no such function
  std::optional<NniOrigin> nni{};
  std::optional<RangedKernels> ranged{};  // of NAME_ranged

  bool measured() const { return trial.latency_ms.has_value(); }
  std::vector<i64> batches() const;              // of the buckets
  std::vector<const Program*> programs() const;  // of all its functions
  std::vector<std::string> nvcc_flags() const;
};

// A trial that kept no program is rendered again, and stays measured only if the result is the same program.
// A kernel that loads its weights early is launched without dependent launch.
// Throws BadInput for a trial that failed, or a name that check_name refuses.
ExportedKernel load_kernel(const Database& database, const Subject& subject, const Trial& trial,
                           const std::string& name);

}  // namespace convtune
