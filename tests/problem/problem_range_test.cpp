#include "problem/problem_range.hpp"

#include <gmock/gmock.h>

#include "problem/parse.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

ProblemRange range_of(const ProblemFlags& flags, const std::string& least, const std::string& most) {
  return {parse_problem(flags), least.empty() ? InputShapes() : parse_input_shapes(least), parse_input_shapes(most)};
}

std::string ends_of(const ProblemRange& range) {
  std::string text;
  for (const SizeRange& each : range.ranges()) text += fmt::format("{} {}-{} ", each.name, each.least, each.most);
  return text;
}

TEST(ProblemRange, TakesShapesInOneOrderWhateverTheLayout) {
  const ProblemRange gemm = range_of({.gemm = "8,16,32", .trans_b = true}, "a=1x4", "b=3x64x16");
  EXPECT_EQ(ends_of(gemm), "stack 1-3 M 1-8 K 4-64 ");
  EXPECT_EQ(gemm.at({{"stack", 2}, {"M", 5}, {"K", 7}}),
            parse_problem({.gemm = "5,16,7", .gemm_batch = "2", .trans_b = true}));
  const ProblemRange layer = range_of({.shape = "2,8,5,6,16,3,1,1"}, "1x8x5x2", "x=2x8x9x6,w=32x8x3x3");
  EXPECT_EQ(ends_of(layer), "N 1-2 H 5-9 W 2-6 F 16-32 ");
}

TEST(ProblemRange, KeepsABroadcastInputAtOne) {
  const ProblemFlags flags{.map = "a * b + c", .reduce = "mean", .axes = "1", .shapes = "a=1x6,b=1x6,c=6"};
  const ProblemRange range = range_of(flags, "a=1x2", "a=9x8,b=1x8");
  EXPECT_EQ(ends_of(range), "axis0 1-9 axis1 2-8 ");
  EXPECT_EQ(to_flags(range.at({{"axis0", 4}, {"axis1", 3}})),
            "--reduce mean --axes 1 --map 'a * b + c' --shapes a=4x3,b=1x3,c=3");
}

TEST(ProblemRange, NamesWhatContradictsTheProblem) {
  const auto refusal = [](const ProblemFlags& flags, const char* least, const char* most) {
    return error_of([&] { range_of(flags, least, most); });
  };
  const ProblemFlags layer{.shape = "2,8,5,6,16,3,1,0"};
  EXPECT_THAT(refusal(layer, "", "y=2x8x5x6"), HasSubstr("--max-shapes: it must be like x=2x8x5x6,w=16x8x3x3"));
  EXPECT_THAT(refusal(layer, "", "w=16x8x5x5"), HasSubstr("axis 2 of 'w' cannot vary"));
  EXPECT_THAT(refusal(layer, "", "1x8x5x6"), HasSubstr("N is 2, which is not between 2 and 1"));
  EXPECT_THAT(refusal(layer, "", "2x8x5x6"), HasSubstr("let no size vary"));
  EXPECT_THAT(refusal(layer, "2x8x2x6", "2x8x5x6"), HasSubstr("larger than the padded height"));
  EXPECT_THAT(refusal({.gemm = "8,16,32"}, "", "a=8x64,b=48x16"),
              HasSubstr("is 48, and must equal another that is 64"));
}

}  // namespace
}  // namespace convtune
