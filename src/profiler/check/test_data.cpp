#include "profiler/check/test_data.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "profiler/check/layer.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr double kIntegerMeanSquare = 2.5;  // of -2, -1, 1 and 2
constexpr double kS8Outputs = 24;           // with a bias and a residual, one in 500 saturates
constexpr double kEpilogueError = 0x1p-18;  // f32 in any order, and fast exponentials
constexpr double kLargestHalfSums = 1024;   // in deviation, so that none overflows before a small alpha shrinks it
// Sums of this many small integers stay within 2048, which f16 holds exactly, by nine deviations.
constexpr double kLongestExactHalfSum = 8192;
constexpr double kLongestHalfSumOfOnes = 2048;  // past it, adding one changes nothing

// The deviations at which a type's values are seldom subnormal or zero, and seldom saturate.
struct Deviations {
  double least, most;

  double nearest(double wanted) const { return std::clamp(wanted, least, most); }
};

Deviations deviations_of(DataType type) {
  if (type == DataType::s8) return {0.75, 40};
  if (type == DataType::e4m3) return {0.25, 64};
  if (type == DataType::f16 || type == DataType::e5m2) return {0x1p-8, 4096};
  return {0x1p-40, 0x1p40};
}

double longest_sum(const ProductProblem& problem) {
  return static_cast<double>(reference::layer_of(problem).longest_sum());
}

double gain_of(float factor) { return factor == 0 ? 1 : std::abs(factor); }

double mean_square(TestData data) { return data == TestData::integers ? kIntegerMeanSquare : 1; }

// The deviation of alpha times the longest sums.
double sum_size(const ProductProblem& problem, TestData data, double operands) {
  return gain_of(problem.epilogue.alpha) * operands * operands * mean_square(data) * std::sqrt(longest_sum(problem));
}

// Near 1, where activations bend, unless that would starve integers of their range.
double wanted_output_size(const ProductProblem& problem) {
  if (problem.out_dtype == DataType::s8) return kS8Outputs;
  const Activation activation = problem.epilogue.activation;
  const bool any_size_will_do =
      activation == Activation::none || activation == Activation::relu || activation == Activation::leaky_relu;
  const bool needs_room = problem.dtype == DataType::s8 && !problem.epilogue.scale;
  return needs_room && any_size_will_do ? deviations_of(problem.out_dtype).most : 1;
}

double operand_deviation(const ProductProblem& problem) {
  const Deviations deviations = deviations_of(problem.dtype);
  if (problem.dtype == DataType::s8 && problem.epilogue.scale) return deviations.most;
  double product = wanted_output_size(problem) / sum_size(problem, TestData::normal, 1);
  if (problem.half_sums) product = std::min(product, kLargestHalfSums / std::sqrt(longest_sum(problem)));
  return deviations.nearest(std::sqrt(product));
}

// A factor whose products with small integers add up exactly in f32, fused or not.
bool is_exact_factor(float factor) {
  int exponent = 0;
  return factor == 0 || (std::abs(std::frexp(factor, &exponent)) == 0.5F && std::abs(exponent - 1) <= 4);
}

bool is_exact(const Epilogue& epilogue) {
  const Activation activation = epilogue.activation;
  return (activation == Activation::none || activation == Activation::relu || activation == Activation::relu6) &&
         !epilogue.formula && is_exact_factor(epilogue.alpha) && is_exact_factor(epilogue.beta);
}

// Each addition rounds to 11 bits.
double half_sum_error(double depth) { return std::min(0x1p-11 * (4 + std::sqrt(depth)), 0x1p-2); }

double sum_error(const ProductProblem& problem) {
  const double depth = longest_sum(problem);
  if (problem.half_sums) return half_sum_error(depth);
  if (problem.dtype == DataType::s8) return 0;
  // Tensor cores keep about 14 bits of these sums, which kernels move to f32 at least every 1024 products.
  if (is_float8(problem.dtype)) return 0x1p-9 + 0x1p-16 * std::min(depth, 1024.0);
  // Errors of rounding mostly cancel. Tensor cores truncate, once for each instruction, and those errors add up.
  const double growing = problem.dtype == DataType::f32
                             ? 0x1p-22 * std::sqrt(depth)
                             : 0x1p-18 + 0x1p-27 * depth * static_cast<double>(size_of(problem.dtype));
  return std::min(growing, 0x1p-7);
}

