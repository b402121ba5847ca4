// The forms that the passes rely on, and cases that ONNX's node tests lack. tests/python/test_onnx_run.py runs those.
#include <numeric>

#include "import/onnx_model.hpp"
#include "ir/expr_text.hpp"

namespace convtune {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// The formulas of the nodes that depend on an input.
Names formulas_of(const OnnxModel& m) {
  const Graph graph = m.imported().graph;
  Names formulas;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const auto* compute = graph[id].as<node::Compute>();
    if (graph[id].is_product()) formulas.emplace_back("product");
    if (compute != nullptr && !graph[id].is_constant) formulas.push_back(to_string(compute->value));
  }
  return formulas;
}

void expect_one_view_at(const OnnxModel& m, const std::function<Exprs(const Exprs&)>& source) {
  const Graph graph = m.imported().graph;
  const ValueId output = graph.outputs().at(0).value;
  EXPECT_EQ(to_string(graph.element(output)),
            to_string(graph.at(graph.inputs().at(0), source(axes_of(graph.shape(output))))));
}

TEST(OnnxOperators, WholeNearestResizeIsADivision) {
  for (const char* mode : {"asymmetric", "half_pixel"}) {
    OnnxModel m;
    m.op("Resize", {m.input("x", "4 5"), "", m.reals({1, 3})},
         {{"coordinate_transformation_mode", mode}, {"nearest_mode", mode[0] == 'a' ? "floor" : "round_prefer_floor"}});
    expect_one_view_at(m, [](const Exprs& i) { return Exprs{i[0], floor_div(i[1], 3)}; });
  }
}

TEST(OnnxOperators, GatherByAProgressionIsASlice) {
  OnnxModel m;
  m.op("Gather", {m.input("x", "9 5"), m.list({-1, 6, 4})});
  expect_one_view_at(m, [](const Exprs& i) { return Exprs{8 - 2 * i[0], i[1]}; });
  m.op("Gather", {"x", m.list({9})});
  EXPECT_THAT(m.refusal(), HasSubstr("the index 9 is outside a size of 9"));
}

TEST(OnnxOperators, SpaceToDepthOrdersChannelsByItsMode) {
  OnnxModel m;
  m.op("SpaceToDepth", {m.input("x", "2 3 4 6")}, {{"blocksize", 2}, {"mode", "CRD"}});
  expect_one_view_at(m, [](const Exprs& i) {
    const Exprs part = index_at(i[1], {3, 2, 2});
    return Exprs{i[0], part[0], 2 * i[2] + part[1], 2 * i[3] + part[2]};
  });
}

TEST(OnnxOperators, ZeroPaddingIsAView) {
  OnnxModel m;
  m.op("Pad", {m.input("x", "4 5"), m.list({1, -1, 0, 2}), m.reals({0})});
  expect_one_view_at(m, [](const Exprs& i) { return Exprs{i[0] - 1, i[1] + 1}; });
}

TEST(OnnxOperators, BatchNormKeepsItsWeightsApart) {
  OnnxModel m;
  const std::string y = m.op("Conv", {m.input("x", "2 3 4 4"), m.weights({5, 3, 1, 1}), m.weights({5})});
  m.op("BatchNormalization", {y, m.weights({5}), m.weights({5}), m.weights({5}), m.weights({5})});
  EXPECT_THAT(formulas_of(m), ElementsAre("product", HasSubstr("+"), testing::Not(HasSubstr("rsqrt"))));
}

TEST(OnnxOperators, NormsAndSoftmaxHaveANodeForEachStatistic) {
  OnnxModel m;
  m.op("Softmax", {m.op("LayerNormalization", {m.input("x", "2 6"), m.weights({6})})});
  EXPECT_THAT(formulas_of(m), ElementsAre(HasSubstr("sum"), HasSubstr("variance"), HasSubstr("rsqrt"), HasSubstr("*"),
                                          HasSubstr("maximum"), HasSubstr("exp"), HasSubstr("sum"), HasSubstr("/")));
}

TEST(OnnxOperators, OneMatrixOfWeightsFoldsTheStackIntoRows) {
  OnnxModel m;
  m.op("MatMul", {m.input("x", "2 3 4"), m.weights({4, 5})});
  const Graph graph = m.imported().graph;
  EXPECT_EQ(graph.shape(graph[graph.outputs().at(0).value].inputs.at(0)), (Shape{1, 6, 5}));
}

