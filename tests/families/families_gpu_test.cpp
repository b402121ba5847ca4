#include <cmath>
#include <iostream>
#include <map>
#include <memory>

#include "codegen/compile_pool.hpp"
#include "families/specimen.hpp"
#include "gpu_test.hpp"
#include "profiler/profiler.hpp"
#include "profiler/tally.hpp"

namespace convtune {
namespace {

// Before each kernel runs, so that a hang or a sanitizer's report follows the name of its cause.
void announce(const Specimen& specimen) { std::cout << specimen.label() << std::endl; }

// Compiles specimens on all cores, while the GPU checks those that are ready.
class Builder {
 public:
  explicit Builder(const Specimens& specimens) : pool_(CONVTUNE_PROGRAM, usable_cores()) {
    for (const Specimen& specimen : specimens) {
      const Program program = specimen.program();
      pool_.submit(plans_.size(), program.source, compile_target(specimen.device));
      plans_.push_back(program.plan);
    }
  }

  Measurement check(std::size_t index, Profiler& profiler) {
    while (!compiled_.contains(index)) {
      if (const auto result = pool_.next(Seconds(1))) compiled_[result->ticket] = result->compilation;
    }
    const Compilation& compilation = compiled_[index];
    if (!compilation.ok()) return {.verdict = Verdict::launch_error, .reason = compilation.first_error()};
    return profiler.check({compilation.image, plans_[index]});
  }

 private:
  CompilePool pool_;
  std::vector<LaunchPlan> plans_;
  std::map<std::size_t, Compilation> compiled_;
};

class FamiliesTest : public GpuTest {
 protected:
  // A profiler compiles its reference kernels when it is made, so several are made at once.
  static void expect_correct(const Specimens& specimens, std::size_t profilers_at_once = 14) {
    ASSERT_FALSE(specimens.empty());
    Builder builder(specimens);
    std::string failures;
    bool crashed = false;
    for (std::size_t next = 0; next < specimens.size() && !crashed;) {
      const std::vector<Problem> problems = next_problems(specimens, next, profilers_at_once);
      const auto profilers =
          in_parallel(problems, [](const Problem& problem) { return std::make_unique<Profiler>(problem, device()); });
      for (std::size_t which = 0; which < problems.size(); ++which) {
        for (; next < specimens.size() && specimens[next].problem == problems[which] && !crashed; ++next) {
          announce(specimens[next]);
          const Measurement result = builder.check(next, *profilers[which]);
          if (!result.ok()) failures += specimens[next].label() + "\n  " + result.reason + "\n";
          crashed = result.verdict == Verdict::crash;
        }
      }
    }
    EXPECT_TRUE(failures.empty()) << failures;
  }

 private:
  static std::vector<Problem> next_problems(const Specimens& specimens, std::size_t first, std::size_t most) {
    std::vector<Problem> problems = {specimens[first].problem};
    for (std::size_t i = first; i < specimens.size() && problems.size() < most; ++i) {
      if (specimens[i].problem != problems.back()) problems.push_back(specimens[i].problem);
    }
    return problems;
  }
};

TEST_F(FamiliesTest, RandomConfigurationsAreCorrect) { expect_correct(random_configurations(device())); }

TEST_F(FamiliesTest, LeadersOfRandomProblemsAreCorrect) { expect_correct(leaders_of_random_problems(device())); }

TEST_F(FamiliesTest, TensorsPastTwoToThe31ElementsAreCorrect) {
  const Specimens specimens = leaders_of_huge_problems(device());
  if (free_memory_bytes() < 3 * specimens.front().problem.tensor_bytes() / 2) GTEST_SKIP() << "too little GPU memory";
  expect_correct(specimens, 1);
}

// Runs a program with no other kernel around it, on allocations of exactly its tensors' sizes: the profiler's guard
// bands would hide an overrun from memcheck. Every input value and weight is the same.
class BareRun {
 public:
  BareRun(const Problem& problem, const Executable& executable)
      : program_(executable.image, executable.plan),
        input_(2 * problem.input_elements()),
        weights_(2 * problem.weight_elements()),
        bias_(2 * problem.filters),
        output_(2 * problem.output_elements()),
        workspace_(program_.workspace_bytes()) {}

