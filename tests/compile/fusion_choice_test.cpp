#include <gmock/gmock.h>

#include "compile/regions.hpp"
#include "compile/untuned.hpp"
#include "gpu_test.hpp"
#include "store/database.hpp"

namespace convtune {
namespace {

// Inverted residuals of these widths, and a plain layer at each end.
ModelBuilder blocks_of(const std::vector<i64>& widths) {
  ModelBuilder net(1, DataType::f16);
  ValueId x = net.conv(net.transposed(net.input({8, 28, 28, 16}), {0, 3, 1, 2}), 16, 2);
  for (const i64 width : widths)
    x = net.conv(net.add(x, net.conv(net.relu(net.depthwise(net.relu(net.conv(x, width, 1)))), 16, 1)), 16);
  net.output(net.transposed(x, {0, 2, 3, 1}));
  return net;
}

TEST(Regions, GatherThePlacesWithEqualProblems) {
  const ModelBuilder net = blocks_of({32, 48, 32});
  const LoweredModel fused = lower_model(net.graph, {}, {[](const ChainProblem& chain) {
                                           return chain.layers.size() == 3 && is_depthwise(chain.layers[1]);
                                         }});
  const std::vector<FusedRegion> regions = differing_regions(fused, lower_model(net.graph, {}));
  ASSERT_EQ(regions.size(), 2);
  EXPECT_EQ(regions[0].sites.size(), 2);
  EXPECT_THAT(regions[0].fused_steps, testing::ElementsAre(1, 5));
  EXPECT_THAT(regions[0].unfused_steps, testing::ElementsAre(1, 2, 3, 9, 10, 11));
  EXPECT_THAT(regions[1].fused_steps, testing::ElementsAre(3));
  EXPECT_THAT(regions[1].unfused_steps, testing::ElementsAre(5, 6, 7));
  EXPECT_THAT(differing_regions(fused, fused), testing::IsEmpty());
}

size_t inverted_residuals_in(const ModelPlan& plan) {
  return std::ranges::count(plan.kernels, "inverted_residual", &ModelPlan::Kernel::family);
}

TEST(FusionChoice, GoesByPredictionsWithoutAGpu) {
  EXPECT_EQ(inverted_residuals_in(compile_untuned(blocks_of({96}), DataType::f16, true)), 1);
}

class FusionChoiceOnTheGpu : public GpuTest {};

TEST_F(FusionChoiceOnTheGpu, StoresBothTimesAndThenGoesByThem) {
  const ModelBuilder net = blocks_of({96});
  const ScratchFolder folder;
  CompileOptions options{.database = folder / "trials.db"};
  options.search.executable = CONVTUNE_PROGRAM;
  options.search.topk = 2;
  SilentObserver observer;
  const size_t chosen = inverted_residuals_in(compile_model(net.graph, options, observer).plan);
  for (const bool fused_wins : {false, true}) {
    int comparisons = 0;
    {
      Database database(options.database, Database::Access::update);
      for (i64 trial = 1; trial < 200; ++trial) {
        const std::vector<Benchmark> stored = database.benchmarks(trial);
        if (stored.empty() || !stored[0].peer.starts_with(kUnfusedPeer)) continue;
        if (stored.size() == 1) {
          EXPECT_EQ(chosen, stored[0].latency_ms <= stored[0].peer_latency_ms ? 1 : 0);
        }
        database.record_benchmark(trial, {fused_wins ? 1.0 : 3.0, stored[0].peer, 2.0});
        ++comparisons;
      }
    }
    ASSERT_EQ(comparisons, 1);
    EXPECT_EQ(inverted_residuals_in(compile_model(net.graph, options, observer).plan), fused_wins ? 1 : 0);
  }
}

TEST_F(FusionChoiceOnTheGpu, RunnersUpAreTimedInTheModelAndThenTakenByThoseTimes) {
  ModelBuilder net(1, DataType::f16);
  const ValueId x = net.transposed(net.input({1, 14, 14, 64}), {0, 3, 1, 2});
  net.output(net.transposed(net.conv(net.relu(net.conv(x, 128)), 64), {0, 2, 3, 1}));
  const ScratchFolder folder;
  CompileOptions options{.database = folder / "trials.db"};
  options.search.executable = CONVTUNE_PROGRAM;
  options.search.topk = 8;
  SilentObserver observer;
  compile_model(net.graph, options, observer);
  std::optional<Trial> favoured;
  {
    Database database(options.database, Database::Access::update);
    for (i64 trial = 1; trial < 200; ++trial) {
      for (const Benchmark& stored : database.benchmarks(trial)) {
        if (!stored.peer.starts_with(kInModelPeer)) continue;
        EXPECT_NEAR(stored.latency_ms, stored.peer_latency_ms.value(), stored.latency_ms / 2);
        database.record_benchmark(trial, {favoured ? 3.0 : 1.0, stored.peer, 2.0});
        if (!favoured) favoured = database.trial(trial);
      }
    }
  }
  ASSERT_TRUE(favoured);
  EXPECT_THAT(compile_model(net.graph, options, observer).plan.kernels,
              testing::Contains(testing::Field(&ModelPlan::Kernel::params, to_string(favoured.value().config))));
}

}  // namespace
}  // namespace convtune
