#include "problem/problem.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <set>

#include "problem/parse.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using ::testing::HasSubstr;

constexpr const char* kStem = "128,3,224,224,64,7,2,3";

TEST(Problem, CountsItsWork) {
  const Problem stem = parse_problem({.shape = kStem});
  EXPECT_EQ(stem.height().output(), 112);
  EXPECT_EQ(stem.depth(), 147);
  EXPECT_EQ(stem.flops(), 2.0 * 128 * 112 * 112 * 64 * 147);
  EXPECT_EQ(stem.tensor_bytes(), 2 * (128 * 3 * 224 * 224 + 64 * 147 + 64 + 128 * 112 * 112 * 64));
  EXPECT_EQ(stem.least_traffic_bytes(), stem.tensor_bytes());

  const Problem sparse = parse_problem({.shape = "1,8,10,10,4,1,2,0", .groups = "2", .epilogue = "none"});
  EXPECT_EQ(sparse.least_traffic_bytes(), 2 * (8 * 5 * 5 + 4 * 4 + 4 * 5 * 5));
}

TEST(ParseProblem, ReadsEachAxis) {
  const Problem problem = parse_problem({.shape = "2,6,17,19,8,1x7,2x1,0x3", .dilation = "3x2", .groups = "2"});
  EXPECT_EQ(problem.height(), (Axis{17, 1, 2, 3, 0, 0}));
  EXPECT_EQ(problem.width(), (Axis{19, 7, 1, 2, 3, 3}));
  EXPECT_EQ(problem.group_channels(), 3);
  EXPECT_EQ(parse_problem({.shape = "2,6,17,19,8,1X7,2×1,3x2,0 x 3,2,9,13"}), problem);
}

TEST(ParseProblem, ToleratesUsualSpellings) {
  const Problem stem = parse_problem({.shape = kStem});
  for (const char* shape : {"(128, 3, 224, 224, 64, 7, 2, 3)", " [128 3 224 224 64 7x7 2 3] "}) {
    EXPECT_EQ(parse_problem({.shape = shape}), stem) << shape;
  }
  EXPECT_EQ(parse_problem({.shape = kStem,
                           .dilation = "1,1",
                           .epilogue = "Bias, ReLU",
                           .dtype = "FP16",
                           .out_dtype = "half",
                           .op = "fprop",
                           .layout = "NHWC"}),
            stem);
}

TEST(ParseProblem, PadsOverrideTheShape) {
  const Problem uneven = parse_problem({.shape = kStem, .pads = "1,2,3,4"});
  EXPECT_EQ(uneven.height(), (Axis{224, 7, 2, 1, 1, 3}));
  EXPECT_EQ(uneven.width(), (Axis{224, 7, 2, 1, 2, 4}));

  const Problem same = parse_problem({.shape = "1,1,28,9,1,3x2,2x1,9", .dilation = "1x3", .pads = "SAME"});
  EXPECT_EQ(same.height(), (Axis{28, 3, 2, 1, 0, 1}));
  EXPECT_EQ(same.width(), (Axis{9, 2, 1, 3, 1, 2}));
  EXPECT_EQ(parse_problem({.shape = "1,1,8,8,1,1,4,0", .pads = "same"}).width().pad_end, 0);
}

TEST(ParseProblem, ReadsEpilogues) {
  const auto epilogue = [](const char* text) { return parse_problem({.shape = kStem, .epilogue = text}).epilogue; };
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
      {{.shape = kStem, .epilogue = "bias,silu"}, "'silu' is not supported"},
      {{.shape = kStem, .epilogue = "none,relu"}, "none beside"},
      {{.shape = kStem, .epilogue = "bias,bias"}, "twice"},
      {{.shape = kStem, .epilogue = ""}, "empty"},
      {{.shape = kStem, .dtype = "bf16"}, "'bf16' is not supported; use f16"},
      {{.shape = kStem, .out_dtype = "f32"}, "'f32' is not supported"},
      {{.shape = kStem, .op = "dgrad"}, "'dgrad' is not supported"},
      {{.shape = kStem, .layout = "nchw"}, "'nchw' is not supported"},
  };
  for (const auto& refused : cases) {
    EXPECT_THAT(error_of([&] { parse_problem(refused.first); }), HasSubstr(refused.second));
  }
}

TEST(ProblemText, KeyIsFixedAndTellsEveryFieldApart) {
  const Problem base = parse_problem({.shape = "2,4,16,16,8,3,1,1"});
  EXPECT_EQ(canonical_key(base), "fprop f16>f16 nhwc n2 c4 f8 g1 i16x16 k3 s1 d1 p1,1,1,1 bias,relu");

  std::vector<Problem> problems = {base};
  for (i64 Problem::*field : {&Problem::batch, &Problem::channels, &Problem::filters, &Problem::groups}) {
    problems.emplace_back(base).*field *= 2;
  }
  for (i64 Axis::*field :
       {&Axis::size, &Axis::filter, &Axis::stride, &Axis::dilation, &Axis::pad_begin, &Axis::pad_end}) {
    for (const size_t axis : {0, 1}) problems.emplace_back(base).axes[axis].*field *= 2;
  }
  problems.emplace_back(base).epilogue.bias = false;
  problems.emplace_back(base).epilogue.activation = Activation::none;
  std::set<std::string> keys;
  for (const Problem& problem : problems) {
    keys.insert(canonical_key(problem));
    EXPECT_EQ(Json(problem).get<Problem>(), problem);
  }
  EXPECT_EQ(keys.size(), problems.size());
}

TEST(ProblemText, FlagsLeaveDefaultsOut) {
  EXPECT_EQ(to_flags(parse_problem({.shape = kStem})), "--shape 128,3,224,224,64,7,2,3");
  EXPECT_EQ(
      to_flags(parse_problem(
          {.shape = "1,4,9,9,8,1x3,2,5", .dilation = "1x2", .groups = "2", .pads = "0,1,2,3", .epilogue = "none"})),
      "--shape 1,4,9,9,8,1x3,2,0 --pads 0,1,2,3 --dilation 1x2 --groups 2 --epilogue none");
}

TEST(ProblemText, JsonIsChecked) {
  const auto error_with = [](const char* key, const Json& value) {
    Json json = parse_problem({.shape = kStem});
    json[key] = value;
    return error_of([&] { json.get<Problem>(); });
  };
  EXPECT_THAT(error_with("batch", 0), HasSubstr("batch is 0"));
  EXPECT_THAT(error_with("batch", 1.5), HasSubstr("whole numbers"));
  EXPECT_THAT(error_with("pads", Json::array()), HasSubstr("does not describe a problem"));
}

}  // namespace
}  // namespace convtune
