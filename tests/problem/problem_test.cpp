#include "problem/problem.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <set>

#include "problem/from_flags.hpp"
#include "problem/parse.hpp"
#include "problem/tensors.hpp"
#include "support/scratch.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

using ::testing::HasSubstr;

constexpr const char* kStem = "128,3,224,224,64,7,2,3";

std::string tensor_list(const std::string& line) {
  std::string text;
  for (const TensorInfo& tensor : tensors_of(from_flags(line))) {
    text += tensor.axes + "=" + testing::PrintToString(tensor.shape) + " ";
  }
  return replace_all(replace_all(replace_all(text, "{ ", ""), " }", ""), ", ", "x");
}

TEST(Problem, NamesTheTensorsOfEachOperation) {
  EXPECT_EQ(tensor_list("--shape1d 2,6,9,4,3,2,0 --op dgrad --epilogue scale,bias"),
            "[N][Lo][F]=2x4x4 [F][Kl][C]=4x3x6 [2][C]=2x6 [N][L][C]=2x9x6 ");
  EXPECT_EQ(tensor_list("--shape3d 2,6,5,7,9,4,1x2x3,1,0 --op wgrad --groups 2 --layout nchw"),
            "[N][C][D][H][W]=2x6x5x7x9 [N][F][Do][Ho][Wo]=2x4x5x6x7 [F][C/G][Kd][Kh][Kw]=4x3x1x2x3 ");
  EXPECT_EQ(tensor_list("--shape 1,6,5,7,4,3,2,1 --op transposed --output-pad 1x0 --groups 2"),
            "[N][H][W][C]=1x5x7x6 [C][Kh][Kw][F/G]=6x3x3x2 [F]=4 [N][Ho][Wo][F]=1x10x13x4 ");
  EXPECT_EQ(tensor_list("--gemm 3,4,5 --trans-a --gemm-batch 2 --beta 1"),
            "[batch][K][M]=2x5x3 [batch][K][N]=2x5x4 [batch][M][N]=2x3x4 [batch][M][N]=2x3x4 ");
}

TEST(Problem, CountsItsWork) {
  const ProductProblem stem = parse_product({.shape = kStem});
  EXPECT_EQ(stem.axes[0].output(), 112);
  EXPECT_EQ(stem.flops() / 2 / static_cast<double>(stem.out_elements()), 147);
  EXPECT_EQ(stem.flops(), 2.0 * 128 * 112 * 112 * 64 * 147);
  EXPECT_EQ(stem.tensor_bytes(), 2 * (128 * 3 * 224 * 224 + 64 * 147 + 64 + 128 * 112 * 112 * 64));
  EXPECT_EQ(stem.least_traffic_bytes(), stem.tensor_bytes());

  const ProductProblem sparse = parse_product({.shape = "1,8,10,10,4,1,2,0", .groups = "2", .epilogue = "none"});
  EXPECT_EQ(sparse.least_traffic_bytes(), 2 * (8 * 5 * 5 + 4 * 4 + 4 * 5 * 5));
}

TEST(ParseProblem, ReadsEachAxis) {
  const ProductProblem problem = parse_product({.shape = "2,6,17,19,8,1x7,2x1,0x3", .dilation = "3x2", .groups = "2"});
  EXPECT_EQ(problem.axes[0], (Axis{17, 1, 2, 3, 0, 0}));
  EXPECT_EQ(problem.axes[1], (Axis{19, 7, 1, 2, 3, 3}));
  EXPECT_EQ(problem.group_channels(), 3);
  EXPECT_EQ(parse_product({.shape = "2,6,17,19,8,1X7,2×1,3x2,0 x 3,2,9,13"}), problem);
}

TEST(ParseProblem, ToleratesUsualSpellings) {
  const ProductProblem stem = parse_product({.shape = kStem});
  for (const char* shape : {"(128, 3, 224, 224, 64, 7, 2, 3)", " [128 3 224 224 64 7x7 2 3] "}) {
    EXPECT_EQ(parse_product({.shape = shape}), stem) << shape;
  }
  EXPECT_EQ(parse_product({.shape = kStem,
                           .dilation = "1,1",
                           .epilogue = "Bias, ReLU",
                           .dtype = "FP16",
                           .out_dtype = "half",
                           .op = "fprop",
                           .layout = "NHWC"}),
            stem);
}

