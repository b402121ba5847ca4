#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "gpu_test.hpp"
#include "profiler/profiler.hpp"
#include "profiler/remote_profiler.hpp"
#include "profiler/tally.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

std::vector<double> download_halves(const Stream& stream, const Region& region) {
  std::vector<std::uint16_t> bits(region.bytes / 2);
  stream.download(region, bits.data());
  std::vector<double> values(bits.size());
  std::transform(bits.begin(), bits.end(), values.begin(), half_to_double);
  return values;
}

struct HostInputs {
  std::vector<double> input;
  std::vector<double> weights;
  std::vector<double> bias;
};

double output_by_definition(const Problem& problem, const HostInputs& data, i64 pixel, i64 filter) {
  const Axis& h = problem.height();
  const Axis& w = problem.width();
  const i64 image = pixel / problem.image_pixels();
  double sum = problem.epilogue.bias ? data.bias[filter] : 0;
  for (i64 k = 0; k < problem.depth(); ++k) {
    const i64 tap = k / problem.group_channels();
    const i64 y = pixel % problem.image_pixels() / w.output() * h.stride + tap / w.filter * h.dilation - h.pad_begin;
    const i64 x = pixel % w.output() * w.stride + tap % w.filter * w.dilation - w.pad_begin;
    if (y < 0 || y >= h.size || x < 0 || x >= w.size) continue;
    const i64 channel = filter / problem.group_filters() * problem.group_channels() + k % problem.group_channels();
    sum += data.input[((image * h.size + y) * w.size + x) * problem.channels + channel] *
           data.weights[filter * problem.depth() + k];
  }
  return problem.epilogue.activation == Activation::relu ? std::max(sum, 0.0) : sum;
}

class ReferenceTest : public GpuTest {
 protected:
  static void expect_float64_agrees(const Problem& problem) {
    const CheckKernels kernels(compile_check_kernels(problem, device()), problem, device(), 7);
    const Stream& stream = kernels.stream();
    const Tensors tensors(problem, 1);
    const Operands operands = tensors.barely_aligned();
    const DeviceMemory values(problem.output_elements() * 4);
    const DeviceMemory squares(8);
    kernels.write_inputs(operands, TestData::normal);
    kernels.compute_reference(operands, {0, problem.pixels(), values.address(), squares.address()});

    const HostInputs data{download_halves(stream, operands.input), download_halves(stream, operands.weights),
                          download_halves(stream, operands.bias)};
    std::vector<float> got(problem.output_elements());
    stream.download(values.region(), got.data());
    double got_squares = 0;
    stream.download(squares.region(), &got_squares);

    double wanted_squares = 0;
    for (i64 i = 0; i < problem.output_elements(); ++i) {
      const double wanted = output_by_definition(problem, data, i / problem.filters, i % problem.filters);
      ASSERT_NEAR(got[i], wanted, 2e-5) << "output " << i << " of " << to_flags(problem);
      wanted_squares += wanted * wanted;
    }
    EXPECT_NEAR(got_squares / wanted_squares, 1, 1e-4);

    const auto count = static_cast<double>(data.input.size());
    EXPECT_NEAR(std::accumulate(data.input.begin(), data.input.end(), 0.0) / count, 0, 0.1);
    EXPECT_NEAR(std::inner_product(data.input.begin(), data.input.end(), data.input.begin(), 0.0) / count, 1, 0.15);
  }
};

TEST_F(ReferenceTest, AgreesWithAFloat64Loop) {
  expect_float64_agrees({.epilogue = {},
                         .batch = 3,
                         .channels = 32,
                         .filters = 24,
                         .groups = 2,
                         .axes = {{9, 3, 1, 1, 1, 1}, {7, 3, 1, 1, 1, 1}}});
  expect_float64_agrees({.epilogue = {false, Activation::none},
                         .batch = 2,
                         .channels = 3,
                         .filters = 5,
                         .axes = {{23, 3, 2, 2, 4, 1}, {19, 5, 3, 1, 0, 2}}});
  expect_float64_agrees({.epilogue = {},
                         .batch = 70,
                         .channels = 6,
                         .filters = 12,
                         .groups = 6,
                         .axes = {{3, 3, 1, 1, 0, 0}, {2, 2, 1, 1, 0, 0}}});
}

// A plain 1x1 convolution of 150 pixels, 40 channels and 12 filters, with places to plant a fault.
class CheckerTest : public GpuTest {
 protected:
  struct Fault {
    std::string before_store{};
    std::string after_store{};
    bool waits = true;
  };

  static Problem problem() {
    return {.epilogue = {true, Activation::none}, .batch = 5, .channels = 40, .filters = 12, .axes = {{6}, {5}}};
  }

