#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "codegen/cubin_cache.hpp"
#include "gpu/owners.hpp"
#include "problem/problem.hpp"
#include "profiler/check/source.hpp"
#include "profiler/check/test_data.hpp"
#include "profiler/check/tiling.hpp"
#include "profiler/tensors.hpp"
#include "space/device.hpp"

namespace convtune {

// Unrounded reference values of `count` outputs from index `begin`, on the device.
struct Wanted {
  i64 begin = 0;
  i64 count = 0;
  CUdeviceptr values = 0;  // f32, at the start of CheckKernels::reference_bytes(count)
};

// templates/check for problems like this one, and the GPU's own architecture.
std::string check_kernels_source(const ProductProblem& problem, Definition definition = Definition::product);
CompileTarget check_kernels_target(const Device& device);

// Enqueues the kernels of templates/check. Parameters named `tally` are device addresses of a zeroed Tally.
class CheckKernels {
 public:
  CheckKernels(const std::string& image, ProductProblem problem, Device device, std::uint64_t seed);

  const ProductProblem& problem() const { return problem_; }
  const Stream& stream() const { return stream_; }

  void write_inputs(const Operands& operands, TestData data) const;
  // Releases a dependent kernel at once, and writes only after it has had time to read.
  void write_inputs_late(const Operands& operands, TestData data) const;
  // Fills four tallies: input, weights, bias, residual.
  void find_changed_inputs(const Operands& operands, TestData data, CUdeviceptr tally) const;

  i64 reference_bytes(i64 outputs) const { return tiling_.slices * outputs * i64{sizeof(float)}; }
  void compute_reference(const Operands& operands, const Wanted& wanted) const;
  // `poison` is the byte that the output held before it was written.
  void compare(const Region& output, const Wanted& wanted, TestData data, unsigned char poison,
               CUdeviceptr tally) const;

  void write_guards(const Region& buffer) const;
  void inspect_guards(const Region& buffer, CUdeviceptr tally) const;
  // Counts the bytes of a region that no longer hold `fill`.
  void find_writes(const Region& region, unsigned char fill, CUdeviceptr tally) const;

 private:
  void visit_inputs(const Operands& operands, TestData data, i64 delay_cycles, CUdeviceptr tally) const;
  i64 blocks_over(i64 outputs) const;

  ProductProblem problem_;
  reference::Tiling tiling_;
  Device device_;
  std::uint64_t seed_;
  Stream stream_;
  Module module_;
  CUfunction visit_inputs_;
  CUfunction write_non_finite_;
  CUfunction add_products_;
  CUfunction apply_epilogue_;
  CUfunction compare_;
  CUfunction inspect_guards_;
};

}  // namespace convtune