TEST(ParseProblem, PadsOverrideTheShape) {
  const ProductProblem uneven = parse_product({.shape = kStem, .pads = "1,2,3,4"});
  EXPECT_EQ(uneven.axes[0], (Axis{224, 7, 2, 1, 1, 3}));
  EXPECT_EQ(uneven.axes[1], (Axis{224, 7, 2, 1, 2, 4}));

  const ProductProblem same = parse_product({.shape = "1,1,28,9,1,3x2,2x1,9", .dilation = "1x3", .pads = "SAME"});
  EXPECT_EQ(same.axes[0], (Axis{28, 3, 2, 1, 0, 1}));
  EXPECT_EQ(same.axes[1], (Axis{9, 2, 1, 3, 1, 2}));
  EXPECT_EQ(parse_product({.shape = "1,1,8,8,1,1,4,0", .pads = "same"}).axes[1].pad_end, 0);
}

TEST(ParseProblem, SameMultipliesATransposedInputByTheStride) {
  const ProductProblem problem = from_flags("--shape 1,1,5,5,1,3x1,2x3,0 --op transposed --pads same");
  EXPECT_EQ(problem.axes[0], (Axis{5, 3, 2, 1, 0, 1, 0}));
  EXPECT_EQ(problem.out_shape(), (Shape{1, 10, 15, 1}));
}

TEST(ParseProblem, FillsInDefaults) {
  const auto same = [](const std::string& one, const std::string& other) {
    EXPECT_EQ(canonical_key(from_flags("--gemm 3,4,5 " + one)), canonical_key(from_flags("--gemm 3,4,5 " + other)));
  };
  same("", "--epilogue none --alpha 1.0 --beta -0 --accumulate fp32 --op gemm");
  same("", "--epilogue residual --beta 0");
  same("--epilogue residual", "--beta +1");
  same("--dtype tf32 --out-dtype tf32", "--dtype tf32 --out-dtype float32");
  same("--dtype e5m2", "--dtype e5m2 --out-dtype half");
  same("--dtype int8 --accumulate s32", "--dtype s8 --out-dtype s8");
  same("--epilogue scale+LeakyReLU", "--epilogue scale,leaky_relu:1e-2");
}

TEST(ParseProblem, RefusesWhatDoesNotApply) {
  const std::string conv = "--shape 1,4,8,8,4,3,2,1 ";
  const std::string gemm = "--gemm 3,4,5 ";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {conv + gemm, "--shape and --gemm"},
      {conv + "--trans-b", "--trans-b does not apply"},
      {conv + "--beta 0", "--beta does not apply"},
      {conv + "--op gemm", "give --gemm"},
      {conv + "--output-pad 1", "--output-pad applies only"},
      {conv + "--op transposed --output-pad 2", "below the stride 2"},
      {conv + "--op transposed --pads 9,0,8,0", "whole output height of 17"},
      {conv + "--op wgrad --epilogue bias", "leave scale and bias out"},
      {conv + "--dtype bf16 --accumulate f16", "needs f16 inputs"},
      {conv + "--dtype s8 --accumulate f32", "use s32"},
      {conv + "--epilogue relu,silu", "two activations"},
      {conv + "--epilogue relu:2", "'relu:2' is not supported"},
      {conv + "--epilogue leaky_relu:nan", "finite"},
      {"--shape1d 1,4,8,8,4,3,2,1", "N,C,L,F,K,S,P"},
      {"--shape1d 1,1,2000000000,1,1,2000000000,0 --op transposed", "output length"},
      {"--shape3d 1,4,2,8,8,4,3,1,0", "filter depth 3"},
      {"--shape3d 1,4,8,8,8,4,3x3,1,0", "DxHxW"},
      {"--shape3d 1,1,1,1,1,1,2000000000,1,1000000000", "weight tensor is too large"},
      {"--gemm 3,4", "M,N,K"},
      {"--gemm 2000000000,1,2000000 --gemm-batch 2000000000", "matrix A is too large"},
      {gemm + "--layout nchw", "--layout does not apply"},
      {gemm + "--op dgrad", "--op does not apply"},
      {gemm + "--alpha 1e39", "--alpha is '1e39'"},
  };
  for (const auto& refused : cases) {
    EXPECT_THAT(error_of([&] { from_flags(refused.first); }), HasSubstr(refused.second));
  }
}

