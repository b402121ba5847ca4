#include "profiler/checker.hpp"

#include <fmt/core.h>

#include <array>
#include <cstddef>

#include "profiler/tally.hpp"

namespace convtune {
namespace {

constexpr unsigned char kOtherGarbage = 0x5A;
constexpr std::array<const char*, 6> kNames = {"input", "weights", "bias", "residual", "output", "workspace"};

struct Findings {
  Tally non_finite;
  Tally integers;
  Tally late;
  Tally normal;
  std::array<Tally, 4> changed;
  std::array<Tally, kNames.size()> guards;
};

std::array<Region, kNames.size()> regions(const Operands& operands) {
  return {operands.input, operands.weights, operands.bias, operands.residual, operands.output, operands.workspace};
}

// s8 has no NaN, but no output can be right as both of two values that lie far apart.
std::array<unsigned char, 2> output_poisons(const ProductProblem& problem) {
  if (problem.out_dtype == DataType::s8) return {0x99, 0x66};
  return {kPoison, kPoison};
}

// The most telling fault, or nothing. Stray writes come first, since they may be the cause of wrong values.
std::string first_fault(const Findings& found, const Operands& operands, const ProductProblem& problem) {
  for (size_t which = 0; which < found.guards.size(); ++which) {
    if (found.guards[which].faults == 0) continue;
    return describe_damaged_guards(found.guards[which], kNames[which], regions(operands)[which].bytes);
  }
  for (size_t which = 0; which < found.changed.size(); ++which) {
    if (found.changed[which].faults > 0) return describe_changed_input(found.changed[which], kNames[which]);
  }
  if (found.integers.faults > 0) return describe_wrong_outputs(found.integers, problem, "on small integers");
  if (found.normal.faults > 0) return describe_wrong_outputs(found.normal, problem, "on random data");
  if (found.late.faults > 0) {
    return describe_wrong_outputs(found.late, problem, "only behind a kernel that writes the inputs late");
  }
  if (found.non_finite.faults > 0) {
    return describe_wrong_outputs(found.non_finite, problem, "with NaN and infinity in the input");
  }
  return found.late.checksum == found.normal.checksum ? "" : "the same inputs gave other bits";
}

}  // namespace

std::vector<i64> smaller_batches(i64 planned) {
  if (planned <= 2) return std::vector<i64>(planned - 1, 1);
  return {1, planned <= 4 ? planned - 1 : (planned * 5 / 8) | 1};
}

Checker::Checker(const CheckKernels& kernels, Tensors& tensors, i64 reference_bytes, TestData timing_data)
    : kernels_(kernels),
      tensors_(tensors),
      findings_(sizeof(Findings), tensors.memory_kind()),
      integers_(kernels, TestData::integers, reference_bytes, tensors.memory_kind()),
      normal_(kernels, TestData::normal, reference_bytes, tensors.memory_kind()) {
  if (has_non_finite_inputs(kernels.problem()))
    non_finite_.emplace(kernels, TestData::non_finite, reference_bytes, tensors.memory_kind());
  if (timing_data != TestData::normal) timed_.emplace(kernels, timing_data, reference_bytes, tensors.memory_kind());
  prepare_references();
}

void Checker::prepare_references() {
  if (non_finite_) non_finite_->prepare(tensors_.barely_aligned());
  integers_.prepare(tensors_.barely_aligned());
  normal_.prepare(tensors_.barely_aligned());
  if (timed_) timed_->prepare(tensors_.barely_aligned());
}

void Checker::reject(const std::string& reason) {
  prepare_references();  // a wrong kernel may have written anywhere, and the next must not take the blame
  throw WrongResult(reason);
}

void Checker::check(const LoadedProgram& program) {
  tensors_.resize_workspace(program.workspace_bytes());
  const Operands operands = tensors_.barely_aligned();
  const Stream& stream = kernels_.stream();
  const CUdeviceptr findings = findings_.address();
  const std::array<unsigned char, 2> poisons = output_poisons(kernels_.problem());
  const auto spoil = [&](unsigned char poison, unsigned char workspace_byte) {
    stream.fill(operands.output, poison);
    stream.fill(operands.workspace, workspace_byte);
  };
  const auto run = [&](const Reference& reference, unsigned char poison, size_t tally_offset) {
    program.launch(operands.buffers(), stream.get());
    reference.compare(operands, poison, findings + tally_offset);
  };

  stream.fill(findings_.region(), 0);
  for (const Region& region : regions(operands)) kernels_.write_guards(region);

  if (non_finite_) {
    kernels_.write_inputs(operands, TestData::non_finite);
    spoil(poisons[0], kPoison);
    run(*non_finite_, poisons[0], offsetof(Findings, non_finite));
  }

  kernels_.write_inputs(operands, TestData::integers);
  spoil(poisons[0], kPoison);
  run(integers_, poisons[0], offsetof(Findings, integers));

  if (kernels_.problem().constant_weights) {
    Operands only_weights{};
    only_weights.weights = operands.weights;
    kernels_.write_inputs(only_weights, TestData::normal);
  }
  // Nothing may come between the late writer and the program. Until it writes, the inputs are still the integers.
  spoil(poisons[0], kPoison);
  kernels_.write_inputs_late(operands, TestData::normal);
  run(normal_, poisons[0], offsetof(Findings, late));

  spoil(poisons[1], kOtherGarbage);
  run(normal_, poisons[1], offsetof(Findings, normal));

  kernels_.find_changed_inputs(operands, TestData::normal, findings + offsetof(Findings, changed));
  CUdeviceptr tally = findings + offsetof(Findings, guards);
  for (const Region& region : regions(operands)) {
    kernels_.inspect_guards(region, tally);
    tally += sizeof(Tally);
  }

  Findings found;
  stream.download(findings_.region(), &found);
  if (const std::string fault = first_fault(found, operands, kernels_.problem()); !fault.empty()) reject(fault);
  if (!program.plan().takes_batch()) return;
  for (const i64 batch : smaller_batches(program.plan().batch)) check_smaller_batch(program, batch);
}

// Images are independent, so the start of the reference serves. The inputs must hold the normal data.
void Checker::check_smaller_batch(const LoadedProgram& program, i64 batch) {
  const Operands operands = tensors_.barely_aligned();
  const Stream& stream = kernels_.stream();
  ProductProblem problem = kernels_.problem();
  problem.batch = batch;
  const i64 bytes = problem.out_elements() * size_of(problem.out_dtype);
  const unsigned char poison = output_poisons(problem)[0];
  std::array<Tally, 2> found;  // within the batch, and past it
  const Region tallies{findings_.address(), sizeof(found)};

  stream.fill(tallies, 0);
  stream.fill(operands.output, poison);
  stream.fill(operands.workspace, kPoison);
  program.launch(operands.buffers(), stream.get(), batch);
  normal_.compare_first(problem.out_elements(), operands, poison, tallies.address);
  kernels_.find_writes({operands.output.address + bytes, operands.output.bytes - bytes}, poison,
                       tallies.address + sizeof(Tally));
  stream.download(tallies, found.data());
  if (found[1].faults > 0) reject(fmt::format("wrote past a batch of {}: {} bytes", batch, found[1].faults));
  if (found[0].faults > 0) reject(describe_wrong_outputs(found[0], problem, fmt::format("at a batch of {}", batch)));
}

void Checker::check_timed_output(const Operands& operands, const std::function<void()>& enqueue) {
  const Stream& stream = kernels_.stream();
  const Region tally{findings_.address(), sizeof(Tally)};
  stream.fill(tally, 0);
  const unsigned char poison = output_poisons(kernels_.problem())[0];
  stream.fill(operands.output, poison);
  enqueue();
  (timed_ ? *timed_ : normal_).compare(operands, poison, tally.address);

  Tally found;
  stream.download(tally, &found);
  if (found.faults > 0) reject(describe_wrong_outputs(found, kernels_.problem(), "in back-to-back calls"));
}

}  // namespace convtune
