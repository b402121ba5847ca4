#include "compile/size_choices.hpp"

#include <gmock/gmock.h>

#include "codegen/program.hpp"
#include "compile/alternatives.hpp"
#include "compile/profile_sizes.hpp"
#include "passes/ranged_model.hpp"
#include "plan/model_shapes.hpp"
#include "space/recipe.hpp"

namespace convtune {
namespace {

Tiles tiles_of_grid(const Dim& blocks) {
  Launch core;
  core.grid[0] = blocks;
  return {{.launches = {core}}, target_device("h100")};
}

// From 100 to 400 rows.
std::vector<TimeAtSizes> times_by_rows(const std::function<double(i64)>& us) {
  std::vector<TimeAtSizes> times;
  for (i64 rows = 100; rows <= 400; rows += 20) times.push_back({{{"s0", rows}}, us(rows)});
  return times;
}

TEST(WaveTime, FindsTheStepsBetweenTheSamples) {
  const Dim rows = Dim::named("s0");
  for (const auto& [grid, wave] : {std::pair(min(rows, 150), 150), {rows, 132}, {rows, 264}}) {
    const auto us = [wave = wave](i64 count) { return 2 + 9 * real(ceil_div(count, wave)) + 0.004 * real(count); };
    const Dim fit = fit_wave_time(tiles_of_grid(grid), times_by_rows(us));
    for (const i64 count : {wave, wave + 1})
      EXPECT_NEAR(real(fit.at(RunSizes{{"s0", count}})) / 1e6, us(count), 0.1) << count << " of " << wave;
  }
}

TEST(WaveTime, DoesNotTakeAnUnseenWaveToBeFree) {
  const Dim fit = fit_wave_time(tiles_of_grid(min(Dim::named("s0"), 500)), times_by_rows([](i64) { return 10; }));
  EXPECT_GT(fit.at(RunSizes{{"s0", 501}}), 15'000'000);
}

TEST(SizeChoices, KeepOnlyKernelsThatClearlyWinSomewhere) {
  const auto timed = [](size_t kernel, i64 tile_rows, double wave_us) {
    return TimedKernel{kernel, tiles_of_grid(ceil_div(Dim::named("s0"), tile_rows)), times_by_rows([&](i64 rows) {
                         return wave_us * real(ceil_div(ceil_div(rows, tile_rows), 132));
                       })};
  };
  const std::vector<ModelPlan::Choice> choices = useful_choices({timed(5, 1, 10), timed(6, 1, 9.9), timed(7, 2, 15)});
  ASSERT_EQ(choices.size(), 2);
  EXPECT_EQ(cheapest_kernel(choices, {{"s0", 132}}), 5);
  EXPECT_EQ(cheapest_kernel(choices, {{"s0", 133}}), 7);
}

TEST(SizesServed, ReachHalfwayToTheNextProfiles) {
  ModelBuilder model;
  const Size batch = model.ranged(1, 16, 256);
  model.output(model.input({batch, model.ranged(32, 64, 128, 32)}));
  const Size work = model.graph[0].type.elements();
  const std::vector<ProfileSizes> profiles = {
      {{{"s0", 16}, {"s1", 64}}}, {{{"s0", 1}, {"s1", 32}}}, {{{"s0", 4}, {"s1", 64}}}, {{{"s0", 256}, {"s1", 64}}}};
  const std::vector<SizeValues> sizes = sizes_served(model.graph.ranges(), work, profiles, profiles[0].values, 15);
  EXPECT_EQ(sizes.at(0), profiles[0].values);
  std::set<i64> elements, widths;
  for (const SizeValues& values : sizes) {
    elements.insert(substitute(work, values));
    widths.insert(values.at("s1"));
  }
  EXPECT_THAT(*elements.begin(), testing::AllOf(testing::Ge(512), testing::Lt(700)));
  EXPECT_THAT(*elements.rbegin(), testing::AllOf(testing::Gt(3200), testing::Le(4096)));
  EXPECT_THAT(widths, testing::AllOf(testing::SizeIs(testing::Gt(1)), testing::IsSubsetOf({32, 64, 96, 128})));
}

TEST(SizesServed, NeedNotBeAsRoundAsTheRange) {
  ModelBuilder model;
  model.output(model.input({model.ranged(64, 64, 256)}));
  const std::vector<ProfileSizes> profiles = {{{{"s0", 64}}}, {{{"s0", 256}}}};
  EXPECT_EQ(sizes_served(model.graph.ranges(), model.graph[0].type.elements(), profiles, profiles[0].values, 15).size(),
            16);
}

TEST(Alternatives, IncludeOneThatSavesASecondWave) {
  const Device device = target_device("h100");
  ModelBuilder model;
  const Size rows = model.ranged(1, 132 * 64, 1 << 16);
  model.output(model.graph.add_matmul(model.input({1, rows, 2048}), model.input({1, 2048, 128})));
  const LoweredModel lowered = lower_model(model.graph, {.inner = DataType::f16});
  StepKernels kernels;
  for (const LoweredModel::Step& step : lowered.steps) {
    const Candidate own = varying_guesses(nullptr, step.problem, model.graph.ranges(), device).at(0).candidate;
    const Choice choice{.params = to_string(parameters_with_family(own.family, own.config)), .origin = ""};
    kernels.of_step.push_back(kernels.kernels.size());
    kernels.kernels.push_back(planned_kernel({choice, render_program(step.problem, device, own), {}}, step.problem,
                                             fixed_problem(step.problem, typical_sizes(model.graph)), device));
  }
  const SizeValues larger = {{"s0", 132 * 80}};
  const auto waves = [&](const LaunchPlan& plan) {
    const Tiles tiles(plan, device);
    return ceil_div(tiles.count.at(named_sizes(larger)), tiles.at_once);
  };
  const std::vector<Alternative> found =
      promising_alternatives(lowered, kernels, {typical_sizes(model.graph), larger}, nullptr, device);
  ASSERT_FALSE(found.empty());
  EXPECT_LT(waves(render_program(found[0].problem, device, found[0].candidate).plan),
            waves(kernels.kernels[found[0].rival].plan));
}

}  // namespace
}  // namespace convtune
