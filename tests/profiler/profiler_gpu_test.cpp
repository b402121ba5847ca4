#include <fmt/format.h>
#include <gmock/gmock.h>

#include "gpu_test.hpp"
#include "problem/parse.hpp"
#include "profiler/profiler.hpp"
#include "profiler/remote_profiler.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

// A plain 1x1 convolution of 150 pixels, 40 channels and 12 filters, with places to plant a fault.
class CheckerTest : public GpuTest {
 protected:
  struct Fault {
    std::string before_store{};
    std::string after_store{};
    bool waits = true;
    bool dynamic = false;
  };

  static ProductProblem problem() {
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
        extern "C" __global__ void convtune_kernel(Half* x, Half* w, Half* bias, Half* y, Half* workspace, int batch) {{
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
    launch.grid[0] = Dim{15};
    launch.block[0] = 128;
    launch.dependent = dependent;
    for (const Buffer buffer : {Buffer::a, Buffer::b, Buffer::bias, Buffer::out, Buffer::workspace}) {
      launch.arguments.push_back({"", Pointer{buffer}});
    }
    launch.arguments.push_back({fault.dynamic ? std::string(kBatchArgument) : "", Scalar{Dim::batch()}});
    program.plan.batch = problem().batch;
    program.plan.workspace_bytes = Dim{64};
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
                  "1 of 1800, of which 0 NaN or unwritten; first [N][Ho][Wo][F] = [2][4][3][4]");
  expect_rejected(profiler, {"if (i == 1799) return"}, "last [4][5][4][11] got ");
  expect_rejected(profiler, {"sum -= product"}, "on small integers: 1800 of 1800");
  expect_rejected(profiler, {"if (sum != float(int(sum))) sum *= 1.01f"}, "on random data");
  expect_rejected(profiler, {"if (i == 0) sum += 0 * to_float(x[-1])"}, "1 NaN");
  expect_rejected(profiler, {"if (i == 77) sum = __uint_as_float(0x7FC00000)"}, "1 of 1800, of which 1 NaN");
  expect_rejected(profiler, {"sum += 0 * to_float(x[i / 12 * 40 == 0 ? 5999 : 0])"}, "with NaN and infinity");
  expect_rejected(profiler, {"if (sum != sum) sum = 0"}, "with NaN and infinity");
  expect_rejected(profiler, {"", "if (i == 0) x[41] = 0"}, "changed the input: 1 values, from element 41");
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

TEST_F(CheckerTest, RejectsADynamicKernelThatIsWrongOnlyAtASmallerBatch) {
  Profiler profiler(problem(), device());
  const std::string stop = "if (i >= 360 * batch) return;";
  EXPECT_EQ(profiler.check(build({.before_store = stop, .dynamic = true})).reason, "");
  expect_rejected(profiler, {.before_store = "if (i > 360 * batch) return", .dynamic = true}, "past a batch of 1");
  expect_rejected(profiler, {.before_store = "if (i >= 360 * batch && i < 1799) return", .dynamic = true},
                  "past a batch of 1");
  expect_rejected(profiler, {.before_store = stop + "if (batch == 3 && i == 1079) sum += 1", .dynamic = true},
                  "at a batch of 3: 1 of 1080");
}

TEST_F(CheckerTest, ChecksEveryChunkWhenTheReferenceDoesNotFit) {
  Profiler profiler(problem(), device(), {.reference_bytes = 2000});
  EXPECT_EQ(profiler.check(build({})).reason, "");
  expect_rejected(profiler, {"if (i == 1799) sum += 1"}, "first [N][Ho][Wo][F] = [4][5][4][11]");
}

// An s8 GEMM of 10 x 12 x 40 with a residual.
TEST_F(CheckerTest, RejectsAnUnwrittenIntegerAndAnAbusedResidual) {
  Profiler profiler(parse_product({.gemm = "10,12,40", .beta = "1", .dtype = "s8"}), device());
  const auto reason_for = [&](const std::string& fault) {
    Program program;
    program.arch = device().arch;
    program.source = fmt::format(
        R"(using s8 = signed char;
        extern "C" __global__ void convtune_kernel(s8* a, s8* b, s8* residual, s8* c) {{
          const int i = threadIdx.x;
          int sum = residual[i];
          for (int k = 0; k < 40; ++k) sum += a[i / 12 * 40 + k] * b[k * 12 + i % 12];
          {};
          c[i] = max(-128, min(sum, 127));
        }})",
        fault);
    Launch& launch = program.plan.launches.emplace_back();
    launch.block[0] = 120;
    for (const Buffer buffer : {Buffer::a, Buffer::b, Buffer::residual, Buffer::out}) {
      launch.arguments.push_back({"", Pointer{buffer}});
    }
    return profiler.check(build_executable(program, device())).reason;
  };
  EXPECT_THAT(reason_for("if (i == 13) return"), HasSubstr("1 NaN or unwritten; first [M][N] = [1][1]"));
  EXPECT_THAT(reason_for("sum -= residual[i]"), HasSubstr("on small integers"));
  EXPECT_THAT(reason_for("if (i == 0) residual[0] = 127"), HasSubstr("changed the residual"));
  EXPECT_THAT(reason_for("if (i == 0) residual[120] = 0"), HasSubstr("outside the residual"));
  EXPECT_EQ(reason_for(""), "");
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

TEST_F(CheckerTest, OtherRegimesTimeAndCheckTheirOwnData) {
  Profiler uniform(problem(), device(), {.regime = {.data = TimingData::uniform}});
  EXPECT_GT(uniform.measure(build({})).latency_ms, 0);
  Profiler ones(problem(), device(), {.regime = {CacheState::warm, TimingData::ones}});
  EXPECT_THAT(
      ones.measure(build({"bool all = true; for (int k = 0; k < 32; ++k) all &= to_float(x[k]) == 1; sum += all"}))
          .reason,
      HasSubstr("in back-to-back calls"));
  EXPECT_GT(ones.measure(build({})).latency_ms, 0);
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
