#include <gmock/gmock.h>

#include <cmath>

#include "gpu/devices.hpp"
#include "profiler/check_kernels.hpp"
#include "profiler/statistics.hpp"
#include "profiler/tally.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr i64 kL2 = i64{50} << 20;
constexpr i64 kFree = i64{80} << 30;

Problem pointwise(i64 batch) {
  return {.epilogue = {}, .batch = batch, .channels = 64, .filters = 64, .axes = {{32}, {32}}};
}

TEST(Statistics, OneStallMovesNeitherMedianNorSpread) {
  EXPECT_DOUBLE_EQ(median({12, 10, 900, 11, 13}), 12);
  EXPECT_DOUBLE_EQ(interquartile_range({12, 10, 900, 11, 13}), 2);
  EXPECT_DOUBLE_EQ(median({4, 1}), 2.5);
  EXPECT_DOUBLE_EQ(interquartile_range({7}), 0);
}

TEST(Statistics, SamplingStopsWhenSteadyOrSpent) {
  EXPECT_FALSE(enough_samples({}, 0));
  EXPECT_FALSE(enough_samples({10, 10}, 1000));
  EXPECT_TRUE(enough_samples({10, 10.05, 10.02}, 1));
  EXPECT_FALSE(enough_samples({10, 12, 11}, 1));
  EXPECT_TRUE(enough_samples({10, 12, 11}, 50));
  EXPECT_TRUE(enough_samples({1, 2, 3, 4, 5, 6, 7, 8, 9}, 1));
}

TEST(Rotation, FillsL2ThreeTimesWithinItsBounds) {
  EXPECT_EQ(rotation_sets(pointwise(1), kL2, kFree), 256);
  EXPECT_EQ(rotation_sets(pointwise(64), kL2, kFree), 10);  // 16 MiB a set
  EXPECT_EQ(rotation_sets(pointwise(1024), kL2, kFree), 4);
  EXPECT_EQ(rotation_sets(pointwise(1024), kL2, i64{600} << 20), 1);
  EXPECT_EQ(rotation_sets(pointwise(16384), kL2, kFree), 1);
}

TEST(Tally, DecodesHalves) {
  EXPECT_EQ(half_to_double(0x3C00), 1);
  EXPECT_EQ(half_to_double(0xC100), -2.5);
  EXPECT_EQ(half_to_double(0x0001), std::ldexp(1, -24));
  EXPECT_TRUE(std::isinf(half_to_double(0x7C00)));
  EXPECT_TRUE(std::isnan(half_to_double(0xFFFF)));
}

TEST(Tally, NamesTheFirstAndLastWrongOutput) {
  const std::uint64_t first = std::uint64_t{(33 * 64) + 5} << 16;
  const std::uint64_t last = std::uint64_t{(2 * 1024 * 64) - 1} << 16;
  const Tally tally{9, 1, ~(first | 0x3C00), ~(first | 0x4000), last | 0xFFFF, last | 0xC100};
  EXPECT_EQ(describe_wrong_outputs(tally, pointwise(2), "on random data"),
            "wrong values on random data: 9 of 131072, of which 1 NaN or unwritten; first (n,y,x,f) (0,1,1,5) got 1, "
            "wanted 2; last (1,31,31,63) got nan, wanted -2.5");
}

TEST(CheckKernels, CompileForOldAndNewGpus) {
  const Problem odd{.epilogue = {false, Activation::none}, .channels = 6, .filters = 18, .groups = 6};
  EXPECT_THAT(compile_check_kernels(odd, target_device("t4")), StartsWith("\177ELF"));
  EXPECT_THAT(compile_check_kernels(pointwise(70000), target_device("h100")), StartsWith("\177ELF"));
}

TEST(Devices, AKnownCardTakesItsTargetsRatesAndAnotherIsEstimatedNearThem) {
  const Device h100 = target_device("h100");
  Device card = h100;
  card.tensor_tflops = card.dram_gbps = 0;
  estimate_rates(card, 3350);
  EXPECT_EQ(card, h100);
  card.name = "A card without a file";
  estimate_rates(card, 3350);
  EXPECT_NE(card.tensor_tflops, h100.tensor_tflops);
  EXPECT_NEAR(card.tensor_tflops / h100.tensor_tflops, 1, 0.15);
  EXPECT_NEAR(card.dram_gbps / h100.dram_gbps, 1, 0.15);
}

TEST(Devices, ChoosingExplainsEveryRefusal) {
  Gpus gpus{.devices = {}, .absence = "no NVIDIA driver is installed", .driver_version = ""};
  const auto refusal = [&](int index) { return error_of<GpuUnusable>([&] { choose_gpu(gpus, index); }); };
  EXPECT_THAT(refusal(0), HasSubstr("--device 0: no NVIDIA driver"));
  gpus.devices = {target_device("a100"), target_device("t4")};
  gpus.devices[1].arch = 70;
  EXPECT_EQ(choose_gpu(gpus, std::nullopt).arch, 80);
  EXPECT_THAT(refusal(1), HasSubstr("sm_70"));
  EXPECT_THAT(refusal(2), HasSubstr("no such GPU"));
  EXPECT_THAT(refusal(-1), HasSubstr("no such GPU"));
}

}  // namespace
}  // namespace convtune
