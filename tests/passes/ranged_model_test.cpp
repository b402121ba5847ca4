#include "passes/ranged_model.hpp"

#include <gtest/gtest.h>

#include "passes/agreement.hpp"
#include "passes/host_engine.hpp"
#include "reference/interpreter.hpp"

namespace convtune {
namespace {

TEST(RandomRangedModels, OneLoweringIsRightAtEverySize) {
  for (const std::uint64_t seed : model_seeds(60)) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    try {
      RandomRangedModel model(seed);
      const FusionPolicy fusing{.can_run = [](const ChainProblem& /*chain*/) { return true; }, .side_by_side = true};
      const LoweredModel lowered = lower_model(model.graph, {}, seed % 4 == 0 ? FusionPolicy() : fusing);
      for (const int attempt : {0, 2, seed % 8 == 0 ? 1 : 2}) {
        const SizeValues sizes = model.sizes_to_try(attempt);
        const std::vector<HostTensor> inputs = model.inputs_at(sizes);
        EXPECT_EQ(disagreement(run_on_host(at_sizes(lowered, sizes), inputs),
                               interpret(with_sizes(model.graph, sizes), inputs), model.dtype),
                  "")
            << to_string(inputs[0].type());
      }
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }
}

}  // namespace
}  // namespace convtune
