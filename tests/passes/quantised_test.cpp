#include <gmock/gmock.h>

#include <exception>

#include "passes/agreement.hpp"
#include "passes/host_engine.hpp"
#include "passes/quantised_model.hpp"
#include "reference/interpreter.hpp"

namespace convtune {
namespace {

FusionPolicy every_fusion() {
  return {.can_run = [](const ChainProblem& /*chain*/) { return true; }, .side_by_side = true};
}

// Outputs that are levels apart differ by far more than an f32 model's may.
std::string level_faults(const ModelBuilder& model, const LoweredModel& lowered) {
  return disagreement(run_on_host(lowered, model.inputs), interpret(model.graph, model.inputs), DataType::f32);
}

class QuantisedTest : public testing::Test, protected QuantisedBuilder {
 protected:
  // Levels with their channels last, so that no kernel is needed just to quantise them or to change the layout.
  ValueId image(i64 channels, i64 zero_point = 0) {
    const ValueId given = integer_input({2, 6, 6, channels}, DataType::s8, -128, 127);
    return dequantised(transposed(given, {0, 3, 1, 2}), 0x1p-6, zero_point);
  }

  // Each kernel as its kind and the type that it writes. They must also be right.
  std::vector<std::string> kernels_for(ValueId y, i64 zero_point = 0, const FusionPolicy& policy = {}) {
    const ValueId result = quantised(y, 0x1p-5, zero_point);
    output(rank(y) == 4 ? transposed(result, {0, 2, 3, 1}) : result);
    lowered_ = lower_model(graph, {.inner = inner}, policy);
    EXPECT_EQ(level_faults(*this, lowered_), "");
    std::vector<std::string> kinds;
    for (const LoweredModel::Step& step : lowered_.steps) {
      if (step.problem.as<ChainProblem>() != nullptr) {
        kinds.push_back(to_flags(step.problem));
        continue;
      }
      const auto* loops = step.problem.as<LoopProblem>();
      kinds.push_back(loops != nullptr ? fmt::format("{} to {}", loops->reduces() ? "reduce" : "map",
                                                     to_string(loops->nest.outputs[0].dtype))
                                       : fmt::format("{} to {}", to_string(step.problem.product().dtype),
                                                     to_string(step.problem.product().out_dtype)));
    }
    return kinds;
  }

  const ProductProblem& step(size_t index) const { return lowered_.steps.at(index).problem.product(); }

  DataType inner = DataType::f16;

