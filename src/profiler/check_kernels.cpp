#include "profiler/check_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "codegen/compiler.hpp"
#include "gpu/driver.hpp"
#include "profiler/kernel_launch.hpp"
#include "support/resources.hpp"

namespace convtune {
namespace {

constexpr i64 kWideThreads = 1024;
constexpr i64 kThreads = 256;
constexpr double kLateNanoseconds = 150e3;

}  // namespace

std::string check_kernels_source(const ProductProblem& problem, Definition definition) {
  return std::string(resource("templates/check/hardware.cuh")) + portable_check_source(problem, definition);
}

CompileTarget check_kernels_target(const Device& device) {
  return {.arch_name = fmt::format("sm_{}", device.hardware_arch)};
}

CheckKernels::CheckKernels(const std::string& image, ProductProblem problem, Device device, std::uint64_t seed)
    : problem_(std::move(problem)),
      tiling_(tiling_of(reference::layer_of(problem_))),
      device_(std::move(device)),
      seed_(seed),
      module_(image),
      visit_inputs_(module_.function("visit_inputs")),
      write_non_finite_(module_.function("write_non_finite")),
      add_products_(module_.function("add_products")),
      apply_epilogue_(module_.function("apply_epilogue")),
      compare_(module_.function("compare")),
      inspect_guards_(module_.function("inspect_guards")) {
  stream_.upload(check_sizes(problem_).data(), module_.variable("sizes"));
}

void CheckKernels::visit_inputs(const Operands& operands, TestData data, i64 delay_cycles, CUdeviceptr tally) const {
  // A late writer leaves most multiprocessors empty, so that the kernel behind it can start whatever its size.
  const i64 most_blocks = delay_cycles > 0 ? ceil_div(device_.multiprocessors, 4) : i64{2} * device_.multiprocessors;
  const i64 elements =
      std::max({operands.input.bytes, operands.weights.bytes, operands.residual.bytes}) / size_of(problem_.dtype);
  launch_kernel(visit_inputs_, std::min(most_blocks, ceil_div(elements, 4 * kWideThreads)), kWideThreads, stream_,
                operands.input.address, operands.weights.address, operands.bias.address, operands.residual.address,
                seed_, static_cast<int>(data), spread_of(problem_, data), delay_cycles, tally);
}

void CheckKernels::write_inputs(const Operands& operands, TestData data) const {
  visit_inputs(operands, data == TestData::non_finite ? TestData::integers : data, 0, 0);
  if (data != TestData::non_finite) return;
  launch_kernel(write_non_finite_, 1, 1, stream_, operands.input.address, non_finite_values(problem_, seed_));
}

void CheckKernels::write_inputs_late(const Operands& operands, TestData data) const {
  visit_inputs(operands, data, static_cast<i64>(kLateNanoseconds * device_.clock_ghz), 0);
}

void CheckKernels::find_changed_inputs(const Operands& operands, TestData data, CUdeviceptr tally) const {
  visit_inputs(operands, data, 0, tally);
}

i64 CheckKernels::blocks_over(i64 outputs) const {
  return std::min(i64{8} * device_.multiprocessors, ceil_div(outputs, kThreads));
}

void CheckKernels::compute_reference(const Operands& operands, const Wanted& wanted) const {
  launch_kernel(add_products_, tiling_.blocks, reference::Tiling::kThreads, stream_, operands.input.address,
                operands.weights.address, wanted.begin, wanted.count, wanted.values);
  launch_kernel(apply_epilogue_, blocks_over(wanted.count), kThreads, stream_, operands.bias.address,
                operands.residual.address, wanted.begin, wanted.count, wanted.values);
}

void CheckKernels::compare(const Region& output, const Wanted& wanted, TestData data, unsigned char poison,
                           CUdeviceptr tally) const {
  launch_kernel(compare_, blocks_over(wanted.count), kThreads, stream_, output.address, wanted.values, wanted.begin,
                wanted.count, tolerance_of(problem_, data), int{poison}, tally);
}

void CheckKernels::write_guards(const Region& buffer) const {
  stream_.fill({buffer.address - kGuardBytes, kGuardBytes}, kPoison);
  stream_.fill({buffer.address + buffer.bytes, kGuardBytes}, kPoison);
}

void CheckKernels::inspect_guards(const Region& buffer, CUdeviceptr tally) const {
  launch_kernel(inspect_guards_, 2 * kGuardBytes / kThreads, kThreads, stream_, buffer.address, buffer.bytes,
                kGuardBytes, int{kPoison}, tally);
}

void CheckKernels::find_writes(const Region& region, unsigned char fill, CUdeviceptr tally) const {
  // Two bands that meet in the middle, where they may share a byte.
  const i64 band = ceil_div(region.bytes, 2);
  launch_kernel(inspect_guards_, blocks_over(region.bytes), kThreads, stream_, CUdeviceptr{region.address + band},
                region.bytes - 2 * band, band, int{fill}, tally);
}

}  // namespace convtune
