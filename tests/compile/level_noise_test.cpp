#include "compile/level_noise.hpp"

#include <gmock/gmock.h>

#include "passes/quantised_model.hpp"
#include "reference/interpreter.hpp"

namespace convtune {
namespace {

// The share of the outputs that dithering changes. None may move by more than a level.
double dithered_share(DataType levels) {
  QuantisedBuilder net(1, levels);
  const ValueId y = net.pair(net.input({50, 200}));
  net.output(y);
  EXPECT_TRUE(quantises_values(net.graph));
  EXPECT_EQ(level_spacing(net.graph, y), levels == DataType::s8 ? 0x1p-5 : 0);
  const HostTensor plain = interpret(net.graph, net.inputs)[0], moved = interpret(dithered(net.graph), net.inputs)[0];
  double changed = 0;
  for (i64 i = 0; i < 10000; ++i) {
    const double distance = std::abs(real_at(plain, i) - real_at(moved, i));
    EXPECT_LE(distance, levels == DataType::s8 ? 0x1p-5 : std::abs(real_at(plain, i)) / 8 + 0x1p-14);
    changed += distance > 0 ? 1e-4 : 0;
  }
  return changed;
}

TEST(LevelNoise, DitheringMovesAboutATenthOfTheLevelsByOne) {
  EXPECT_NEAR(dithered_share(DataType::s8), 0.125, 0.02);
  EXPECT_NEAR(dithered_share(DataType::e4m3), 0.1, 0.02);
}

TEST(LevelNoise, QuantisedWeightsAloneMakeNone) {
  QuantisedBuilder net;
  const ValueId y = net.add(net.input({8}), net.pair(net.constant({8})));
  EXPECT_FALSE(quantises_values(net.graph));
  EXPECT_EQ(level_spacing(net.graph, y), 0);
}

}  // namespace
}  // namespace convtune
