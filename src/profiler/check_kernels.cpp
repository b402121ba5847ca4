#include "profiler/check_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "codegen/compiler.hpp"
#include "gpu/driver.hpp"
#include "support/resources.hpp"

namespace convtune {
namespace {

constexpr i64 kThreadPixels = 8;
constexpr i64 kReferenceThreads = 128;
constexpr i64 kWideThreads = 1024;
constexpr i64 kThreads = 256;
constexpr double kLateNanoseconds = 150e3;

i64 thread_filters(const Problem& problem) { return std::gcd(problem.group_filters(), i64{4}); }

std::string shape_struct(const Problem& problem) {
  std::string text = "struct Shape {\n";
  const auto field = [&](const std::string& name, i64 value) {
    text += fmt::format("  static constexpr long long {} = {};\n", name, value);
  };
  const auto axis_fields = [&](const std::string& suffix, const Axis& axis) {
    field("in" + suffix, axis.size);
    field("out" + suffix, axis.output());
    field("filter" + suffix, axis.filter);
    field("stride" + suffix, axis.stride);
    field("dilation" + suffix, axis.dilation);
    field("pad" + suffix, axis.pad_begin);
  };
  axis_fields("_h", problem.height());
  axis_fields("_w", problem.width());
  field("channels", problem.channels);
  field("filters", problem.filters);
  field("group_channels", problem.group_channels());
  field("group_filters", problem.group_filters());
  field("depth", problem.depth());
  field("input_elements", problem.input_elements());
  field("bias", problem.epilogue.bias ? 1 : 0);
  field("relu", problem.epilogue.activation == Activation::relu ? 1 : 0);
  field("thread_pixels", kThreadPixels);
  field("thread_filters", thread_filters(problem));
  field("load_channels", std::gcd(problem.group_channels(), i64{8}));
  return text + "};\n";
}

// The arguments' types must have the sizes of the kernel's parameters.
template <typename... Arguments>
void launch(CUfunction kernel, i64 blocks, i64 threads, const Stream& stream, Arguments... arguments) {
  CUlaunchConfig config{};
  config.gridDimX = static_cast<unsigned>(blocks);
  config.blockDimX = static_cast<unsigned>(threads);
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.hStream = stream.get();
  std::array<void*, sizeof...(Arguments)> parameters = {&arguments...};
  driver().cuLaunchKernelEx(&config, kernel, parameters.data(), nullptr);
}

}  // namespace

std::string compile_check_kernels(const Problem& problem, const Device& device) {
  std::string source = shape_struct(problem);
  for (const char* file : {"values", "inputs", "reference", "compare"}) {
    source += resource(fmt::format("templates/check/{}.cuh", file));
  }
  Compilation compilation = compile(source, {.arch_name = fmt::format("sm_{}", device.hardware_arch)});
  if (!compilation.ok()) {
    throw GpuUnusable(fmt::format("{} cannot compile for {}: {}\nInstall a CUDA Toolkit that supports this GPU.",
                                  compiler_version(), device.name, compilation.first_error()));
  }
  return std::move(compilation.image);
}

CheckKernels::CheckKernels(const std::string& image, Problem problem, Device device, std::uint64_t seed)
    : problem_(std::move(problem)),
      device_(std::move(device)),
      seed_(seed),
      module_(image),
      visit_inputs_(module_.function("visit_inputs")),
      reference_(module_.function("reference")),
      compare_(module_.function("compare")),
      inspect_guards_(module_.function("inspect_guards")) {}

void CheckKernels::visit_inputs(const Operands& operands, TestData data, i64 delay_cycles, CUdeviceptr tally) const {
  // A late writer leaves most multiprocessors empty, so that the kernel behind it can start whatever its size.
  const i64 most_blocks = delay_cycles > 0 ? ceil_div(device_.multiprocessors, 4) : i64{2} * device_.multiprocessors;
  const i64 elements = std::max(problem_.input_elements(), problem_.weight_elements());
  launch(visit_inputs_, std::min(most_blocks, ceil_div(elements, 4 * kWideThreads)), kWideThreads, stream_,
         operands.input.address, operands.weights.address, operands.bias.address, seed_,
         static_cast<int>(data == TestData::integers), delay_cycles, tally);
}

void CheckKernels::write_inputs(const Operands& operands, TestData data) const { visit_inputs(operands, data, 0, 0); }

void CheckKernels::write_inputs_late(const Operands& operands, TestData data) const {
  visit_inputs(operands, data, static_cast<i64>(kLateNanoseconds * device_.clock_ghz), 0);
}

void CheckKernels::find_changed_inputs(const Operands& operands, TestData data, CUdeviceptr tally) const {
  visit_inputs(operands, data, 0, tally);
}

void CheckKernels::compute_reference(const Operands& operands, const Wanted& wanted) const {
  const i64 threads =
      ceil_div(wanted.end - wanted.begin, kThreadPixels) * (problem_.filters / thread_filters(problem_));
  stream_.fill({wanted.sum_of_squares, sizeof(double)}, 0);
  launch(reference_, ceil_div(threads, kReferenceThreads), kReferenceThreads, stream_, operands.input.address,
         operands.weights.address, operands.bias.address, wanted.begin, wanted.end, wanted.values,
         wanted.sum_of_squares);
}

void CheckKernels::compare(const Region& output, const Wanted& wanted, TestData data, CUdeviceptr tally) const {
  const i64 count = (wanted.end - wanted.begin) * problem_.filters;
  launch(compare_, std::min(i64{8} * device_.multiprocessors, ceil_div(count, kThreads)), kThreads, stream_,
         output.address, wanted.values, wanted.begin * problem_.filters, count,
         static_cast<int>(data == TestData::integers), wanted.sum_of_squares, tally);
}

void CheckKernels::write_guards(const Region& buffer) const {
  stream_.fill({buffer.address - kGuardBytes, kGuardBytes}, kPoison);
  stream_.fill({buffer.address + buffer.bytes, kGuardBytes}, kPoison);
}

void CheckKernels::inspect_guards(const Region& buffer, CUdeviceptr tally) const {
  launch(inspect_guards_, 2 * kGuardBytes / kThreads, kThreads, stream_, buffer.address, buffer.bytes, kGuardBytes,
         int{kPoison}, tally);
}

}  // namespace convtune
