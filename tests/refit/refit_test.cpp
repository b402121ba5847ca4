#include "refit/refit.hpp"

#include <gmock/gmock.h>

#include "compile/assembly.hpp"
#include "compile/profile_joiner.hpp"
#include "passes/random_model.hpp"
#include "plan/engine_file.hpp"
#include "plan/tiny_model.hpp"
#include "reference/interpreter.hpp"
#include "reference/packing.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

ModelPlan weights_of(const Graph& graph, DataType inner) {
  const LoweredModel model = lower_model(graph, {.inner = inner}, {[](const ChainProblem& /*chain*/) { return true; }});
  CompiledModel compiled;
  compiled.plan.weights = pack_weights(model);
  ProfileJoiner joiner(graph);
  joiner.add(model, std::move(compiled));
  ModelPlan plan = joiner.finish().plan;
  plan.verified = true;
  return plan;
}

// With each real constant that is loaded from in reverse order.
Graph with_other_weights(const Graph& graph) {
  Graph other;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto* constant = node.as<node::Constant>();
    if (constant == nullptr || !is_real(node.type.dtype)) {
      other.add_copy(node, node.inputs);
      continue;
    }
    std::vector<double> values;
    for (i64 i = node.type.elements(); i-- > 0;) values.push_back(real_at(*constant->tensor, i));
    other.add_constant(real_tensor(node.type.shape, node.type.dtype, values));
  }
  for (const Graph::Output& output : graph.outputs()) other.add_output(output.name, output.value);
  return other;
}

void expect_same_weights(const ModelPlan& got, const ModelPlan& wanted) {
  ASSERT_EQ(got.weights.size(), wanted.weights.size());
  for (size_t i = 0; i < got.weights.size(); ++i) {
    EXPECT_TRUE(got.weights[i].tensor.type() == wanted.weights[i].tensor.type());
    EXPECT_TRUE(got.weights[i].tensor.bytes == wanted.weights[i].tensor.bytes) << "weight " << i;
  }
}

TEST(Refit, GivesTheWeightsThatCompilingWouldAndThenTheFirstAgain) {
  size_t changed = 0;
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const RandomModel model(seed);
    const DataType inner = seed % 2 == 0 ? DataType::f16 : DataType::f32;
    const Graph other = with_other_weights(model.graph);
    const ModelPlan first = weights_of(model.graph, inner);
    ModelPlan plan = first;
    EXPECT_EQ(refit(plan, model.graph), 0U);
    EXPECT_TRUE(plan.verified);
    const size_t count = refit(plan, other);
    EXPECT_EQ(plan.verified, count == 0);
    changed += count;
    expect_same_weights(plan, weights_of(other, inner));
    refit(plan, model.graph);
    expect_same_weights(plan, first);
  }
  EXPECT_GT(changed, 60U);
}

TEST(Refit, RefusesTwoTensorsWhereTheEngineHasOne) {
  const auto network = [](bool is_tied) {
    ModelBuilder net;
    const ValueId x = net.input({4, 8}), first = net.constant({8}), second = net.constant({8});
    net.graph.set_name(first, "first"), net.graph.set_name(second, "second");
    net.output(net.add(net.mul(x, first), is_tied ? first : second));
    return net.graph;
  };
  ModelPlan tied = weights_of(network(true), DataType::f16), apart = weights_of(network(false), DataType::f16);
  EXPECT_THAT([&] { refit(tied, network(false)); }, ThrowsMessage<BadInput>(HasSubstr("'first' and 'second' differ")));
  EXPECT_EQ(refit(apart, network(true)), 1U);
}

TEST(Packing, AStridedCopyHasTheInterpretersValues) {
  for (const DataType dtype : {DataType::f16, DataType::f32}) {
    ModelBuilder net(1, dtype);
    const ValueId w = net.constant({5, 6, 7});
    for (const ValueId view : {net.transposed(w, {2, 0, 1}), net.transposed(w, {1, 0, 2}), net.slice(w, 2, 6, 3, -2),
                               net.pad(w, 1, 1, 2), net.reshaped(w, {7, 30})}) {
      EXPECT_TRUE(packed_value(net.graph, view).bytes ==
                  converted(*ConstantFolder(net.graph).value(view), dtype).bytes);
    }
  }
}

TEST(BareEngine, KeepsTheRecipeAndIsNeverTakenForAWholeOne) {
  ModelPlan plan = tiny_model();
  plan.recipe = "{}";
  const std::string bare = engine_file_bytes(plan, EngineWeights::left_out);
  EXPECT_THAT([&] { parse_engine_file(bare); }, ThrowsMessage<BadInput>(HasSubstr("is missing")));
  const ModelPlan read = parse_engine_file(bare, EngineWeights::left_out);
  EXPECT_EQ(read.recipe, "{}");
  EXPECT_EQ(read.weights[1].tensor.bytes, std::string(plan.weights[1].tensor.bytes.size(), '\0'));
}

}  // namespace
}  // namespace convtune
