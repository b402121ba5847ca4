// The fusions across layers, with the kernels that GPUs really have.
#include <gmock/gmock.h>

#include "passes/agreement.hpp"
#include "passes/host_engine.hpp"
#include "passes/model_builder.hpp"
#include "reference/interpreter.hpp"
#include "space/space.hpp"

namespace convtune {
namespace {

using testing::ElementsAre;

class ChainTest : public testing::Test, protected ModelBuilder {
 protected:
  ChainTest() : ModelBuilder(1, DataType::f16) {}

  // These lie with their channels last, so that no kernel is needed just to change the layout.
  ValueId image(i64 channels, i64 side = 8) { return transposed(input({2, side, side, channels}), {0, 3, 1, 2}); }
  void output_image(ValueId y) { output(transposed(y, {0, 2, 3, 1})); }

  // For each kernel, the roles of a chain's tensors that say most about it, or the kind of any other problem. The
  // kernels must also be right.
  std::vector<std::string> kernels_on(const std::string& gpu, const std::set<FusionSite>& declined = {}) {
    const auto can_run = [device = target_device(gpu)](const ChainProblem& chain) {
      return has_configuration(chain, device);
    };
    lowered_ = lower_model(graph, {}, {can_run, declined});
    EXPECT_EQ(disagreement(run_on_host(lowered_, inputs), interpret(graph, inputs), dtype), "");
    std::vector<std::string> kinds;
    for (const LoweredModel::Step& step : lowered_.steps) {
      const auto* chain = step.problem.as<ChainProblem>();
      kinds.push_back(chain != nullptr                            ? outline_of(*chain)
                      : step.problem.as<LoopProblem>() != nullptr ? "loops"
                                                                  : "product");
    }
    return kinds;
  }

  const LoweredModel& lowered() const { return lowered_; }

 private:
  static std::string outline_of(const ChainProblem& chain) {
    using enum ChainTensor::Role;
    std::string text = chain.planar_input ? "planar " : "";
    for (const ChainTensor& tensor : chain.tensors()) {
      if (tensor.role == scale || tensor.role == shortcut_input || tensor.role == weights || tensor.is_output())
        text.append(to_string(tensor.role)).append(" ");
    }
    return chain.planar_output ? text + "planar" : text.substr(0, text.size() - 1);
  }

  LoweredModel lowered_;
};

TEST_F(ChainTest, TheFirstKernelTakesTheLayoutAndThePoolAndTheLastTheLayout) {
  output(conv(pool(Op::maximum, relu(conv(input({1, 3, 16, 16}), 16, 7, 2)), 3, 2, 1), 3));
  EXPECT_THAT(kernels_on("h100"), ElementsAre("planar weights pooled", "weights output planar"));
  EXPECT_THAT(kernels_on("a100"), ElementsAre("planar weights output", "loops", "weights output planar"));
}

TEST_F(ChainTest, AnExpansionTakesItsShortcutAndTheNextReduction) {
  const ValueId x = image(16);
  const ValueId sum = relu(add(affine(conv(image(8), 64, 1), 1), affine(conv(x, 64, 1), 1)));
  output_image(relu(conv(sum, 16, 1)));
  output_image(sum);
  EXPECT_THAT(kernels_on("h100"), ElementsAre("shortcut_input weights weights output output"));
  EXPECT_THAT(kernels_on("a100"), ElementsAre("product", "product", "product"));
}

TEST_F(ChainTest, AnInvertedResidualIsOneKernelUnlessThatIsDeclined) {
  const ValueId x = image(16);
  output_image(add(x, conv(relu(depthwise(relu(conv(x, 48, 1)))), 16, 1)));
  EXPECT_THAT(kernels_on("t4"), ElementsAre("weights weights weights output"));
  EXPECT_THAT(kernels_on("h100"), ElementsAre("weights weights weights output"));
  ASSERT_EQ(lowered().fusions.size(), 1);
  EXPECT_THAT(kernels_on("h100", {lowered().fusions[0].site}), ElementsAre("product", "product", "product"));
}

TEST_F(ChainTest, AGatesMeanComesFromItsProducerAndItsProductGoesToItsConsumer) {
  output_image(conv(gated(silu(depthwise(silu(conv(image(16), 48, 1))))), 16, 1));
  EXPECT_THAT(kernels_on("h100"),
              ElementsAre("weights weights output mean", "weights weights output", "scale weights output"));
}

TEST_F(ChainTest, OddWidthsArePaddedBetweenLayersAndSoFuse) {
  const ValueId x = conv(image(16), 27, 3);
  output_image(conv(add(x, conv(gated(silu(depthwise(silu(conv(x, 58, 1))))), 27, 1)), 16, 3));
  EXPECT_THAT(kernels_on("h100"), ElementsAre("product", "weights weights output mean", "weights weights output",
                                              "scale weights output", "product"));
  EXPECT_EQ(lowered().steps.front().problem.product().filters, 32);
  EXPECT_EQ(lowered().steps.back().problem.product().channels, 32);
}

TEST_F(ChainTest, OneMapGathersPiecesThatLayersCannotWriteInPlace) {
  const ValueId x = relu(conv(image(16), 12, 3));
  const ValueId shuffled = pick(concat({x, conv(x, 12, 3)}), 1, 24,
                                [](const Expr& channel) { return modulo(channel, 2) * 12 + floor_div(channel, 2); });
  const ValueId y = conv(shuffled, 10, 3);
  output_image(conv(concat({y, depthwise(y)}), 16, 3));
  EXPECT_THAT(kernels_on("a100"), ElementsAre("product", "product", "loops", "product", "product", "loops", "product"));
}

TEST_F(ChainTest, AGroupNormLeavesOnlyWorkOnItsStatistics) {
  output_image(conv(silu(group_norm(conv(image(16), 32), 4)), 16));
  const std::vector<std::string> kinds = kernels_on("h100");
  EXPECT_EQ(kinds.front(), "weights output mean variance");
  EXPECT_EQ(kinds.back(), "scale weights output");
  for (size_t i = 1; i + 1 < kinds.size(); ++i) EXPECT_LT(lowered().steps[i].problem.tensor_bytes(), 2000);
}

TEST_F(ChainTest, AnUpsamplingBecomesATransposedConvolution) {
  output_image(conv(upsampled(image(16, 5)), 8));
  ASSERT_THAT(kernels_on("a100"), ElementsAre("product"));
  EXPECT_EQ(lowered().steps[0].problem.product().operation, Operation::transposed);
}

TEST_F(ChainTest, QueriesKeysAndValuesAreOneProduct) {
  const ValueId x = input({1, 12, 16});
  const ValueId queries = linear(x, 32), keys = linear(x, 32), values = linear(x, 32);
  output(attention(queries, keys, values, 1));
  ASSERT_EQ(kernels_on("a100").size(), 2);
  EXPECT_EQ(lowered().steps[0].problem.product().filters, 96);
}

}  // namespace
}  // namespace convtune
