// --shapes and --batch.
#include "import/onnx_model.hpp"

namespace convtune {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(InputShapes, AreReadWithNamesOrWithout) {
  EXPECT_EQ(parse_input_shapes("x=1x3X224, a=b = 7"), (InputShapes{{"x", {1, 3, 224}}, {"a=b", {7}}}));
  EXPECT_EQ(parse_input_shapes("2x5"), (InputShapes{{"", {2, 5}}}));
  for (const char* text : {"", "x=", "1x0", "1x-2", "1xx2", "1,3,224", "x=1,", "x=1.5", "99999999999999999999"}) {
    EXPECT_THAT(error_of([&] { parse_input_shapes(text); }), HasSubstr("such as x=1x3x224x224")) << text;
  }
  EXPECT_THAT(error_of([] { parse_input_shapes("x=1,x=2"); }), HasSubstr("'x' is given twice"));
}

TEST(OnnxSizes, AnOpenBatchIsOneUnlessItIsGiven) {
  OnnxModel m;
  m.op("Relu", {m.input("x", "n 3")});
  EXPECT_EQ(m.output_shape(), (Shape{1, 3}));
  EXPECT_THAT(m.imported().notices, ElementsAre(HasSubstr("--batch")));
  EXPECT_EQ(m.output_shape({.batch = 4}), (Shape{4, 3}));
  EXPECT_EQ(m.output_shape({.shapes = {{"", {5, 3}}}}), (Shape{5, 3}));
  EXPECT_THAT(m.refusal({.shapes = {{"", {5, 3}}}, .batch = 4}), HasSubstr("is given as [5, 3], while --batch is 4"));
}

TEST(OnnxSizes, AnyOtherOpenSizeMustBeGiven) {
  OnnxModel m;
  m.op("Relu", {m.input("x", "length batch 3")});
  EXPECT_THAT(m.refusal({.lenient = true}), AllOf(HasSubstr("'x'"), HasSubstr("axis 0"), HasSubstr("--shapes")));
  EXPECT_THAT(m.refusal({.shapes = {{"x", {9, 1, 4}}}}),
              HasSubstr("is [length, batch, 3] in the model, but is given as [9, 1, 4]"));
  EXPECT_THAT(m.refusal({.shapes = {{"z", {9, 1, 3}}}}), HasSubstr("no input 'z': its inputs are 'x'"));
}

TEST(OnnxSizes, ARangeOverAFixedBatchAsksForAnotherExport) {
  OnnxModel m;
  m.op("Relu", {m.input("x", "1 3")});
  const InputShapes least = {{"x", {1, 3}}}, most = {{"x", {8, 3}}};
  EXPECT_THAT(m.refusal({.shapes = most}), HasSubstr("--batch replaces"));
  EXPECT_THAT(m.refusal({.min_shapes = least, .max_shapes = most}), HasSubstr("dynamic_axes"));
  EXPECT_THAT(m.refusal({.shapes = least, .max_shapes = most}), HasSubstr("dynamic_axes"));
  EXPECT_THAT(m.refusal({.min_shapes = least, .max_shapes = most, .batch = 8}), HasSubstr("dynamic_axes"));
}

TEST(OnnxSizes, AxesOfOneNameMoveTogether) {
  OnnxModel m;
  m.input("x", "n length 3");
  m.op("Relu", {m.input("mask", "n length")});
  EXPECT_EQ(m.output_shape({.shapes = {{"x", {2, 7, 3}}}}), (Shape{2, 7}));
  EXPECT_THAT(m.refusal({.shapes = {{"x", {2, 7, 3}}, {"mask", {2, 8}}}}), HasSubstr("'length' is 7 elsewhere"));
  EXPECT_THAT(m.refusal({.shapes = {{"", {2, 7, 3}}}}), HasSubstr("which input"));
}

TEST(OnnxSizes, EverySizeFollowsFromAReplacedBatch) {
  OnnxModel m;
  const std::string image = m.op("MatMul", {m.input("image", "1 16"), m.input("weights", "16 16")});
  m.op("MatMul", {image, m.op("Transpose", {m.input("text", "1 16")})});
  EXPECT_EQ(m.output_shape({.batch = 4}), (Shape{4, 4}));
  EXPECT_THAT(m.imported({.batch = 4}).notices, ElementsAre(HasSubstr("taken to be 1, the first axis of 'image'")));
}

TEST(OnnxSizes, ABatchInConstantsIsReplaced) {
  const Numbers three = values_of(normal_tensor({3, 5, 8}));
  OnnxModel exported_at_three;
  add_baked_attention(exported_at_three, 3);
  for (const i64 own : {1, 2, 6}) {
    OnnxModel m;
    add_baked_attention(m, own);
    EXPECT_EQ(m.output_shape({.batch = 3}), (Shape{3, 48}));
    EXPECT_EQ(m.run(three, {.batch = 3}), exported_at_three.run(three)) << own;
  }
}

TEST(OnnxSizes, ABatchInResizeAndExpandIsReplaced) {
  OnnxModel m;
  const std::string resized = m.op("Resize", {m.input("x", "2 1 4 4"), "", "", m.list({2, 1, 8, 8})});
  m.op("Expand", {resized, m.list({2, 3, 8, 8})});
  EXPECT_EQ(m.output_shape({.batch = 5}), (Shape{5, 3, 8, 8}));
}

TEST(OnnxSizes, SlicesOfTheWholeBatchStayWhole) {
  OnnxModel m;
  const std::string all = m.op("Slice", {m.input("x", "1 2"), m.list({0}), m.list({1})});
  m.op("ScatterND", {all, m.integers({1, 1, 2}, {0, 1}), m.op("Expand", {m.reals({9}), m.list({1, 1})})});
  EXPECT_THAT(m.run({1, 2, 3, 4}, {.batch = 2}), ElementsAre(1, 9, 3, 9));
}

TEST(OnnxSizes, ASliceAssignmentFollowsASmallerBatch) {
  OnnxModel m;
  const std::string updates = m.op("Expand", {m.reals({9}), m.list({2, 1})});
  m.op("ScatterND", {m.input("x", "2 2"), m.integers({2, 1, 2}, {0, 1, 1, 1}), updates});
  EXPECT_THAT(m.run({1, 2}, {.batch = 1}), ElementsAre(1, 9));
}

TEST(OnnxSizes, IndicesIntoAReplacedBatchAreRefused) {
  OnnxModel m;
  m.op("Gather", {m.op("Flatten", {m.input("x", "1 3 2")}, {{"axis", 2}}), m.list({2})});
  EXPECT_THAT(m.refusal({.batch = 2}), HasSubstr("it indexes the batch axis"));
}

TEST(OnnxSizes, ConstantsThatDifferWithinTheBatchAreNotRepeated) {
  OnnxModel m;
  m.op("Add", {m.input("x", "2 3"), m.weights({2, 3})});
  EXPECT_THAT(m.refusal({.batch = 4}), AllOf(HasSubstr("at another batch"), HasSubstr("'Add0'")));
}

}  // namespace
}  // namespace convtune
