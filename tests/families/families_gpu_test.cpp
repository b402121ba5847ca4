#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iostream>

#include "codegen/compile_pool.hpp"
#include "families/specimen.hpp"
#include "gpu_test.hpp"
#include "ir/values.hpp"
#include "profiler/profiler.hpp"
#include "profiler/remote_profiler.hpp"

namespace convtune {
namespace {

// Checks specimens in several GPU workers, each with one problem at a time, while other workers compile them.
// Each problem's reference must be compiled too, so a single one would keep the GPU waiting. A fault costs one kernel.
class Examination {
 public:
  explicit Examination(const Specimens& specimens)
      : specimens_(specimens),
        pool_(CONVTUNE_PROGRAM, usable_cores()),
        programs_(in_parallel(specimens, std::mem_fn(&Specimen::program))),
        compiled_(specimens.size()) {
    for (std::size_t i = 0; i < specimens.size(); ++i) {
      pool_.submit(i, programs_[i].source, compile_target(specimens[i].device));
      if (i == 0 || specimens[i].problem != specimens[i - 1].problem) starts_.push_back(i);
    }
    starts_.push_back(specimens.size());
  }

  void run(const Device& gpu, int profilers) {
    std::atomic<bool> finished = false;
    const std::future<void> collector = std::async(std::launch::async, [&] {
      while (!finished) {
        if (const auto result = pool_.next(Seconds(0.1))) compiled_[result->ticket].set_value(result->compilation);
      }
    });
    EXPECT_NO_THROW(on_threads(profilers, [&] { take_problems(gpu); }));
    finished = true;
    std::cout << fmt::format("{} of {} kernels are right, for {} problems\n", passed_.load(), specimens_.size(),
                             problems());
    EXPECT_EQ(passed_, specimens_.size());
  }

 private:
  static constexpr int kMostLostWorkers = 16;  // each takes seconds

  std::size_t problems() const { return starts_.size() - 1; }

  void take_problems(const Device& gpu) {
    RemoteProfiler profiler(CONVTUNE_PROGRAM, [] { return false; });
    for (std::size_t problem = taken_++; problem < problems(); problem = taken_++) {
      const Problem& taken = specimens_[starts_[problem]].problem;
      // Into the cache, or the worker would compile it during its turn at the GPU, while all the others wait.
      compile_checker(taken, gpu, cached_compiler(CubinCache::of_user()), Definition::product);
      profiler.prepare({taken, gpu});
      for (std::size_t i = starts_[problem]; i < starts_[problem + 1]; ++i) {
        if (lost_workers_ >= kMostLostWorkers) return;
        record(specimens_[i], check(i, profiler));
      }
    }
  }

  Measurement check(std::size_t index, RemoteProfiler& profiler) {
    const Compilation compilation = compiled_[index].get_future().get();
    if (!compilation.ok()) return {.verdict = Verdict::launch_error, .reason = compilation.first_error()};
    const double expected_ms = specimens_[index].candidate.predicted_us / 1e3;
    try {
      // Every kernel is hopeless, so none is timed for long.
      return profiler.measure({compilation.image, programs_[index].plan}, expected_ms, 0.0, {});
    } catch (const std::exception& error) {
      return {.verdict = Verdict::crash, .reason = std::string("the profiler failed: ") + error.what()};
    }
  }

  void record(const Specimen& specimen, const Measurement& result) {
    if (result.verdict == Verdict::crash || result.verdict == Verdict::timeout) ++lost_workers_;
    if (result.ok()) {
      ++passed_;
    } else {
      std::cout << fmt::format("WRONG {}\n  {}\n", specimen.label(), result.reason) << std::flush;
    }
  }

  const Specimens& specimens_;
  CompilePool pool_;
  std::vector<Program> programs_;
  std::vector<std::promise<Compilation>> compiled_;
  std::vector<std::size_t> starts_;  // of each problem's specimens, and then their end
  std::atomic<std::size_t> taken_ = 0, passed_ = 0;
  std::atomic<int> lost_workers_ = 0;
};

class FamiliesTest : public GpuTest {
 protected:
  static void expect_correct(const Specimens& specimens, int profilers = std::clamp(usable_cores() / 2, 1, 8)) {
    ASSERT_FALSE(specimens.empty());
    Examination(specimens).run(device(), profilers);
  }
};

TEST_F(FamiliesTest, RandomConfigurationsAreCorrect) { expect_correct(random_configurations(device())); }

TEST_F(FamiliesTest, LeadersOfRandomProblemsAreCorrect) { expect_correct(leaders(seeded_problems(), device())); }

// The checker also runs these at smaller batches.
TEST_F(FamiliesTest, DynamicKernelsAreCorrect) { expect_correct(dynamic_configurations(device())); }

TEST_F(FamiliesTest, TensorsPastTwoToThe31ElementsAreCorrect) {
  Specimens specimens = leaders_of_huge_problems(device());
  const i64 free_bytes = free_memory_bytes();
  std::erase_if(specimens, [&](const Specimen& one) {
    return 3 * one.problem.tensor_bytes() / 2 + one.program().plan.workspace_bytes.at(one.problem.batch()) * 2 >
           free_bytes;
  });
  if (specimens.empty()) GTEST_SKIP() << "too little GPU memory";
  expect_correct(specimens, 1);
}

// Runs a program with no other kernel around it, on allocations of exactly its tensors' sizes: the profiler's guard
// bands would hide an overrun from memcheck. Every byte of an input is the same.
class BareRun {
 public:
  BareRun(const ProductProblem& problem, const Executable& executable)
      : problem_(problem),
        program_(executable.image, executable.plan),
        a_(problem.a_elements() * size_of(problem.dtype)),
        b_(problem.b_bytes()),
        bias_(problem.bias_elements() * size_of(problem.bias_dtype())),
        output_(problem.out_elements() * size_of(problem.out_dtype)),
        residual_(problem.epilogue.residual ? output_.region().bytes : 0),
        workspace_(program_.workspace_bytes()) {}