double relative_error(const ProductProblem& problem, TestData data) {
  if (data != TestData::integers) {
    const double slack = problem.out_dtype == DataType::f32    ? 0
                         : problem.out_dtype == DataType::bf16 ? 0x1p-8
                                                               : 0x1p-11;
    return kEpilogueError + sum_error(problem) + slack;
  }
  if (problem.half_sums && longest_sum(problem) > kLongestExactHalfSum) return sum_error(problem);
  return is_exact(problem.epilogue) ? 0 : kEpilogueError;
}

// NaN, infinity and minus infinity. e4m3 has only the first.
std::array<std::uint32_t, 3> non_finite_bits(DataType type) {
  if (type == DataType::f16) return {0x7E00, 0x7C00, 0xFC00};
  if (type == DataType::bf16) return {0x7FC0, 0x7F80, 0xFF80};
  if (type == DataType::e5m2) return {0x7E, 0x7C, 0xFC};
  if (type == DataType::e4m3) return {0x7F, 0x7F, 0xFF};
  return {0x7FC00000, 0x7F800000, 0xFF800000};
}

}  // namespace

NonFiniteValues non_finite_values(const ProductProblem& problem, std::uint64_t seed) {
  // So few that most windows hold none, since only those can show a leak. The other entries repeat them.
  const auto windows = static_cast<size_t>(problem.a_elements() / reference::layer_of(problem).longest_sum());
  const size_t distinct = std::clamp<size_t>(windows / 8, 3, NonFiniteValues::kCount);
  std::mt19937_64 random(seed);
  NonFiniteValues values;
  for (size_t i = 0; i < NonFiniteValues::kCount; ++i) {
    // The last element lies at every edge that a tile can overhang.
    values.index.at(i) = i == 0         ? i64{problem.a_elements()} - 1
                         : i < distinct ? static_cast<i64>(random() % i64{problem.a_elements()})
                                        : values.index.at(i % distinct);
    values.bits.at(i) = non_finite_bits(problem.dtype).at(i % distinct % 3);
  }
  const i64 run = problem.a_shape().back();
  for (i64& index : values.index) index += index / run * (std::max(problem.pitch.a, run) - run);
  return values;
}

TestData as_test_data(TimingData data) {
  if (data == TimingData::normal) return TestData::normal;
  return data == TimingData::uniform ? TestData::uniform : TestData::ones;
}

void require_checkable(const ProductProblem& problem, TimingData data) {
  if (data != TimingData::ones || !problem.half_sums || longest_sum(problem) <= kLongestHalfSumOfOnes) return;
  throw BadInput(
      fmt::format("--data ones gives sums of {:.0f}, and with --accumulate f16 only those up to {:.0f} can be checked. "
                  "Use --data uniform.",
                  longest_sum(problem), kLongestHalfSumOfOnes));
}

Spread spread_of(const ProductProblem& problem, TestData data) {
  if (data == TestData::non_finite) data = TestData::integers;
  if (data == TestData::ones) return {};
  const double operands = data == TestData::integers ? 1 : operand_deviation(problem);
  const double sums = sum_size(problem, data, operands);
  const double scales = problem.epilogue.scale ? wanted_output_size(problem) / sums : 1;
  if (data == TestData::integers) return {.scales = static_cast<float>(std::exp2(std::round(std::log2(scales))))};
  const Deviations outputs = deviations_of(problem.out_dtype);
  return {.operands = static_cast<float>(operands),
          .scales = static_cast<float>(scales),
          .biases = static_cast<float>(outputs.nearest(sums * scales)),
          .residual = static_cast<float>(outputs.nearest(sums * scales / gain_of(problem.epilogue.beta)))};
}

Tolerance tolerance_of(const ProductProblem& problem, TestData data) {
  const bool non_finite = data == TestData::non_finite;
  if (non_finite) data = TestData::integers;
  const Epilogue& epilogue = problem.epilogue;
  const Spread spread = spread_of(problem, data);
  const double added = std::max(epilogue.bias ? spread.biases : 0.0F,
                                epilogue.residual ? std::abs(epilogue.beta) * spread.residual : 0.0F);
  const double typical =
      std::max(sum_size(problem, data, spread.operands) * spread.scales, added * std::sqrt(mean_square(data)));
  const float slope = epilogue.formula
                          ? static_cast<float>(steepest_slope(epilogue.smooth_formula(problem.dtype, problem.out_dtype,
                                                                                      problem.weights_of_a_channel()))
                                                   .value())
                          : std::abs(epilogue.slope);
  return {.relative = static_cast<float>(relative_error(problem, data)),
          .typical = static_cast<float>(typical) * std::max(1.0F, slope),
          .non_finite = non_finite ? 1 : 0};
}

}  // namespace convtune