TEST(OnnxOperators, ScatterAssignsSlicesAndSinglePlaces) {
  for (const auto& [places, expected] :
       std::map<std::vector<i64>, Numbers>{{{1, 3, 5}, {0, 7, 0, 8, 0, 9}}, {{-1, 0, 3}, {8, 0, 0, 9, 0, 7}}}) {
    OnnxModel m;
    m.op("ScatterND", {m.input("x", "6"), m.integers({3, 1}, places), m.reals({7, 8, 9})});
    EXPECT_EQ(m.run(Numbers(6)), expected);
  }
}

TEST(OnnxOperators, EinsumIsAProductOrATrace) {
  for (const auto& [equation, expected] : std::map<std::string, Numbers>{
           {"ij,jk->ki", {7, 15, 10, 22}}, {"...j,...j", {5, 25}}, {"ii,jk->k", {20, 30}}, {"ji", {1, 3, 2, 4}}}) {
    OnnxModel m;
    m.op("Einsum", Names(split(equation, ',').size(), m.input("x", "2 2")), {{"equation", equation}});
    EXPECT_EQ(m.run({1, 2, 3, 4}), expected) << equation;
  }
}

TEST(OnnxOperators, PaddingMayReflectMoreThanOnce) {
  OnnxModel m;
  m.op("Pad", {m.input("x", "3"), m.list({4, 3})}, {{"mode", "reflect"}});
  EXPECT_THAT(m.run({1, 2, 3}), ElementsAre(1, 2, 3, 2, 1, 2, 3, 2, 1, 2));
}

TEST(OnnxOperators, LongRunningSumsTakeSeveralRounds) {
  OnnxModel m;
  m.op("CumSum", {m.input("x", "300"), m.integers({}, {0})}, {{"exclusive", 1}});
  Numbers counts(300);
  std::iota(counts.begin(), counts.end(), 0);
  EXPECT_EQ(m.run(Numbers(300, 1)), counts);
}

TEST(OnnxOperators, WindowSizesFollowTheStandard) {
  OnnxModel pool;
  pool.op("MaxPool", {pool.input("x", "1 1 5")},
          {{"kernel_shape", Shape{2}}, {"strides", Shape{2}}, {"pads", Shape{1, 1}}, {"ceil_mode", 1}});
  EXPECT_EQ(pool.output_shape(), (Shape{1, 1, 3}));
  OnnxModel up;
  up.op("ConvTranspose", {up.input("x", "1 1 8"), up.weights({1, 1, 3})},
        {{"auto_pad", "SAME_UPPER"}, {"strides", Shape{2}}, {"output_padding", Shape{1}}});
  EXPECT_EQ(up.output_shape(), (Shape{1, 1, 16}));
}

TEST(OnnxOperators, SizesAreComputedInF32) {
  OnnxModel m;
  const std::string size = m.op("Cast", {m.op("Shape", {m.input("x", "10")})}, {{"to", 1}});
  m.op("ConstantOfShape", {m.op("Cast", {m.op("Floor", {m.op("Mul", {size, m.reals({0.7})})})}, {{"to", 7}})});
  EXPECT_EQ(m.output_shape(), Shape{7});
}

TEST(OnnxOperators, Opset9HasAttributesForInputs) {
  OnnxModel m(9);
  const std::string part = m.op("Slice", {m.input("x", "4")}, {{"starts", Shape{1}}, {"ends", Shape{3}}});
  const std::string padded = m.op("Pad", {part}, {{"pads", Shape{0, 1}}, {"value", 9.0}});
  m.op("Upsample", {m.op("Clip", {padded}, {{"max", 5.0}}), m.reals({2})});
  EXPECT_THAT(m.run({1, 2, 3, 4}), ElementsAre(2, 2, 3, 3, 5, 5));
}

TEST(OnnxOperators, OldSoftmaxTakesTheTrailingAxesTogether) {
  OnnxModel m(12);
  m.op("Softmax", {m.input("x", "1 2 2")});
  EXPECT_EQ(m.run(Numbers(4)), Numbers(4, 0.25));
}

TEST(OnnxOperators, AreListed) { EXPECT_THAT(onnx_operators(), testing::IsSupersetOf({"Conv", "If", "Upsample"})); }

}  // namespace
}  // namespace convtune