  // The outputs that are NaN or unwritten, when at most one element of `a` is NaN.
  std::vector<i64> nan_outputs(std::optional<i64> nan_input) const {
    constexpr unsigned char kPositive = 0x2C;  // small in every float type
    const i64 input_bytes = size_of(problem_.dtype);
    for (const DeviceMemory* memory : {&a_, &b_, &bias_, &residual_}) stream_.fill(memory->region(), kPositive);
    if (problem_.packed) stream_.fill(b_.region(), 0);  // that byte is too large for a zero point
    for (const DeviceMemory* memory : {&output_, &workspace_}) stream_.fill(memory->region(), kPoison);
    if (nan_input) stream_.fill({a_.address() + input_bytes * *nan_input, input_bytes}, kPoison);
    program_.launch(
        {a_.address(), b_.address(), bias_.address(), residual_.address(), output_.address(), workspace_.address()},
        stream_.get(), program_.plan().takes_batch() ? std::optional(problem_.batch) : std::nullopt);

    std::string outputs(output_.region().bytes, 0);
    stream_.download(output_.region(), outputs.data());
    const i64 output_bytes = size_of(problem_.out_dtype);
    std::vector<i64> nans;
    for (i64 i = 0; i < problem_.out_elements(); ++i) {
      std::uint32_t bits = 0;
      std::memcpy(&bits, &outputs[i * output_bytes], output_bytes);
      const double value = decode(problem_.out_dtype, bits);
      if (std::isnan(value) || value < 0) nans.push_back(i);  // the poison is -1 in s8
    }
    return nans;
  }

 private:
  const ProductProblem& problem_;
  Stream stream_;
  LoadedProgram program_;
  DeviceMemory a_, b_, bias_, output_, residual_, workspace_;
};

// Whether an element of y has an element of x in its window, with channels last.
bool window_holds(const ProductProblem& problem, i64 y, i64 x) {
  if (y % problem.filters / problem.group_filters() != x % problem.channels / problem.group_channels()) return false;
  y /= problem.filters;
  x /= problem.channels;
  for (std::size_t i = problem.axes.size(); i-- > 0;) {
    const Axis& axis = problem.axes[i];
    const i64 distance = x % axis.size + axis.pad_begin - y % axis.output() * axis.stride;
    if (distance < 0 || distance >= axis.reach() || distance % axis.dilation != 0) return false;
    y /= axis.output();
    x /= axis.size;
  }
  return y == x;
}

std::vector<i64> outputs_that_read(const ProductProblem& problem, i64 input) {
  const bool forward = problem.operation == Operation::fprop;
  std::vector<i64> outputs;
  for (i64 output = 0, count = problem.out_elements(); output < count; ++output) {
    if (forward ? window_holds(problem, output, input) : window_holds(problem, input, output))
      outputs.push_back(output);
  }
  return outputs;
}

class TinyVariantsTest : public GpuTest {
 protected:
  static std::vector<Executable> built(const Specimens& specimens) {
    return in_parallel(specimens, [](const Specimen& one) { return build_executable(one.program(), one.device); });
  }

  static void for_each(const Specimens& specimens,
                       const std::function<void(const ProductProblem&, const BareRun&)>& test) {
    const std::vector<Executable> executables = built(specimens);
    for (std::size_t i = 0; i < specimens.size(); ++i) {
      SCOPED_TRACE(specimens[i].label());
      // Before it runs, so that a hang or a sanitizer's report follows the name of its cause.
      std::cout << specimens[i].label() << std::endl;
      const ProductProblem& problem = specimens[i].problem.product();
      test(problem, BareRun(problem, executables[i]));
    }
  }
};

// A kernel that multiplies a neighbouring value by a zero weight is right on numbers, and wrong here.
TEST_F(TinyVariantsTest, NanReachesOnlyTheOutputsWhoseWindowHoldsIt) {
  for_each(tiny_variants_for_nan(device()), [](const ProductProblem& problem, const BareRun& run) {
    constexpr i64 kSteps = 37;
    for (i64 step = 0; step <= kSteps; ++step) {
      const i64 element = (problem.a_elements() - 1) * step / kSteps;
      ASSERT_EQ(run.nan_outputs(element), outputs_that_read(problem, element)) << "input element " << element;
    }
  });
}

// `scripts/test --gpu` also runs this test and the next under memcheck and racecheck.
TEST_F(TinyVariantsTest, SanitizeOneLaunchOfEach) {
  for_each(tiny_variants(device()),
           [](const ProductProblem&, const BareRun& run) { EXPECT_EQ(run.nan_outputs({}), std::vector<i64>()); });
}

// The tensors end where the batch does, so memcheck sees any access past it.
TEST_F(TinyVariantsTest, SanitizeDynamicKernelsBelowTheirBatch) {
  const Specimens specimens = made_dynamic(tiny_variants(device()));
  const std::vector<Executable> executables = built(specimens);
  for (std::size_t i = 0; i < specimens.size(); ++i) {
    ProductProblem problem = specimens[i].problem.product();
    for (const i64 batch : smaller_batches(problem.batch)) {
      problem.batch = batch;
      std::cout << specimens[i].label() << " at a batch of " << batch << std::endl;
      EXPECT_EQ(BareRun(problem, executables[i]).nan_outputs({}), std::vector<i64>());
    }
  }
}

}  // namespace
}  // namespace convtune
