// What the launch plans of dynamic kernels promise at every batch.
#include <gtest/gtest.h>

#include <algorithm>

#include "families/specimen.hpp"
#include "space/samples.hpp"

namespace convtune {
namespace {

// A map's extent ends where the batch does, in the caller's `a` and `out`.
void expect_maps_within(const Launch& launch, ProductProblem problem, i64 batch) {
  problem.batch = batch;
  for (const Argument& argument : launch.arguments) {
    const auto* map = std::get_if<TensorMap>(&argument.value);
    if (map == nullptr || (map->base.buffer != Buffer::a && map->base.buffer != Buffer::out)) continue;
    i64 end = map->dims.front().at(batch) * map->element_bytes;
    for (std::size_t i = 1; i < map->dims.size(); ++i)
      end += (map->dims[i].at(batch) - 1) * map->byte_strides[i - 1].at(batch);
    const i64 elements = map->base.buffer == Buffer::a ? problem.a_span() : problem.out_span();
    EXPECT_EQ(end, elements * map->element_bytes) << argument.name << " at a batch of " << batch;
  }
}

TEST(DynamicPlans, FollowEveryBatch) {
  for (const Specimen& specimen : dynamic_configurations(target_device("h100"))) {
    SCOPED_TRACE(specimen.label());
    const Recipe recipe = lower(specimen.problem, specimen.device, specimen.candidate);
    for (const Kernel& kernel : recipe.kernels) {
      const Launch& launch = kernel.launch;
      ASSERT_EQ(launch.arguments.back().name, kBatchArgument);
      for (i64 batch = 1; batch <= std::min<i64>(recipe.batch, 64); ++batch) {
        const i64 blocks = launch.grid[0].at(batch);
        EXPECT_TRUE(blocks >= 1 && blocks <= launch.grid[0].at(recipe.batch) && blocks % launch.cluster == 0) << batch;
        expect_maps_within(launch, specimen.problem.product(), batch);
      }
    }
  }
}

// Five tiles make two blocks of up to three, and the ring holds just those. Four must not then go to one block.
TEST(DynamicPlans, GiveNoBlockMoreTilesThanItsRingsWerePlannedFor) {
  const ProductProblem problem = layer("5,64,8,8,64,1,1,0");
  const Device device = with_multiprocessors(target_device("h100"), 2);
  const Candidate candidate = best_with(problem, device, "wgmma",
                                        "dynamic_batch=1,feed=tma,m_side=filters,schedule=single,m_tiles=1,n=64,"
                                        "split_k=1,multicast=none,resident_blocks=1,block_tiles=4");
  const Dim grid = render_program(problem, device, candidate).plan.launches.at(0).grid[0];
  EXPECT_EQ(std::vector({grid.at(3), grid.at(4), grid.at(5)}), (std::vector<i64>{1, 2, 2}));
}

}  // namespace
}  // namespace convtune