TEST(ParseProblem, ReadsEpilogues) {
  const auto epilogue = [](const char* text) { return parse_product({.shape = kStem, .epilogue = text}).epilogue; };
  EXPECT_EQ(epilogue("none"), (Epilogue{false, Activation::none}));
  EXPECT_EQ(epilogue("bias"), (Epilogue{true, Activation::none}));
  EXPECT_EQ(epilogue("relu"), (Epilogue{false, Activation::relu}));
}

TEST(ParseProblem, RefusesBadInputWithItsCause) {
  const std::vector<std::pair<ProblemFlags, std::string>> cases = {
      {{}, "--shape"},
      {{.shape = "1,2,3"}, "N,C,H,W,F,K,S,P or N,C,H,W,F,K,S,D,P,G,HO,WO"},
      {{.shape = "0,3,8,8,4,3,1,1"}, "batch N is 0"},
      {{.shape = "1,-3,8,8,4,3,1,1"}, "channels C is -3"},
      {{.shape = "1,3,8,8,4,3,0,1"}, "stride S is 0"},
      {{.shape = "1,3,8,8,4,3,1,-1"}, "padding P is -1"},
      {{.shape = "1,3,8.5,8,4,3,1,1"}, "height H '8.5' is not a whole number"},
      {{.shape = "1,3,8,,4,3,1,1"}, "width W '' is not"},
      {{.shape = "1,3,8,8,4,,1,1"}, "must be one number or HxW"},
      {{.shape = "1,3,8,8,4,3x3x3,1,1"}, "must be one number or HxW"},
      {{.shape = "1,3,8,4,4,7,1,1"}, "filter width 7 is larger than the padded width 6"},
      {{.shape = "1,3,8,8,4,3,1,0", .dilation = "4"}, "(9 with dilation 4)"},
      {{.shape = "1,6,8,8,4,3,1,1", .groups = "4"}, "4 groups do not divide 6 channels"},
      {{.shape = "1,6,8,8,4,3,1,1", .groups = "3"}, "3 groups do not divide 4 filters"},
      {{.shape = kStem, .groups = "0"}, "groups is 0"},
      {{.shape = "2147483648,1,1,1,1,1,1,0"}, "too large"},
      {{.shape = "99999999999999999999,1,1,1,1,1,1,0"}, "too large"},
      {{.shape = "1,1,2147483647,1,1,1,1,1"}, "padded height"},
      {{.shape = "2000000000,2000000000,2000000000,2000000000,1,1,1,0"}, "the input is too large"},
      {{.shape = "1,2000000000,1,1,2000000000,1,1,0"}, "the weight tensor is too large"},
      {{.shape = "1000,1,1,1,1000,1,1,1000000000"}, "the output is too large"},
      {{.shape = "1,3,8,8,4,3,1,1,1,1,8,7"}, "make them 8,8"},
      {{.shape = "1,4,8,8,4,3,1,1,1,1,8,8", .groups = "2"}, "disagrees"},
      {{.shape = kStem, .pads = "1,2"}, "top,left,bottom,right"},
      {{.shape = kStem, .epilogue = "bias,mish"}, "'mish' is not supported"},
      {{.shape = kStem, .epilogue = "none,relu"}, "none beside"},
      {{.shape = kStem, .epilogue = "bias,bias"}, "twice"},
      {{.shape = kStem, .epilogue = ""}, "empty"},
      {{.shape = kStem, .dtype = "f64"}, "'f64' is not supported; use f16, bf16"},
      {{.shape = kStem, .op = "pool"}, "'pool' is not supported"},
      {{.shape = kStem, .layout = "chwn"}, "'chwn' is not supported; use nhwc or nchw"},
  };
  for (const auto& refused : cases) {
    EXPECT_THAT(error_of([&] { parse_product(refused.first); }), HasSubstr(refused.second));
  }
}

