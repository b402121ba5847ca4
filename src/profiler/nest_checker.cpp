#include "profiler/nest_checker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <utility>

#include "profiler/checker.hpp"
#include "profiler/kernel_launch.hpp"
#include "profiler/tally.hpp"
#include "reference/naive_kernel.hpp"
#include "support/resources.hpp"

namespace convtune {
namespace {

// An element that is never written cannot be right as both this and kPoison.
constexpr unsigned char kSecondPoison = 0x5A;

using Tallies = std::array<Tally, kMostTensors>;

// For each output of one run.
struct OutputFindings {
  Tallies wrong;
  Tallies stray;  // writes to elements that the nest leaves alone
};

struct NestFindings {
  OutputFindings integers;
  OutputFindings late;
  OutputFindings normal;
  Tallies changed;
  std::array<Tally, kMostTensors + 1> guards;
};

std::vector<Region> regions_of(const NestOperands& operands) {
  std::vector<Region> regions = operands.tensors;
  regions.push_back(operands.workspace);
  return regions;
}

CheckedCall call_of_nest(const LoopNest& nest) {
  CheckedCall call{.inputs = reference::test_inputs_of(nest),
                   .outputs = {},
                   .naive_blocks = NaiveKernel(nest, NaiveKernel::Writes::allowed).blocks,
                   .roundings = [nest](TestData data) { return reference::roundings_of(nest, data); }};
  for (const LoopNest::Output& output : nest.outputs) call.outputs.emplace_back(output.dtype, output.elements, 0);
  return call;
}

size_t inputs_in(const CheckedCall& call) { return static_cast<size_t>(call.inputs.count); }

std::string tensor_name(const CheckedCall& call, size_t index) {
  if (index < inputs_in(call)) return fmt::format("input in{}", index);
  index -= inputs_in(call);
  return index < call.outputs.size() ? fmt::format("output out{}", index) : "workspace";
}

std::string wrong_outputs(const OutputFindings& found, const CheckedCall& call, std::string_view when) {
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    // templates/check/tally.cuh explains the packing.
    const auto first_index = [](const Tally& tally) { return ~tally.first[0] >> 16; };
    if (const Tally& stray = found.stray[i]; stray.faults > 0) {
      return fmt::format("wrote between the elements of an output: {} values of out{}, from element {}", stray.faults,
                         i, first_index(stray));
    }
    if (const Tally& wrong = found.wrong[i]; wrong.faults > 0) {
      const auto value = [&](size_t low) {
        return std::bit_cast<float>(
            ~static_cast<std::uint32_t>((wrong.first[low] & 0xFFFF) | wrong.first[low + 1] << 16));
      };
      return fmt::format("wrong values {}: {} in out{}, of which {} unwritten; first [{}] got {:.8g}, wanted {:.8g}",
                         when, wrong.faults, i, wrong.unwritten, first_index(wrong), value(0), value(2));
    }
  }
  return "";
}

// The most telling fault, or nothing. Stray writes come first, since they may be the cause of wrong values.
std::string first_nest_fault(const NestFindings& found, const CheckedCall& call, const std::vector<Region>& regions) {
  for (size_t i = 0; i < regions.size(); ++i) {
    if (found.guards[i].faults > 0)
      return describe_damaged_guards(found.guards[i], tensor_name(call, i), regions[i].bytes);
  }
  for (size_t i = 0; i < inputs_in(call); ++i) {
    if (found.changed[i].faults > 0) return describe_changed_input(found.changed[i], tensor_name(call, i));
  }
  for (const auto& [run, when] :
       {std::pair(&found.integers, "on small integers"), std::pair(&found.normal, "on random data"),
        std::pair(&found.late, "only behind a kernel that writes the inputs late")}) {
    if (std::string fault = wrong_outputs(*run, call, when); !fault.empty()) return fault;
  }
  const bool same = std::ranges::equal(found.late.wrong, found.normal.wrong, {}, &Tally::checksum, &Tally::checksum);
  return same ? "" : "the same inputs gave other bits";
}

}  // namespace