 private:
  LoweredModel lowered_;
};

using Kinds = std::vector<std::string>;

TEST_F(QuantisedTest, LayersWithOtherScalesShareAKernel) {
  const ValueId first = pair(relu(layer(image(16), 16)), 0x1p-4);
  ASSERT_EQ(kernels_for(relu(layer(first, 16))), Kinds(2, "s8 to s8"));
  EXPECT_EQ(step(0), step(1));
  EXPECT_EQ(step(0).epilogue.activation, Activation::relu);
}

TEST_F(QuantisedTest, APairBeforeAReluOfTheSameScaleCostsNothing) {
  ASSERT_EQ(kernels_for(relu(pair(layer(image(16), 16)))), Kinds{"s8 to s8"});
  EXPECT_EQ(step(0).epilogue.activation, Activation::relu);
}

TEST_F(QuantisedTest, SaturationStandsInForTheReluAtTheLowestZeroPoint) {
  ASSERT_EQ(kernels_for(relu(layer(image(16, -128), 16, 1)), -128), Kinds{"s8 to s8"});
  EXPECT_EQ(step(0).epilogue.output(), variable(0));
}

TEST_F(QuantisedTest, AResidualJoinsTheLayerWhetherOrNotItsSumIsQuantisedFirst) {
  const ValueId x = image(16, 3);
  const ValueId first = pair(relu(add(layer(x, 16, 1), x)), 0x1p-4, -7);
  ASSERT_EQ(kernels_for(relu(add(pair(layer(first, 16, 1), 0x1p-6, 5), first))), Kinds(2, "s8 to s8"));
  EXPECT_TRUE(step(0).epilogue.residual && step(1).epilogue.residual);
}

TEST_F(QuantisedTest, TheFirstLayerQuantisesTheImageAndPoolsItsLevels) {
  const ValueId first = layer(pair(input({2, 3, 12, 12}), 0x1p-5, -20), 16, 5);
  EXPECT_THAT(
      kernels_for(pool(Op::maximum, relu(first), 3, 2, 1), 0, every_fusion()),
      testing::ElementsAre(testing::ContainsRegex("planar f32 > quantise to s8 > .*--out-dtype s8.* > max pool")));
}

TEST_F(QuantisedTest, TheLayerWithoutAStrideTakesTheResidualAndStartsAChain) {
  const ValueId x = image(16), shortcut = pair(layer(x, 16, 1, 2));
  const ValueId sum = pair(relu(add(shortcut, pair(layer(slice(slice(x, 2, 0, 3), 3, 0, 3), 16, 1)))));
  EXPECT_THAT(kernels_for(layer(sum, 16, 1), 0, every_fusion()),
              testing::Contains(testing::ContainsRegex("chain .--shape 2,16,3,3,16,1,1,0 .*residual.* > ")));
}

TEST_F(QuantisedTest, PaddingIsTheZeroPoint) {
  EXPECT_EQ(kernels_for(layer(image(16, -100), 16)), (Kinds{"map to s8", "s8 to s8"}));
}

TEST_F(QuantisedTest, APoolBeforeTheQuantisationRunsOnLevels) {
  EXPECT_EQ(kernels_for(pool(Op::maximum, relu(layer(image(16), 16)), 3, 2, 1)), (Kinds{"s8 to s8", "reduce to s8"}));
}

TEST_F(QuantisedTest, LayersWriteIntoAConcatenationOfAnotherScale) {
  const ValueId x = image(16);
  const ValueId joined = pair(concat({pair(layer(x, 16), 0x1p-6), relu(layer(x, 32, 1))}), 0x1p-4);
  ASSERT_EQ(kernels_for(layer(joined, 16)), Kinds(3, "s8 to s8"));
  EXPECT_EQ(step(0).pitch.out, 48);
}

TEST_F(QuantisedTest, OneKernelMakesAllTheLevelsOfALayerThatIsNotSplit) {
  inner = DataType::f32;  // f16 would round the tensor that is split
  const ValueId both = relu(layer(image(16), 32, 1));
  const ValueId second = pair(slice(both, 1, 16, 16), 0x1p-6);
  const ValueId joined = pair(concat({slice(both, 1, 0, 16), second, relu(layer(second, 16))}), 0x1p-4);
  EXPECT_EQ(kernels_for(layer(joined, 16)), (Kinds{"s8 to f32", "map to s8", "s8 to s8", "s8 to s8"}));
}

TEST_F(QuantisedTest, AChainOfPoolsThatAreAllConcatenatedRunsOnLevels) {
  std::vector<ValueId> pools = {relu(layer(image(16), 16, 1))};
  for (int i = 0; i < 3; ++i) pools.push_back(pool(Op::maximum, pools.back(), 3, 1, 1));
  EXPECT_EQ(kernels_for(layer(pair(concat(pools)), 16, 1)),
            (Kinds{"s8 to s8", "reduce to s8", "reduce to s8", "reduce to s8", "s8 to s8"}));
}

TEST_F(QuantisedTest, ALayerWritesLevelsThatAreUpsampledOrSplitWithOneScale) {
  const ValueId both = relu(layer(pair(upsampled(relu(layer(image(16), 16)))), 32, 1));
  const ValueId sum = add(layer(pair(slice(both, 1, 0, 16)), 16), pair(slice(both, 1, 16, 16)));
  EXPECT_EQ(kernels_for(sum), (Kinds{"s8 to s8", "map to s8", "s8 to s8", "s8 to s8"}));
}

TEST_F(QuantisedTest, ALayerIsSplitWhereItsPartsHaveScalesOfTheirOwn) {
  const ValueId both = map({layer(image(16), 48, 1)}, [](const Exprs& v) { return clamp(v[0], 0, 1.5); });
  const ValueId branch = relu(layer(pair(slice(both, 1, 16, 32), 0x1p-6, 5), 16, 1));
  const ValueId joined = pair(concat({slice(both, 1, 0, 16), branch}), 0x1p-4);
  ASSERT_EQ(kernels_for(layer(joined, 16), 0, {.can_run = [](const ChainProblem& /*chain*/) { return false; }}),
            Kinds(4, "s8 to s8"));
  EXPECT_EQ(step(0).filters + step(2).filters, 48);
}

TEST_F(QuantisedTest, LinearPartsWithScalesOfTheirOwnShareAKernel) {
  const ValueId both = dense(image(16), 64);
  const ValueId first = dense(pair(slice(both, 2, 0, 32), 0x1p-6), 16);
  const ValueId sum = add(pair(first), dense(pair(slice(both, 2, 32, 32), 0x1p-4), 16));
  ASSERT_THAT(kernels_for(sum, 0, every_fusion()), testing::Each(testing::EndsWith("to s8")));
  EXPECT_EQ(step(1).filters, 64);
}

TEST_F(QuantisedTest, AnActivationBetweenPairsStaysInTheEpilogue) {
  const ValueId y = pair(layer(image(16), 16, 3, 1, 16));
  EXPECT_EQ(kernels_for(mul(y, pair(unary(Op::sigmoid, y), 0x1p-8, -128))), Kinds{"s8 to s8"});
}

TEST_F(QuantisedTest, AClassifierStaysIn8Bits) {
  const ValueId means = pair(reduce(Op::sum, pair(layer(image(16), 32, 3, 3)), {2, 3}), 0x1p-6, 9);
  EXPECT_EQ(kernels_for(dense(means, 10)), (Kinds{"s8 to s8", "reduce to s8", "s8 to s8"}));
}

TEST_F(QuantisedTest, Float8LayersReadAndWriteFloat8) {
  levels = DataType::e4m3;
  const ValueId x = pair(input({2, 16, 6, 6}));
  EXPECT_EQ(kernels_for(relu(add(layer(pair(relu(layer(x, 16))), 16), x))),
            (Kinds{"map to e4m3", "e4m3 to e4m3", "e4m3 to e4m3"}));
}

TEST_F(QuantisedTest, AScaleForEachInputChannelKeepsTheProductInFloatingPoint) {
  const ValueId w = level_weights({16, 16, 1, 1}, 16, 1);
  const ValueId y = graph.add_convolution(image(16), w, {std::vector<Axis>(2)});
  // The odd zero point must not tip the ties among its sums.
  EXPECT_EQ(kernels_for(y, 7), (Kinds{"map to f16", "f16 to s8"}));
}

TEST(RandomQuantisedModels, GiveTheInterpretersLevelsWhenLowered) {
  constexpr i64 kUsualCount = 200;
  const std::vector<std::uint64_t> seeds = model_seeds(kUsualCount);
  std::map<std::string, int> counts;
  for (const std::uint64_t seed : seeds) {
    const RandomQuantisedModel model(seed);
    std::string fault;
    try {
      const LoweredModel lowered = lower_model(model.graph, {}, seed % 3 == 0 ? FusionPolicy() : every_fusion());
      fault = level_faults(model, lowered);
      for (const LoweredModel::Step& step : lowered.steps) {
        const auto* product = step.problem.as<ProductProblem>();
        if (product == nullptr || !holds_levels(product->dtype)) continue;
        const Expr formula = product->epilogue.output();
        ++counts[fmt::format("{} to {}", to_string(product->dtype), to_string(product->out_dtype))];
        counts["rounding"] += without_rounding(formula) != formula ? 1 : 0;
        counts["residual"] += product->epilogue.residual && holds_levels(product->out_dtype) ? 1 : 0;
        counts["pitch"] += product->pitch != Pitches{} ? 1 : 0;
        counts["transposed"] += product->operation == Operation::transposed ? 1 : 0;
      }
    } catch (const std::exception& error) {
      fault = error.what();
    }
    EXPECT_EQ(fault, "") << "seed " << seed << "\n" << (seeds.size() == 1 ? to_string(model.graph) : "");
  }
  if (std::ssize(seeds) < kUsualCount) return;
  EXPECT_EQ(counts.size(), 8);
  for (const auto& [feature, count] : counts) EXPECT_GE(count, 3) << "too few layers have: " << feature;
}

}  // namespace
}  // namespace convtune
