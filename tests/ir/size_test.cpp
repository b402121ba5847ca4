#include <gmock/gmock.h>

#include <array>
#include <functional>
#include <random>

#include "ir/dim.hpp"
#include "ir/size_formula.hpp"

namespace convtune {
namespace {

using Values = std::array<NamedSize, 2>;

// A formula, and the same arithmetic on plain numbers.
struct Twins {
  Size size;
  std::function<i64(const Values&)> at;
};

Twins random_twins(std::mt19937& random, const std::array<Size, 2>& names, int depth) {
  const auto small = static_cast<i64>(random() % 7) + 1;
  if (depth == 0) {
    const size_t which = random() % 3;
    if (which == 2) return {small, [=](const Values&) { return small; }};
    return {names.at(which), [=](const Values& values) { return values.at(which).value; }};
  }
  const Twins a = random_twins(random, names, depth - 1),
              b = random_twins(random, names, static_cast<int>(random() % depth));
  switch (random() % 7) {
    case 0:
      return {a.size + b.size, [=](const Values& v) { return a.at(v) + b.at(v); }};
    case 1:
      return {a.size - b.size, [=](const Values& v) { return a.at(v) - b.at(v); }};
    case 2:
      return {a.size * b.size, [=](const Values& v) { return a.at(v) * b.at(v); }};
    case 3:
      return {floor_div(a.size, small), [=](const Values& v) { return floor_div(a.at(v), small); }};
    case 4:
      return {ceil_div(a.size, names[1]), [=](const Values& v) { return -floor_div(-a.at(v), v[1].value); }};
    case 5:
      return {min(a.size, b.size), [=](const Values& v) { return std::min(a.at(v), b.at(v)); }};
    default:
      return {max(a.size, b.size), [=](const Values& v) { return std::max(a.at(v), b.at(v)); }};
  }
}

SizeRange multiples_of(i64 step, SizeRange range) {
  range.conditions.push_back(size_in(range) % step);
  return range;
}

TEST(Size, FormulasAgreeWithNumbersInEveryForm) {
  std::mt19937 random(1);
  for (int round = 0; round < 600; ++round) {
    const i64 step = round % 2 == 0 ? 1 : 4;
    const std::vector<SizeRange> ranges = {multiples_of(step, {"s0", 4, 40, 16}), {"s1", 1, 9, 3}};
    const Twins twins = random_twins(random, {size_in(ranges[0]), size_in(ranges[1])}, 3);
    SCOPED_TRACE(to_string(twins.size));
    ASSERT_EQ(twins.size.typical(), twins.at({{{"s0", 16}, {"s1", 3}}}));
    for (i64 first = 4; first <= 40; first += step) {
      const Values values = {{{"s0", first}, {"s1", static_cast<i64>(random() % 9) + 1}}};
      const i64 wanted = twins.at(values);
      ASSERT_EQ(twins.size.at(values), wanted);
      ASSERT_EQ(Dim(twins.size).at(values), wanted);
      ASSERT_EQ(substitute(twins.size, {{"s0", first}, {"s1", values[1].value}}), wanted);
      ASSERT_THAT(wanted, testing::AllOf(testing::Ge(twins.size.least()), testing::Le(twins.size.most())));
      ASSERT_LE(wanted, most_of(twins.size, ranges));
      ASSERT_EQ(wanted % std::max<i64>(twins.size.known_divisor(), 1), 0);
    }
  }
}

TEST(Size, KnowsWhatTheConditionsImply) {
  const Size any = size_in({"s0", 32, 640, 64}), even = size_in(multiples_of(32, {"s0", 32, 640, 64}));
  EXPECT_NE(ceil_div(any, 2) * 2, any);
  EXPECT_EQ(ceil_div(ceil_div(even, 2), 4) * 8, even);
  EXPECT_EQ(even.known_divisor(), 32);
  EXPECT_THROW(size_in(multiples_of(32, {"s0", 32, 650, 64})), BadInput);
}

TEST(Size, BoundsAProductByItsFactors) {
  const Size height = size_in({"s0", 1, 900, 5}), width = size_in({"s1", 1, 900, 5});
  EXPECT_EQ(((height - height / 2) * (width - width / 3) - 1).least(), 0);
}

TEST(Size, RefusesAnswersThatChangeWithinTheRange) {
  const Size size = size_in({"s0", 2, 10, 5});
  EXPECT_TRUE(size < size + 1);
  EXPECT_TRUE(size >= 2);
  EXPECT_THROW(static_cast<void>(size < 7), VariesWithSize);
  EXPECT_THROW(static_cast<void>(i64{size}), VariesWithSize);
  EXPECT_THROW(floor_div(7, size - 2), VariesWithSize);
}

}  // namespace
}  // namespace convtune
