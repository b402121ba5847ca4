#include "passes/random_model.hpp"

#include <gmock/gmock.h>

#include <exception>

#include "passes/agreement.hpp"
#include "passes/host_engine.hpp"
#include "reference/interpreter.hpp"

namespace convtune {
namespace {

using Features = std::map<std::string, int>;

void count_features(const LoweredModel& model, Features& counts) {
  const auto count = [&](const char* feature, bool present) { counts[feature] += present ? 1 : 0; };
  count("free copy", !model.placement.free_copies.empty());
  for (const MadeFusion& fusion : model.fusions) ++counts[fmt::format("rule {}", static_cast<int>(fusion.site.first))];
  for (const LoweredModel::Step& step : model.steps) {
    count("side by side", step.beside_previous);
    if (const auto* chain = step.problem.as<ChainProblem>()) {
      count("chain of three", chain->layers.size() == 3);
      count("chain that keeps its first output", chain->keeps_first);
      count("chain with a pitch", chain->layers[0].pitch.a + chain->layers.back().pitch.out != 0);
    } else if (const auto* product = step.problem.as<ProductProblem>()) {
      count("transposed convolution", product->operation == Operation::transposed);
      count("transposed A", product->trans_a);
      count("stack of GEMMs", product->gemm_batch > 1);
      count("input pitch", product->pitch.a != 0);
      count("output pitch", product->pitch.out != 0);
      count("residual pitch", product->pitch.residual != 0);
      count("formula", product->epilogue.formula.has_value());
      count("scale", product->epilogue.scale);
    } else if (const auto* attention = step.problem.as<AttentionProblem>()) {
      count("masked attention", attention->mask != AttentionMask::none);
      count("unmasked attention", attention->mask == AttentionMask::none);
    } else {
      const LoopProblem& loops = *step.problem.as<LoopProblem>();
      count("reduction", loops.reduces());
      count("several outputs", loops.nest.outputs.size() > 1);
      count("integer output", !is_real(loops.nest.outputs[0].dtype));
    }
  }
}

// Every fourth model keeps a random third of its nodes in f32, as one does whose values are too large for f16.
Precision narrow_precision(const Graph& graph, std::uint64_t seed) {
  Precision precision{.inner = DataType::f16};
  Dice dice(seed);
  for (ValueId id = 0; id < graph.size() && seed % 4 == 0; ++id) {
    if (dice.one_in(3) && is_real(graph.dtype(id))) precision.wide.insert(id);
  }
  return precision;
}

// Most models get every fusion, as if there were a kernel for any chain. Some then get only half of those.
FusionPolicy random_policy(const Graph& graph, const Precision& precision, std::uint64_t seed) {
  if (seed % 7 == 0) return {};
  FusionPolicy policy{.can_run = [](const ChainProblem& /*chain*/) { return true; }, .side_by_side = true};
  if (seed % 3 != 0) return policy;
  Dice dice(seed);
  for (const MadeFusion& fusion : lower_model(graph, precision, policy).fusions) {
    if (dice.one_in(2)) policy.declined.insert(fusion.site);
  }
  return policy;
}

TEST(RandomModels, GiveTheInterpretersOutputsWhenLowered) {
  constexpr i64 kUsualCount = 300;
  const std::vector<std::uint64_t> seeds = model_seeds(kUsualCount);
  Features features;
  for (const std::uint64_t seed : seeds) {
    const RandomModel model(seed);
    const std::vector<HostTensor> wanted = interpret(model.graph, model.inputs);
    for (const Precision& precision : {Precision{.inner = DataType::f32}, narrow_precision(model.graph, seed)}) {
      std::string fault;
      try {
        const LoweredModel lowered = lower_model(model.graph, precision, random_policy(model.graph, precision, seed));
        count_features(lowered, features);
        fault = disagreement(run_on_host(lowered, model.inputs), wanted, *precision.inner);
      } catch (const std::exception& error) {
        fault = error.what();
      }
      EXPECT_EQ(fault, "") << "seed " << seed << " in " << to_string(*precision.inner) << "\n"
                           << (seeds.size() == 1 ? to_string(model.graph) : "");
    }
  }
  if (std::ssize(seeds) < kUsualCount) return;
  EXPECT_EQ(features.size(), 27);
  for (const auto& [feature, count] : features) EXPECT_GE(count, 3) << "too few models have: " << feature;
}

TEST(RandomModels, WouldShowAMissingStepOrAWrongPitch) {
  ModelBuilder net;
  const ValueId first = net.conv(net.input({2, 8, 5, 5}), 8);
  net.output(net.conv(net.concat({first, net.conv(first, 8)}), 8));
  const std::vector<HostTensor> wanted = interpret(net.graph, net.inputs);
  const auto fault_of = [&](const LoweredModel& model) {
    return disagreement(run_on_host(model, net.inputs), wanted, DataType::f16);
  };
  const LoweredModel sound = lower_model(net.graph, {.inner = DataType::f16});
  EXPECT_EQ(fault_of(sound), "");
  for (size_t i = 0; i < sound.steps.size(); ++i) {
    LoweredModel faulty = sound;
    faulty.steps.erase(faulty.steps.begin() + static_cast<i64>(i));
    EXPECT_THAT(fault_of(faulty), testing::HasSubstr(i == 0 ? "nan, not" : "of output 0 is")) << "without step " << i;
  }
  LoweredModel faulty = sound;
  ASSERT_EQ(std::exchange(faulty.steps.at(2).problem.product().pitch.a, 0), 16);
  EXPECT_NE(fault_of(faulty), "");
}

}  // namespace
}  // namespace convtune
