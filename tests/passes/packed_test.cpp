#include <gmock/gmock.h>

#include "ir/quantisation.hpp"
#include "passes/agreement.hpp"
#include "passes/host_engine.hpp"
#include "passes/model_builder.hpp"
#include "problem/weight_packing.hpp"
#include "profiler/float64_loop.hpp"
#include "reference/interpreter.hpp"

namespace convtune {
namespace {

// A linear layer whose weights [K][N] are dequantised from few bits.
struct BlockedLayer {
  Range levels{-8, 7};
  std::optional<i64> zero_point = 0;  // or one for each block
  i64 block = 64;
  i64 rows = 3;
  i64 depth = 160;
  DataType dtype = DataType::f16;
  double scale = 0.02;
};

// How the layer's weights are packed. Its outputs must be right.
std::optional<PackedWeights> packing_of(const BlockedLayer& layer) {
  constexpr i64 kFilters = 20;
  ModelBuilder net(1, layer.dtype);
  const auto small_integers = [&](const Shape& shape) {
    std::vector<i64> values(elements_of(shape));
    for (i64& value : values) value = net.dice.between(layer.levels.least, layer.levels.most);
    const ValueId bytes = net.graph.add_constant(integer_tensor(shape, DataType::s8, values));
    return net.map(
        {bytes}, [&](const Exprs& v) { return clamp(v[0], layer.levels.least, layer.levels.most); }, DataType::s8);
  };
  const Shape shape = {1, layer.depth, kFilters}, blocks = {ceil_div(layer.depth, layer.block), kFilters};
  const Exprs index = axes_of(shape), block = {floor_div(index[1], layer.block), index[2]};
  const Expr zero_point = layer.zero_point ? Expr(*layer.zero_point) : net.graph.at(small_integers(blocks), block);
  const Expr level = net.graph.at(small_integers(shape), index);
  const Expr scale = net.graph.at(net.constant(blocks, layer.scale), block);
  const ValueId weights = net.graph.add_compute({layer.dtype, shape}, dequantise(level, zero_point, scale));
  // The last factor keeps the outputs near 1, whatever the scales.
  const ValueId sums = net.graph.add_matmul(net.input({1, layer.rows, layer.depth}), weights);
  net.output(net.with_number(Op::mul, sums, 0.02 / layer.scale));

  const LoweredModel lowered = lower_model(net.graph, {});
  EXPECT_EQ(disagreement(run_on_host(lowered, net.inputs), interpret(net.graph, net.inputs), DataType::f16), "");
  return lowered.steps.at(0).problem.product().packed;
}

TEST(PackedOperand, TakesTheNarrowestTypeThatHoldsTheLevels) {
  EXPECT_EQ(packing_of({}), (PackedWeights{WeightType::s4, 64}));
  EXPECT_EQ(packing_of({.levels = {0, 15}, .zero_point = 8, .block = 32}), (PackedWeights{WeightType::s4, 32}));
  EXPECT_EQ(packing_of({.levels = {0, 15}, .zero_point = 5}), (PackedWeights{WeightType::u4, 64}));
  EXPECT_EQ(packing_of({.zero_point = std::nullopt, .dtype = DataType::bf16}), (PackedWeights{WeightType::u4, 64}));
  EXPECT_EQ(packing_of({.levels = {0, 3}, .zero_point = 2, .block = 256}), (PackedWeights{WeightType::s2, 160}));
}

TEST(PackedOperand, TakesOnlyScalesThatF16Holds) {
  EXPECT_TRUE(packing_of({.scale = 6e-5}));  // half are subnormal
  EXPECT_FALSE(packing_of({.scale = 2e-5}));
  EXPECT_THROW(packing_of({.scale = 2e4}), BadInput);
}

TEST(PackedOperand, LeavesOtherWeightsDequantised) {
  EXPECT_FALSE(packing_of({.levels = {-9, 7}}));
  EXPECT_FALSE(packing_of({.block = 16}));
  EXPECT_FALSE(packing_of({.rows = 40}));
  EXPECT_FALSE(packing_of({.depth = 144}));
  EXPECT_FALSE(packing_of({.dtype = DataType::f32}));
}

TEST(PackedMatrix, KeepsWeightsThatWereQuantisedBefore) {
  for (const char* type : {"s4", "u4", "s2"}) {
    for (const bool trans_b : {false, true}) {
      SCOPED_TRACE(type);
      const ProductProblem problem = gemm("1,7,160", {.weight_dtype = type, .group_size = "64", .trans_b = trans_b});
      ModelBuilder net(1, DataType::f16);
      net.input(problem.b_shape());
      const PackedMatrix first = packed_matrix(problem, net.inputs[0]);
      // Uniform values that are rounded to n levels are off by about 1 / n of their size.
      const double levels = std::exp2(problem.packed->bits());
      EXPECT_THAT(first.error * levels, testing::AllOf(testing::Gt(0.8), testing::Lt(1.5)));

      std::vector<double> values = weights_of(problem, first.bytes.bytes);
      double error = 0, size = 0;
      for (size_t i = 0; i < values.size(); ++i) {
        error += std::pow(values[i] - real_at(net.inputs[0], i), 2);
        size += std::pow(real_at(net.inputs[0], i), 2);
      }
      EXPECT_NEAR(std::sqrt(error / size), first.error, 1e-3);
      EXPECT_LT(packed_matrix(problem, real_tensor(problem.b_shape(), DataType::f16, values)).error, 1e-3);
      values[5] = NAN;
      EXPECT_THROW(packed_matrix(problem, real_tensor(problem.b_shape(), DataType::f16, values)), BadInput);
    }
  }
}

}  // namespace
}  // namespace convtune