Buffers NestOperands::buffers() const {
  Buffers all{};
  all.at(static_cast<size_t>(Buffer::workspace)) = workspace.address;
  for (size_t i = 0; i < tensors.size(); ++i) all.at(static_cast<size_t>(tensor_buffer(i))) = tensors[i].address;
  return all;
}

std::string nest_check_source(const LoopNest& nest) {
  return std::string(resource("templates/check/hardware.cuh")) + reference::portable_nest_check_source(nest);
}

NestChecker::NestChecker(const std::string& image, const LoopNest& nest, Device device, const Options& options)
    : NestChecker(image, call_of_nest(nest), std::move(device), options) {}

NestChecker::NestChecker(const std::string& image, CheckedCall call, Device device, const Options& options)
    : call_(std::move(call)),
      device_(std::move(device)),
      options_(options),
      module_(image),
      findings_(sizeof(NestFindings)) {
  i64 all_bytes = 0;
  i64 bytes_for_each_place = 0;
  for (const reference::Array& output : call_.outputs) {
    longest_output_ = std::max(longest_output_, output.elements);
    all_bytes += output.elements * reference::allowed_bytes(static_cast<DataType>(output.type));
    bytes_for_each_place += reference::allowed_bytes(static_cast<DataType>(output.type));
  }
  window_ = all_bytes <= options.reference_bytes ? longest_output_
                                                 : std::max<i64>(options.reference_bytes / bytes_for_each_place, 1);
  for (const TestData data : {TestData::integers, TestData::normal, options.timing_data}) {
    if (allowed_.contains(data)) continue;
    for (const reference::Array& output : call_.outputs) {
      allowed_[data].outputs.emplace_back(std::min(window_, output.elements) *
                                          reference::allowed_bytes(static_cast<DataType>(output.type)));
    }
  }
}

i64 NestChecker::blocks_over(i64 elements) const {
  return std::clamp<i64>(ceil_div(elements, NaiveKernel::kThreads), 1, i64{8} * device_.multiprocessors);
}

void NestChecker::visit_inputs(const NestOperands& operands, TestData data, i64 delay_cycles,
                               CUdeviceptr tallies) const {
  reference::TestInputs inputs = call_.inputs;
  i64 longest = 0;
  for (int i = 0; i < inputs.count; ++i) {
    inputs.at.at(i).array.address = operands.tensors.at(i).address;
    longest = std::max(longest, inputs.at.at(i).array.elements);
  }
  // A late writer leaves room on every multiprocessor, so that the kernel behind it can start.
  const i64 blocks =
      delay_cycles > 0 ? std::min<i64>(blocks_over(longest), device_.multiprocessors) : blocks_over(longest);
  launch_kernel(module_.function("visit_nest_inputs"), blocks, NaiveKernel::kThreads, stream_, inputs, options_.seed,
                static_cast<int>(data), delay_cycles, tallies);
}

void NestChecker::compute_allowed(const NestOperands& operands, TestData data, i64 first) const {
  std::vector<CUdeviceptr> pointers;
  for (size_t i = 0; i < inputs_in(call_); ++i) pointers.push_back(operands.tensors.at(i).address);
  for (const DeviceMemory& memory : allowed_.at(data).outputs) {
    stream_.fill(memory.region(), 0xFF);  // the mark of an element that the nest leaves alone
    pointers.push_back(memory.address());
  }
  std::vector<DeviceMemory> scratch;
  for (const i64 bytes : call_.scratch_bytes)
    pointers.push_back(scratch.emplace_back(bytes, options_.scratch_kind).address());
  // A kernel of one stage has no third parameter, and so is not given that argument.
  for (int stage = 0; stage < call_.stages; ++stage) {
    launch_kernel(module_.function(NaiveKernel::kName), call_.naive_blocks, NaiveKernel::kThreads, stream_,
                  PointerList(pointers), NaiveKernel::Settings{first, window_, call_.roundings(data)}, stage);
  }
  if (!scratch.empty()) stream_.synchronize();
}

void NestChecker::prepare(const NestOperands& operands, TestData data) {
  if (allowed_.at(data).is_current || window_ < longest_output_) return;
  write_inputs(operands, data);
  compute_allowed(operands, data, 0);
  allowed_.at(data).is_current = true;
}