TEST(ProblemText, KeyIsFixedAndTellsEveryFieldApart) {
  const ProductProblem base = parse_product({.shape = "2,4,16,16,8,3,1,1"});
  EXPECT_EQ(canonical_key(base), "fprop f16>f16 nhwc n2 c4 f8 g1 i16x16 k3 s1 d1 p1,1,1,1 bias,relu");

  std::vector<ProductProblem> problems = {base};
  problems.emplace_back(base).groups *= 2;
  for (const size_t axis : {0, 1}) problems.emplace_back(base).axes[axis].size *= 2;
  for (Size ProductProblem::*field : {&ProductProblem::batch, &ProductProblem::channels, &ProductProblem::filters}) {
    problems.emplace_back(base).*field *= 2;
  }
  for (i64 Axis::*field : {&Axis::filter, &Axis::stride, &Axis::dilation, &Axis::pad_begin, &Axis::pad_end}) {
    for (const size_t axis : {0, 1}) problems.emplace_back(base).axes[axis].*field *= 2;
  }
  problems.emplace_back(base).epilogue.bias = false;
  problems.emplace_back(base).epilogue.activation = Activation::none;
  std::set<std::string> keys;
  for (const ProductProblem& problem : problems) {
    keys.insert(canonical_key(problem));
    EXPECT_EQ(Json(problem).get<Problem>().product(), problem);
  }
  EXPECT_EQ(keys.size(), problems.size());
}

TEST(ProblemText, FlagsLeaveDefaultsOut) {
  EXPECT_EQ(to_flags(parse_product({.shape = kStem})), "--shape 128,3,224,224,64,7,2,3");
  EXPECT_EQ(
      to_flags(parse_product(
          {.shape = "1,4,9,9,8,1x3,2,5", .dilation = "1x2", .groups = "2", .pads = "0,1,2,3", .epilogue = "none"})),
      "--shape 1,4,9,9,8,1x3,2,0 --pads 0,1,2,3 --dilation 1x2 --groups 2 --epilogue none");
}

TEST(ProblemText, StoredFormsAreFixed) {
  EXPECT_EQ(Json(from_flags("--shape 2,4,9,8,6,3,1,1")).dump(),
            R"({"op":"fprop","dtype":"f16","out_dtype":"f16","layout":"nhwc","epilogue":"bias,relu","batch":2,)"
            R"("channels":4,"filters":6,"groups":1,"size":[9,8],"filter_size":[3,3],"stride":[1,1],"dilation":[1,1],)"
            R"("pads":[1,1,1,1],"output_size":[9,8]})");
  EXPECT_EQ(canonical_key(from_flags("--gemm 3,4,5 --trans-b --beta 0.1 --accumulate f16")),
            "gemm f16>f16 nt b1 m3 n4 k5 alpha1 beta0.1 residual sums:f16");
  EXPECT_EQ(
      canonical_key(from_flags("--shape1d 1,2,3,4,5,2,0 --op transposed --output-pad 1 --epilogue leaky_relu:.2")),
      "transposed f16>f16 nhwc n1 c2 f4 g1 i3 k5 s2 d1 p0,0 o1 leaky_relu:0.2");
}

TEST(ProblemText, JsonIsChecked) {
  const auto error_with = [](const char* key, const Json& value) {
    Json json = parse_product({.shape = kStem});
    json[key] = value;
    return error_of([&] { json.get<Problem>(); });
  };
  EXPECT_THAT(error_with("batch", 0), HasSubstr("batch is 0"));
  EXPECT_THAT(error_with("batch", 1.5), HasSubstr("whole numbers"));
  EXPECT_THAT(error_with("alpha", 2), HasSubstr("only to a GEMM"));
  EXPECT_THAT(error_with("pads", Json::array()), HasSubstr("does not describe a problem"));
}

}  // namespace
}  // namespace convtune
