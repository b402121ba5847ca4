#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "problem/parse.hpp"
#include "space/space.hpp"

// Problems and candidates for the tests of the space, of rendering and of the kernels.
namespace convtune {

inline Problem layer(const std::string& shape, ProblemFlags flags = {}) {
  flags.shape = shape;
  return parse_problem(flags);
}

inline SpaceOptions only(const std::string& family, const std::string& pins = "") {
  SpaceOptions options;
  options.families = {family};
  options.pinned = parse_config(pins);
  return options;
}

// Tests pin only the parameters that they are about, and so outlive changes to the others.
inline Candidate best_with(const Problem& problem, const Device& device, const std::string& family,
                           const std::string& pins = "") {
  const Space space = list_space(problem, device, only(family, pins));
  if (space.candidates.empty()) throw std::runtime_error(family + " takes no '" + pins + "' for " + to_flags(problem));
  return space.candidates.front();
}

// The standard distributions differ between libraries, and a seed must mean the same everywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  i64 between(i64 least, i64 most) { return least + static_cast<i64>(engine_() % (most - least + 1)); }
  bool one_in(i64 count) { return between(1, count) == 1; }
  template <class Item = i64>
  Item pick(const std::vector<Item>& items) {
    return items[between(0, std::ssize(items) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

inline Axis random_axis(Dice& dice) {
  Axis axis;
  axis.filter = dice.pick({1, 1, 2, 3, 3, 3, 4, 5, 7});
  axis.stride = dice.pick({1, 1, 1, 1, 2, 2, 3});
  axis.dilation = dice.pick({1, 1, 1, 1, 2, 3});
  axis.pad_begin = dice.between(0, axis.reach() / 2 + 1);
  axis.pad_end = dice.between(0, axis.reach() / 2 + 1);
  axis.size = std::max(dice.between(1, 40), axis.reach() - axis.pad_begin - axis.pad_end);
  return axis;
}

// Small problems of awkward sizes. They take turns through the kinds of layer, so that every family gets some.
inline std::vector<Problem> random_problems(std::size_t count, std::uint64_t seed) {
  enum Kind { aligned, ragged, few_channels, patches, depthwise, narrow_groups, any_groups, kinds };
  Dice dice(seed);
  std::vector<Problem> problems(count);
  for (std::size_t index = 0; index < count; ++index) {
    Problem& problem = problems[index];
    problem.epilogue = {!dice.one_in(3), dice.one_in(2) ? Activation::relu : Activation::none};
    problem.batch = dice.between(1, 6);
    problem.axes = {random_axis(dice), random_axis(dice)};
    i64 channels = dice.between(1, 100);
    i64 filters = dice.between(1, 150);
    switch (index % kinds) {
      case aligned:
        channels = round_up(channels, 8);
        filters = round_up(filters, 8);
        for (Axis& axis : problem.axes) axis.stride = 1;
        break;
      case few_channels:
        channels = dice.between(1, 6);
        problem.axes.back().dilation = 1;
        break;
      case patches:
        channels = dice.between(1, 6);
        for (Axis& axis : problem.axes) axis = {axis.filter * dice.between(1, 9), axis.filter, axis.filter};
        break;
      case depthwise:
        problem.groups = round_up(channels, 2);
        channels = filters = 1;
        break;
      case narrow_groups:
        problem.groups = 8 * dice.between(1, 3);
        channels = filters = dice.pick({2, 4, 8, 16, 32});
        break;
      case any_groups:
        problem.groups = dice.between(2, 5);
        channels = dice.between(1, 20);
        break;
    }
    problem.channels = channels * problem.groups;
    problem.filters = filters * problem.groups;
    check(problem);
  }
  return problems;
}

}  // namespace convtune
