#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/program.hpp"
#include "compile/ranged_kernels.hpp"
#include "passes/ranged_model.hpp"
#include "problem/parse.hpp"
#include "problem/problem_range.hpp"
#include "search/candidates.hpp"

namespace convtune {

// Small products in which, between them, every kind of axis varies.
inline std::vector<ProblemRange> ranged_products() {
  const auto range = [](const ProblemFlags& flags, const char* least, const char* most) {
    return ProblemRange(parse_problem(flags), parse_input_shapes(least), parse_input_shapes(most));
  };
  return {
      range({.gemm = "20,24,200", .gemm_batch = "2", .epilogue = "bias,relu"}, "a=1x1,b=1x1x1",
            "a=3x40x260,b=3x260x40"),
      range({.shape = "2,8,5,5,8,3,2,1", .op = "wgrad"}, "x=1x1x1x2,w=1x1x3x3", "x=3x11x9x9,w=20x11x3x3"),
      range({.shape = "2,16,5,5,16,3,1,1", .epilogue = "scale,bias,residual"}, "x=1x1x5x1,w=2x1x3x3",
            "x=2x30x5x9,w=35x30x3x3"),
      range({.gemm = "33,16,64", .beta = "1", .dtype = "tf32", .trans_a = true, .trans_b = true}, "a=1x3", "a=70x150"),
      range({.shape = "2,8,6,6,16,3,2,1", .op = "dgrad"}, "x=1x2x1x1,w=3x2x3x3", "x=2x9x9x9,w=17x9x3x3"),
      range({.gemm = "16,32,64", .dtype = "s8"}, "b=64x1", "b=64x90"),
      range({.gemm = "16,32,32", .gemm_batch = "3", .dtype = "f32"}, "a=1x16x32", "a=5x16x32"),
      range({.shape1d = "2,6,9,10,4,2,1", .op = "transposed", .layout = "nchw"}, "x=1x1x1,w=1x1x4",
            "x=3x9x20,w=9x20x4"),
      range({.shape = "2,16,6,6,16,3,1,1", .groups = "2", .op = "wgrad", .layout = "nchw"}, "1x16x1x1", "3x16x8x9"),
      range({.shape = "2,64,6,6,64,3,2,1", .op = "dgrad"}, "1x64x1x1", "3x64x11x9"),
      range({.shape = "2,3,12,12,16,5,2,2", .layout = "nchw"}, "1x3x1x1", "3x3x17x19"),
      range({.shape3d = "1,16,3,4,4,16,3,1,1", .dtype = "bf16"}, "1x16x1x1x1", "2x16x4x5x9"),
      range({.gemm = "1,40,200", .epilogue = "bias,residual", .trans_b = true}, "a=1x200", "a=11x200"),
      range({.shape = "2,16,6,6,16,3,2,1", .groups = "16", .op = "wgrad"}, "1x16x1x1", "3x16x13x19"),
      range({.gemm = "2,24,256", .weight_dtype = "s4", .trans_b = true}, "a=1x256", "a=37x256"),
      range({.gemm = "70,72,320", .gemm_batch = "2", .epilogue = "bias,residual"}, "a=1x1x8,b=1x8x8",
            "a=3x140x520,b=3x520x152")};
}

// A random kernel for one of them.
struct RangedProduct {
  // Every other round through the products takes only their aligned sizes, which more families can.
  RangedProduct(std::uint64_t seed, const Device& device, const SpaceOptions& options = {})
      : dice(seed), range(ranged_products()[seed % ranged_products().size()]), ranges(range.ranges()) {
    if (seed / ranged_products().size() % 2 == 1) ranges = aligned_ranges(range).value_or(ranges);
    const Problem problem = range.at(formulas_of(ranges));
    const Candidate candidate = any_candidate(problem, device, dice, options);
    label = fmt::format("seed {}, {}: {} {}", seed, to_flags(problem), candidate.family, to_string(candidate.config));
    program = render_program(problem, device, candidate);
  }

  // Of any family alike.
  static Candidate any_candidate(const Problem& problem, const Device& device, Dice& dice,
                                 const SpaceOptions& options = {}) {
    std::map<std::string, std::vector<Candidate>> families;
    for (const Candidate& candidate : list_candidates(problem, device, options))
      families[candidate.family].push_back(candidate);
    return dice.pick(std::next(families.begin(), dice.between(0, std::ssize(families) - 1))->second);
  }

  SizeValues sizes_to_try(int attempt) { return sizes_within(ranges, attempt, dice); }

  Dice dice;
  ProblemRange range;
  std::vector<SizeRange> ranges;
  std::string label;
  Program program;
};

}  // namespace convtune