void NestChecker::spoil(const NestOperands& operands, unsigned char poison) const {
  for (size_t i = inputs_in(call_); i < operands.tensors.size(); ++i) stream_.fill(operands.tensors[i], poison);
  stream_.fill(operands.workspace, poison);
}

void NestChecker::compare(const NestOperands& operands, TestData data, unsigned char poison,
                          CUdeviceptr comparison) const {
  const Allowed& allowed = allowed_.at(data);
  for (i64 first = 0; first < longest_output_; first += window_) {
    if (!allowed.is_current) compute_allowed(operands, data, first);
    for (size_t i = 0; i < call_.outputs.size(); ++i) {
      reference::Array output = call_.outputs[i];
      const i64 count = std::min(window_, output.elements - first);
      if (count <= 0) continue;
      output.address = operands.tensors.at(inputs_in(call_) + i).address;
      const CUdeviceptr tally = comparison + i * sizeof(Tally);
      launch_kernel(module_.function("compare_nest_output"), blocks_over(count), NaiveKernel::kThreads, stream_, output,
                    allowed.outputs[i].address(), first, count, int{poison}, tally + offsetof(OutputFindings, wrong),
                    tally + offsetof(OutputFindings, stray));
    }
  }
}

void NestChecker::reject_if(const std::string& fault) {
  if (fault.empty()) return;
  // A wrong kernel may have written anywhere, and the next must not take the blame.
  for (auto& [data, allowed] : allowed_) allowed.is_current = false;
  throw WrongResult(fault);
}

void NestChecker::check(const LoadedProgram& program, const NestOperands& operands) {
  constexpr double kDelayNanoseconds = 150e3;
  const std::vector<Region> regions = regions_of(operands);
  const CUdeviceptr findings = findings_.address();
  const auto run = [&](TestData data, unsigned char poison, size_t offset) {
    program.launch(operands.buffers(), stream_.get());
    compare(operands, data, poison, findings + offset);
  };

  prepare(operands, TestData::integers);
  prepare(operands, TestData::normal);
  stream_.fill(findings_.region(), 0);
  for (const Region& region : regions) {
    stream_.fill({region.address - kGuardBytes, kGuardBytes}, kPoison);
    stream_.fill({region.address + region.bytes, kGuardBytes}, kPoison);
  }

  write_inputs(operands, TestData::integers);
  spoil(operands, kPoison);
  run(TestData::integers, kPoison, offsetof(NestFindings, integers));

  // Nothing may come between the late writer and the program. Until it writes, the inputs are still the integers.
  spoil(operands, kPoison);
  visit_inputs(operands, TestData::normal, static_cast<i64>(kDelayNanoseconds * device_.clock_ghz), 0);
  run(TestData::normal, kPoison, offsetof(NestFindings, late));

  spoil(operands, kSecondPoison);
  run(TestData::normal, kSecondPoison, offsetof(NestFindings, normal));

  visit_inputs(operands, TestData::normal, 0, findings + offsetof(NestFindings, changed));
  for (size_t i = 0; i < regions.size(); ++i) {
    launch_kernel(module_.function("inspect_nest_guards"), blocks_over(2 * kGuardBytes), NaiveKernel::kThreads, stream_,
                  regions[i].address, regions[i].bytes, kGuardBytes, int{kPoison},
                  findings + offsetof(NestFindings, guards) + i * sizeof(Tally));
  }

  NestFindings found;
  stream_.download(findings_.region(), &found);
  reject_if(first_nest_fault(found, call_, regions));
}

void NestChecker::check_timed_output(const NestOperands& operands, const std::function<void()>& enqueue) {
  const Region tallies{findings_.address(), sizeof(OutputFindings)};
  prepare(operands, options_.timing_data);
  stream_.fill(tallies, 0);
  write_inputs(operands, options_.timing_data);
  spoil(operands, kPoison);
  enqueue();
  compare(operands, options_.timing_data, kPoison, tallies.address);

  OutputFindings found;
  stream_.download(tallies, &found);
  reject_if(wrong_outputs(found, call_, "in back-to-back calls"));
}

}  // namespace convtune
