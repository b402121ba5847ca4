// A model that is imported for a range must compute, at each size, what it does when imported for that size alone.
#include <gmock/gmock.h>

#include <functional>

#include "import/onnx_model.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

const ImportOptions kImages{
    .shapes = {{"x", {2, 3, 8, 8}}}, .min_shapes = {{"x", {1, 3, 4, 4}}}, .max_shapes = {{"x", {3, 3, 12, 12}}}};

// Returns how many heights it takes.
int expect_same_as_fixed(const OnnxModel& model) {
  const Graph ranged = model.imported(kImages).graph;
  int heights = 0;
  for (i64 height = 4; height <= 12; ++height) {
    const Shape shape = {1 + height % 3, 3, height, 16 - height};
    if (!ranged.ranges().at(1).admits(height)) {
      EXPECT_NE(model.refusal({.shapes = {{"x", shape}}}), "") << height;
      continue;
    }
    ++heights;
    const HostTensor x = normal_tensor(shape, DataType::f32, height);
    const HostTensor got =
        interpret(with_sizes(ranged, {{"s0", shape[0]}, {"s1", shape[2]}, {"s2", shape[3]}}), {x}).at(0);
    const HostTensor wanted = interpret(model.imported({.shapes = {{"x", shape}}}).graph, {x}).at(0);
    EXPECT_EQ(got.shape, wanted.shape);
    EXPECT_THAT(values_of(got), testing::Pointwise(testing::DoubleNear(1e-5), values_of(wanted))) << height;
  }
  return heights;
}

std::string size_along(OnnxModel& m, const std::string& x, i64 axis) {
  return m.op("Shape", {x}, {{"start", axis}, {"end", axis + 1}});
}

TEST(OnnxRanges, SizesThatFollowFromOthersAreRight) {
  const AttributeValues halving = {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}};
  const auto with = [](AttributeValues values, const AttributeValues& more) {
    values.insert(more.begin(), more.end());
    return values;
  };
  const auto resize = [](OnnxModel& m, double scale, const AttributeValues& rule) {
    m.op("Resize", {"x", "", m.reals({1, 1, scale, scale})}, rule);
  };
  const std::map<std::string, std::function<void(OnnxModel&)>> models = {
      {"strided",
       [&](OnnxModel& m) {
         m.op("Conv", {"x", m.weights({2, 3, 3, 3})}, with(halving, {{"pads", Shape{1, 0, 1, 1}}}));
       }},
      {"same",
       [&](OnnxModel& m) {
         m.op("Conv", {"x", m.weights({2, 3, 3, 3})}, with(halving, {{"auto_pad", "SAME_UPPER"}}));
       }},
      {"same pool",
       [&](OnnxModel& m) {
         m.op("MaxPool", {"x"}, with(halving, {{"auto_pad", "SAME_LOWER"}}));
       }},
      {"same, in floating point",  // as timm computes it
       [&](OnnxModel& m) {
         const std::string height = m.op("Cast", {size_along(m, "x", 2)}, {{"to", 1}}), two = m.reals({2});
         const std::string rounded = m.op("Mul", {m.op("Ceil", {m.op("Div", {height, two})}), two});
         const std::string lacking = m.op("Max", {m.op("Sub", {rounded, height}), m.reals({0.5})});
         const std::string pad = m.op("Cast", {m.op("Mul", {lacking, m.reals({3})})}, {{"to", 7}});
         m.op("Pad", {"x", m.op("Concat", {m.list({0, 0, 0, 0, 0, 0}), pad, m.list({0})}, {{"axis", 0}})});
       }},
      {"ceil max",
       [&](OnnxModel& m) {
         m.op("MaxPool", {"x"}, with(halving, {{"ceil_mode", 1}}));
       }},
      {"ceil mean",
       [&](OnnxModel& m) {
         m.op("AveragePool", {"x"},
              with(halving, {{"ceil_mode", 1}, {"pads", Shape{1, 1, 1, 1}}, {"count_include_pad", 1}}));
       }},
      {"transposed",
       [&](OnnxModel& m) {
         m.op("ConvTranspose", {"x", m.weights({3, 2, 3, 3})}, halving);
       }},
      {"nearest", [&](OnnxModel& m) { resize(m, 2, {}); }},
      {"smaller",
       [&](OnnxModel& m) {
         resize(m, 0.5, {{"mode", "linear"}});
       }},
      {"linear",
       [&](OnnxModel& m) {
         resize(m, 1.5, {{"mode", "linear"}});
       }},
      {"corners",
       [&](OnnxModel& m) {
         resize(m, 2, {{"mode", "linear"}, {"coordinate_transformation_mode", "align_corners"}});
       }},
      {"back to its size",
       [&](OnnxModel& m) {
         m.op("Add", {"x", m.op("Resize", {m.op("MaxPool", {"x"}, halving), "", "", m.op("Shape", {"x"})},
                                {{"mode", "linear"}})});
       }},
      {"joined",
       [&](OnnxModel& m) {
         const auto rows = [&](const std::string& x) { return m.op("Reshape", {x, m.list({0, 3, -1})}); };
         m.op("Softmax", {m.op("Concat", {rows("x"), rows(m.op("MaxPool", {"x"}, halving))}, {{"axis", 2}})});
       }},
      {"mirrored",
       [&](OnnxModel& m) {
         m.op("Pad", {"x", m.list({0, 0, 2, 1, 0, 0, 1, 3})}, {{"mode", "reflect"}});
       }},
      {"last half",
       [&](OnnxModel& m) {
         m.op("Slice", {"x", m.op("Div", {size_along(m, "x", 2), m.list({2})}), m.list({1000}), m.list({2})});
       }},
      {"norm",
       [&](OnnxModel& m) {
         m.op("InstanceNormalization", {"x", m.weights({3}), m.weights({3})});
       }},
      {"gram", [&](OnnxModel& m) {
         m.op("MatMul", {"x", m.op("Transpose", {"x"}, {{"perm", Shape{0, 1, 3, 2}}})});
       }}};
  for (const auto& [name, build] : models) {
    SCOPED_TRACE(name);
    OnnxModel model;
    model.input("x", "n 3 h w");
    build(model);
    ASSERT_EQ(model.refusal(kImages), "");
    EXPECT_EQ(expect_same_as_fixed(model), 9);
  }
}