  static Executable build(const Fault& fault) {
    Program program;
    program.arch = device().arch;
    const bool dependent = device().has_dependent_launch();
    program.source = fmt::format(
        R"(typedef unsigned short Half;
        __device__ float to_float(Half bits) {{ float value; asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits)); return value; }}
        __device__ Half to_half(float value) {{ Half bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); return bits; }}
        extern "C" __global__ void convtune_kernel(Half* x, Half* w, Half* bias, Half* y, Half* workspace) {{
          {}
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i >= 1800) return;
          float sum = to_float(bias[i % 12]), product = 0;
          for (int c = 0; c < 40; ++c) sum += product = to_float(x[i / 12 * 40 + c]) * to_float(w[i % 12 * 40 + c]);
          {};
          y[i] = to_half(sum);
          {};
        }})",
        dependent && fault.waits ? R"(asm volatile("griddepcontrol.wait;" ::: "memory");)" : "", fault.before_store,
        fault.after_store);
    Launch& launch = program.plan.launches.emplace_back();
    launch.grid[0] = Size{15};
    launch.block[0] = 128;
    launch.dependent = dependent;
    for (const Buffer buffer : {Buffer::a, Buffer::b, Buffer::bias, Buffer::out, Buffer::workspace}) {
      launch.arguments.push_back({"", Pointer{buffer}});
    }
    program.plan.workspace_bytes = Size{64};
    return build_executable(program, device());
  }

  static void expect_rejected(Profiler& profiler, const Fault& fault, const std::string& reason) {
    const Measurement result = profiler.check(build(fault));
    EXPECT_EQ(result.verdict, Verdict::wrong_result) << fault.before_store << fault.after_store;
    EXPECT_THAT(result.reason, HasSubstr(reason));
  }
};

TEST_F(CheckerTest, RejectsPlantedFaultsAndThenStillAcceptsASoundKernel) {
  Profiler profiler(problem(), device());
  expect_rejected(profiler, {"if (i == 1000) sum += 1"},
                  "1 of 1800, of which 0 NaN or unwritten; first (n,y,x,f) (2,4,3,4)");
  expect_rejected(profiler, {"if (i == 1799) return"}, "last (4,5,4,11) got nan");
  expect_rejected(profiler, {"sum -= product"}, "on small integers: 1800 of 1800");
  expect_rejected(profiler, {"if (sum != float(int(sum))) sum *= 1.01f"}, "on random data");
  expect_rejected(profiler, {"if (i == 0) sum += 0 * to_float(x[-1])"}, "1 NaN");
  expect_rejected(profiler, {"", "if (i == 0) y[-1] = 0"}, "outside the output: 2 bytes, from offset -2 to -1");
  expect_rejected(profiler, {"", "if (i == 0) y[1800] = 0"}, "outside the output: 2 bytes, from offset 3600");
  expect_rejected(profiler, {"", "if (i == 0) workspace[32] = 0"}, "outside the workspace");
  expect_rejected(profiler, {"", "if (i == 0) w[7] = 0"}, "changed the weights: 1 values, from element 7");
  expect_rejected(profiler, {"if (workspace[0] == 0x5A5A && sum != float(int(sum))) sum += 1e-4f"}, "other bits");
  EXPECT_EQ(profiler.check(build({})).reason, "");
}

TEST_F(CheckerTest, RejectsADependentKernelThatDoesNotWait) {
  if (!device().has_dependent_launch()) GTEST_SKIP() << "this GPU has no dependent launch";
  Profiler profiler(problem(), device());
  expect_rejected(profiler, {.waits = false}, "writes the inputs late");
}

TEST_F(CheckerTest, ChecksEveryChunkWhenTheReferenceDoesNotFit) {
  Profiler profiler(problem(), device(), {.reference_bytes = 2000});
  EXPECT_EQ(profiler.check(build({})).reason, "");
  expect_rejected(profiler, {"if (i == 1799) sum += 1"}, "first (n,y,x,f) (4,5,4,11)");
}

TEST_F(CheckerTest, ARefusedLaunchIsNotACrash) {
  Profiler profiler(problem(), device());
  Executable too_wide = build({});
  too_wide.plan.launches[0].block[0] = 2048;
  const Measurement result = profiler.check(too_wide);
  EXPECT_EQ(result.verdict, Verdict::launch_error);
  EXPECT_THAT(result.reason, HasSubstr("block 2048x1x1"));
}

TEST_F(CheckerTest, TimingTellsFastFromSlowAndSkipsTheWrong) {
  Profiler profiler(problem(), device());
  const Executable slow = build({"if (i == 0) for (long long t = clock64(); clock64() - t < 100000;) {}"});
  const std::vector<Measurement> times = profiler.race({slow, build({"sum += 1"}), build({})});
  ASSERT_EQ(times.size(), 3);
  EXPECT_EQ(times[1].verdict, Verdict::wrong_result);
  EXPECT_GT(times[2].latency_ms, 0);
  EXPECT_GT(times[0].latency_ms, times[2].latency_ms + 0.02);
  EXPECT_TRUE(profiler.measure(slow, times[2].latency_ms).probe_only);
  EXPECT_NEAR(profiler.measure(slow).latency_ms / times[0].latency_ms, 1, 0.3);
}

// The faults here are deliberate, so leave this test out under compute-sanitizer.
using WorkerFaultTest = CheckerTest;

TEST_F(WorkerFaultTest, AnIllegalAccessOrAHangCostsOneTrial) {
  RemoteProfiler profiler(CONVTUNE_PROGRAM, [] { return false; });
  profiler.prepare({.problem = problem(), .device = choose_gpu(profiler.find_gpus(), 0)});
  const auto measure = [&](const Fault& fault) { return profiler.measure(build(fault), 0.01, std::nullopt, {}); };
  EXPECT_EQ(measure({"*(volatile int*)8 = 0"}).verdict, Verdict::crash);
  EXPECT_EQ(measure({"while (*(volatile Half*)workspace == 0xFFFF) {}"}).verdict, Verdict::timeout);
  EXPECT_GT(measure({}).latency_ms, 0);
}

}  // namespace
}  // namespace convtune