  // The outputs that are NaN or unwritten, when at most one element of the input is NaN.
  std::vector<i64> nan_outputs(std::optional<i64> nan_input) const {
    constexpr unsigned char kSmallNumber = 0x2C;  // twice over, 0.065 in f16
    for (const DeviceMemory* memory : {&input_, &weights_, &bias_}) stream_.fill(memory->region(), kSmallNumber);
    for (const DeviceMemory* memory : {&output_, &workspace_}) stream_.fill(memory->region(), kPoison);
    if (nan_input) stream_.fill({input_.address() + 2 * *nan_input, 2}, kPoison);
    const Operands operands{input_.region(), weights_.region(), bias_.region(), output_.region(), workspace_.region()};
    program_.launch(operands.buffers(), stream_.get());

    std::vector<std::uint16_t> outputs(output_.region().bytes / 2);
    stream_.download(output_.region(), outputs.data());
    std::vector<i64> nans;
    for (i64 i = 0; i < std::ssize(outputs); ++i) {
      if (std::isnan(half_to_double(outputs[i]))) nans.push_back(i);
    }
    return nans;
  }

 private:
  Stream stream_;
  LoadedProgram program_;
  DeviceMemory input_, weights_, bias_, output_, workspace_;
};

bool window_holds(const Axis& axis, i64 output, i64 cell) {
  const i64 distance = cell + axis.pad_begin - output * axis.stride;
  return distance >= 0 && distance < axis.reach() && distance % axis.dilation == 0;
}

std::vector<i64> outputs_that_read(const Problem& problem, i64 input_element) {
  const Axis& h = problem.height();
  const Axis& w = problem.width();
  const i64 cell = input_element / problem.channels;
  const i64 group = input_element % problem.channels / problem.group_channels();
  std::vector<i64> outputs;
  for (i64 i = 0; i < problem.output_elements(); ++i) {
    const i64 pixel = i / problem.filters;
    if (pixel / problem.image_pixels() == cell / (h.size * w.size) &&
        window_holds(h, pixel / w.output() % h.output(), cell / w.size % h.size) &&
        window_holds(w, pixel % w.output(), cell % w.size) && i % problem.filters / problem.group_filters() == group) {
      outputs.push_back(i);
    }
  }
  return outputs;
}

class TinyVariantsTest : public GpuTest {
 protected:
  static void for_each_variant(const std::function<void(const Problem&, const BareRun&)>& test) {
    const Specimens specimens = tiny_variants(device());
    const std::vector<Executable> executables =
        in_parallel(specimens, [](const Specimen& one) { return build_executable(one.program(), one.device); });
    for (std::size_t i = 0; i < specimens.size(); ++i) {
      SCOPED_TRACE(specimens[i].label());
      announce(specimens[i]);
      test(specimens[i].problem, BareRun(specimens[i].problem, executables[i]));
    }
  }
};

// A kernel that multiplies a neighbouring value by a zero weight is right on numbers, and wrong here.
TEST_F(TinyVariantsTest, NanReachesOnlyTheOutputsWhoseWindowHoldsIt) {
  for_each_variant([](const Problem& problem, const BareRun& run) {
    constexpr i64 kSteps = 37;
    for (i64 step = 0; step <= kSteps; ++step) {
      const i64 element = (problem.input_elements() - 1) * step / kSteps;
      ASSERT_EQ(run.nan_outputs(element), outputs_that_read(problem, element)) << "input element " << element;
    }
  });
}

// `scripts/test --gpu` runs the tests with "Sanitize" in their names under memcheck and racecheck.
TEST_F(TinyVariantsTest, SanitizeOneLaunchOfEach) {
  for_each_variant([](const Problem&, const BareRun& run) { EXPECT_EQ(run.nan_outputs({}), std::vector<i64>()); });
}

}  // namespace
}  // namespace convtune