TEST(OnnxRanges, ASkipConnectionTakesOnlySomeSizes) {
  OnnxModel m;
  const std::string small =
      m.op("MaxPool", {m.input("x", "n 3 h w")}, {{"kernel_shape", Shape{4, 4}}, {"strides", Shape{4, 4}}});
  m.op("Concat", {"x", m.op("Resize", {small, "", m.reals({1, 1, 4, 4})})}, {{"axis", 1}});
  EXPECT_EQ(expect_same_as_fixed(m), 3);
  ImportOptions odd_end = kImages;
  odd_end.max_shapes["x"][2] = 14;
  EXPECT_THAT(m.refusal(odd_end), HasSubstr("cannot take 14 on axis 2 of the input 'x', but can take 12 or 16"));
}

TEST(OnnxRanges, AxesMoveTogetherByNameOrByNeed) {
  OnnxModel m;
  m.op("Add", {m.op("Add", {m.input("a", "n 4"), m.input("b", "n 4")}), m.input("c", "other 4")});
  const Graph graph = m.imported({.shapes = {{"a", {2, 4}}, {"b", {2, 4}}, {"c", {2, 4}}},
                                  .max_shapes = {{"a", {9, 4}}, {"c", {9, 4}}}})
                          .graph;
  ASSERT_EQ(graph.ranges().size(), 1U);
  for (const ValueId input : graph.inputs()) EXPECT_EQ(graph.shape(input)[0].most(), 9);
}

TEST(OnnxRanges, RefusesEndsThatContradictTheModel) {
  OnnxModel m;
  m.op("Relu", {m.input("x", "n 3 h w")});
  ImportOptions options = kImages;
  options.min_shapes["x"][0] = 3;
  EXPECT_THAT(m.refusal(options), HasSubstr("is not between --min-shapes [3, 3, 4, 4] and"));
  options = kImages;
  options.max_shapes["x"][1] = 4;
  EXPECT_THAT(m.refusal(options), HasSubstr("--max-shapes"));
}

}  // namespace
}  // namespace convtune
