#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "gpu/loaded_program.hpp"
#include "gpu/owners.hpp"
#include "ir/loop_nest.hpp"
#include "profiler/check/nest_data.hpp"
#include "space/device.hpp"

namespace convtune {

// The memory of one call of a nest's kernel. Each region has kGuardBytes to spare on both sides, even an empty one.
struct NestOperands {
  std::vector<Region> tensors;  // the inputs, then the outputs
  Region workspace;

  Buffers buffers() const;
};

// The kernels that NestChecker needs. Compile them for check_kernels_target.
std::string nest_check_source(const LoopNest& nest);

// What the checker must know of a call. Its image has the kernels of templates/check/nest/arrays.cuh, and a naive one
// with NaiveKernel's name and arguments.
struct CheckedCall {
  reference::TestInputs inputs;
  std::vector<reference::Array> outputs;
  i64 naive_blocks = 1;
  std::function<double(TestData)> roundings;  // NaiveKernel::Settings::roundings
  // A naive kernel may run several times, with the stage's number as a third argument. Arrays of these sizes follow the
  // tensors among its pointers, and last from stage to stage.
  int stages = 1;
  std::vector<i64> scratch_bytes{};
};

// Decides whether a program computes a loop nest, or anything else that has a naive kernel. Its checks throw
// WrongResult.
class NestChecker {
 public:
  struct Options {
    std::uint64_t seed = 0;
    i64 reference_bytes = i64{1} << 30;  // for each kind of data. A larger reference is computed again for each use.
    TestData timing_data = TestData::normal;
    MemoryKind scratch_kind = MemoryKind::device;
  };

  // `image` is nest_check_source, compiled.
  NestChecker(const std::string& image, const LoopNest& nest, Device device, const Options& options);
  NestChecker(const std::string& image, CheckedCall call, Device device, const Options& options);

  const Stream& stream() const { return stream_; }
  void write_inputs(const NestOperands& operands, TestData data) const { visit_inputs(operands, data, 0, 0); }

  // Runs the program three times, and waits for the GPU once. Overwrites all of the operands.
  void check(const LoadedProgram& program, const NestOperands& operands);

  // Writes the timing data to the operands' inputs, and checks what `enqueue` then writes to their outputs.
  void check_timed_output(const NestOperands& operands, const std::function<void()>& enqueue);

 private:
  // What is allowed for `window_` elements of each output.
  struct Allowed {
    std::vector<DeviceMemory> outputs;
    bool is_current = false;  // and covers every element
  };

  void visit_inputs(const NestOperands& operands, TestData data, i64 delay_cycles, CUdeviceptr tallies) const;
  void prepare(const NestOperands& operands, TestData data);
  void compute_allowed(const NestOperands& operands, TestData data, i64 first) const;
  void spoil(const NestOperands& operands, unsigned char poison) const;
  void compare(const NestOperands& operands, TestData data, unsigned char poison, CUdeviceptr comparison) const;
  void reject_if(const std::string& fault);
  i64 blocks_over(i64 elements) const;

  CheckedCall call_;
  Device device_;
  Options options_;
  i64 longest_output_ = 0;
  i64 window_ = 0;
  Stream stream_;
  Module module_;
  DeviceMemory findings_;
  std::map<TestData, Allowed> allowed_;
};

}  // namespace convtune
