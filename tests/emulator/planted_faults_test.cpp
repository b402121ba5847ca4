#include <gmock/gmock.h>

#include <algorithm>

#include "emulator/cases.hpp"
#include "emulator/host_run.hpp"
#include "families/coverage.hpp"
#include "space/samples.hpp"
#include "support/text.hpp"

namespace convtune::emulator {
namespace {

// An edit of a rendered program that the emulator must notice.
struct Plant {
  std::string traits;  // of the first case that has them, joined by +
  std::string right, wrong;
  std::string symptom;
};

constexpr const char* kWrongOutputs = "wrong outputs";

void expect_caught(const std::vector<Plant>& plants) {
  const std::vector<Case> all = cases(target_device("h100"));
  for (const Plant& plant : plants) {
    SCOPED_TRACE(plant.right + " became " + plant.wrong);
    const auto victim =
        std::find_if(all.begin(), all.end(), [&](const Case& one) { return has_all(one.traits, plant.traits); });
    ASSERT_NE(victim, all.end()) << "no case has " << plant.traits;
    Case edited = *victim;
    edited.program.source = replace_all(victim->program.source, plant.right, plant.wrong);
    if (edited.program == victim->program) {
      ADD_FAILURE() << "the text to replace is gone from " << victim->label;
    } else {
      EXPECT_THAT(faults_on_the_host(edited), testing::HasSubstr(plant.symptom)) << victim->label;
    }
  }
}

TEST(PlantedFaults, AnIndexingErrorInEachFamilyIsCaught) {
  const std::vector<Plant> plants = {
      {"mma", "weights[n / 2][n % 2 * 2], weights[n / 2][n % 2 * 2 + 1]",
       "weights[n / 2][n % 2], weights[n / 2][n % 2 * 2 + 1]", kWrongOutputs},
      {"wgmma", "corner_, tap_cell(tap_place(slice.tap)));", "corner_, tap_cell(tap_place(slice.tap % 8)));",
       kWrongOutputs},
      {"halo", "* P::patch_width + AlongX::cell_of(", "* (P::patch_width - 1) + AlongX::cell_of(", kWrongOutputs},
      {"stem", "within(first + i, row_values())", "within(first + i, row_values() + 1)", kWrongOutputs},
      {"depthwise", "index % kTaps * kWeightPitch", "(index + 1) % kTaps * kWeightPitch", kWrongOutputs},
      {"depthwise_mma", "first = min(wanted, Q::across - Q::strip_length);", "first = 0;", kWrongOutputs},
      {"depthwise_wgrad", "if (tile < P::tiles)", "if (tile + 1 < P::tiles)", kWrongOutputs},
      {"grouped", "lane % 2 * 8 + lane % 4 / 2 * 4", "lane % 2 * 4 + lane % 4 / 2 * 8", kWrongOutputs},
      {"gemv", "depth < kDepth)", "depth <= kDepth)", "illegal access"}};
  expect_caught({{"packed_mma", "depth / P::group_size", "depth / (2 * P::group_size)", kWrongOutputs}});
  std::vector<std::string> families(plants.size());
  std::transform(plants.begin(), plants.end(), families.begin(), [](const Plant& plant) { return plant.traits; });
  EXPECT_THAT(families, testing::UnorderedElementsAreArray(product_family_names()));
  expect_caught(plants);
}

TEST(PlantedFaults, AnIndexingErrorInEachLoweringKernelIsCaught) {
  expect_caught(
      {{"mma+pad_channels", "kOffset + sum < kLimit", "kOffset + sum <= kLimit", "illegal access"},
       {"halo+copied output", "(round * P::threads + threadIdx.x) * Walk::vector",
        "(round * P::threads + threadIdx.x / 2) * Walk::vector", kWrongOutputs},
       {"gemv+shares", "share * P::outputs + first", "share * (P::outputs - P::vector) + first", kWrongOutputs}});
}

TEST(PlantedFaults, AnIgnoredPitchIsCaught) {
  const Device device = target_device("h100");
  const ProductProblem dense = gemm("3,16,32");
  const Program program = render_program(dense, device, best_with(dense, device, "gemv"));
  const auto faults_at = [&](const Pitches& pitch) {
    return faults_on_the_host({"", {}, device, program, fused(dense, pitch)});
  };
  EXPECT_THAT(faults_at({.out = 24}), testing::HasSubstr("a gap of the output"));
  EXPECT_THAT(faults_at({.a = 40}), testing::HasSubstr("nan, not"));
}

// None of these need change an output on a GPU.
TEST(PlantedFaults, StrayAccessesAreCaught) {
  expect_caught(
      {{"mma", "further < P::group_filters", "further <= P::group_filters", "illegal access"},
       {"grouped", "min(first + lane % 16, kTilePixels - 1)", "first + lane % 16", "outside shared memory"},
       {"grouped", "lane % 4 / 2 * 4), values", "lane % 4 / 2 * 3), values", "misaligned address"},
       {"mma+dynamic_batch", "if (position >= count) return -1;", "if (position >= P::pixels) return -1;",
        "illegal access"},
       {"mma+dependent_launch", " : wait_for_previous_kernel();", " : void();", "before the wait for the previous"}});
}

// Without its guard against them, each of these kernels is right on numbers.
TEST(PlantedFaults, LeaksOfNanAndInfinityAreCaught) {
  const std::string leak = "on non-finite data";
  expect_caught({{"grouped+residual", "leaked |= may_have_leaked(sums);", "{}", leak},
                 {"depthwise_mma+residual", "return !__any_sync(~0u, zero_if_finite != 0);", "return true;", leak},
                 {"depthwise_wgrad+f32", "return size % kCount == 0 ||", "return true ||", leak},
                 {"mma+merge_phases+scale", "if (flags != 0) replace_nans(offset, values);", "", leak}});
}

TEST(PlantedFaults, MissingWaitsAreCaught) {
  expect_caught({{"mma+use_async=1", "wait_for_copies<kAhead - 1>()", "wait_for_copies<kAhead>()", kWrongOutputs},
                 {"gemv", "shared);\n  __syncthreads();", "shared);", kWrongOutputs},
                 {"wgmma", "if (tap == 0) pixels_.wait_until_full();", "", "more arrivals than it expects"},
                 {"wgmma", "wait_for_products<1>();", "wait_for_products<2>();", kWrongOutputs},
                 {"wgmma+feed=copy", "if constexpr (P::copied) fence_async_proxy();", "", kWrongOutputs},
                 {"stem+tma_store", "    finish();\n    __syncthreads();", "    __syncthreads();", kWrongOutputs},
                 {"wgmma+split_k", "    wait_for_delivery(barrier());", "", "in flight"},
                 {"wgmma", "if (lane == 0) arrive(empty_barrier(stage));", "", "deadlock"}});
}

}  // namespace
}  // namespace convtune::emulator
