#include "emulator/exercise.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <numbers>

#include "ir/values.hpp"
#include "profiler/tensors.hpp"
#include "space/samples.hpp"

namespace convtune::emulator {
namespace {

// The numbers of templates/check/inputs.cuh, for which the tolerances are meant.
double random_number(Dice& dice, TestData data) {
  if (data == TestData::integers) return dice.pick<double>({-2, -1, 1, 2});
  const auto fraction = [&] { return (static_cast<double>(dice.between(0, 65535)) + 0.5) / 65536; };
  const double radius = std::sqrt(-2 * std::log(fraction()));
  return radius * std::cos(2 * std::numbers::pi * fraction());
}

double as_scale(double number, TestData data) {
  return data == TestData::integers ? number / 2 : std::copysign(1 - 0.5 / (1 + std::abs(number)), number);
}

std::string bytes_of(DataType type, const std::vector<double>& values) {
  const i64 size = size_of(type);
  std::string bytes(values.size() * size, 0);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint32_t bits = encode(type, values[i]);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

std::string random_packed_weights(const ProductProblem& problem, Dice& dice, TestData data, double factor) {
  const PackedWeights::Layout layout = problem.packed->layout(problem.filters, problem.channels);
  std::vector<double> scales(problem.filters * layout.groups);
  for (double& scale : scales) scale = factor / 4 * as_scale(random_number(dice, data), data);
  std::string bytes;
  while (std::ssize(bytes) < layout.scales) bytes += static_cast<char>(dice.between(0, 255));
  bytes += bytes_of(problem.dtype, scales);
  while (std::ssize(bytes) < layout.bytes) bytes += static_cast<char>(dice.between(0, 15));
  return bytes;
}

HostInputs random_inputs(const ProductProblem& problem, TestData data) {
  if (data == TestData::non_finite) {
    HostInputs inputs = random_inputs(problem, TestData::integers);
    const NonFiniteValues values = non_finite_values(problem, 7);
    const i64 size = size_of(problem.dtype);
    for (std::size_t i = 0; i < values.index.size(); ++i) {
      std::memcpy(&inputs.a[values.index[i] * size], &values.bits[i], size);
    }
    return inputs;
  }
  Dice dice(7);
  const Spread spread = spread_of(problem, data);
  const auto fill = [&](std::string& bytes, DataType type, double factor, i64 scales) {
    std::vector<double> values(bytes.size() / size_of(type));
    for (i64 i = 0; i < std::ssize(values); ++i) {
      const double number = random_number(dice, data);
      values[i] = i < scales ? spread.scales * as_scale(number, data) : factor * number;
      if (type == DataType::tf32) values[i] = decode(type, encode(type, values[i]) >> 13 << 13);
    }
    bytes = bytes_of(type, values);
  };
  HostInputs inputs(problem);
  fill(inputs.a, problem.dtype, spread.operands, 0);
  if (problem.packed) {
    inputs.b = random_packed_weights(problem, dice, data, spread.operands);
  } else {
    fill(inputs.b, problem.dtype, spread.operands, 0);
  }
  fill(inputs.bias, problem.bias_dtype(), spread.biases, problem.epilogue.scale ? i64{problem.out_channels()} : 0);
  fill(inputs.residual, problem.out_dtype, spread.residual, 0);
  const auto poison_gaps = [](std::string& bytes, const TensorType& type, i64 pitch) {
    bytes = with_gaps(without_gaps(bytes, type, pitch), type, pitch);
  };
  poison_gaps(inputs.a, {problem.dtype, problem.a_shape()}, problem.pitch.a);
  poison_gaps(inputs.residual, {problem.out_dtype, problem.out_shape()}, problem.pitch.residual);
  return inputs;
}

}  // namespace

std::vector<TestData> kinds_of_data(const Case& one) {
  if (!has_non_finite_inputs(one.problem)) return {TestData::integers, TestData::normal};
  return {TestData::integers, TestData::normal, TestData::non_finite};
}

Exercise::Exercise(const Case& one, TestData data)
    : problem_(one.problem),
      data_(data),
      inputs_(random_inputs(problem_, data)),
      wanted_(one.definition(problem_, inputs_)) {}

std::string Exercise::unwritten_output() const {
  return std::string(problem_.out_span() * size_of(problem_.out_dtype), static_cast<char>(kPoison));
}

std::string Exercise::mistakes_in(const std::string& output) const {
  const Tolerance tolerance = tolerance_of(problem_, data_);
  const auto rounded = [&](double value) { return decode(problem_.out_dtype, encode(problem_.out_dtype, value)); };
  const TensorType type{problem_.out_dtype, problem_.out_shape()};
  const std::string dense = without_gaps(output, type, problem_.pitch.out);
  if (with_gaps(dense, type, problem_.pitch.out) != output) return "a gap of the output has been written";
  const std::vector<double> got = values_of(problem_.out_dtype, dense);
  std::string first;
  i64 count = 0;
  for (std::size_t i = 0; i < wanted_.size(); ++i) {
    if (std::isnan(got.at(i)) && std::isnan(wanted_[i])) continue;
    const double margin =
        std::isfinite(wanted_[i]) ? tolerance.relative * (std::abs(wanted_[i]) + tolerance.typical) : 0;
    if (got.at(i) >= rounded(wanted_[i] - margin) && got[i] <= rounded(wanted_[i] + margin)) continue;
    if (count++ == 0) first = fmt::format("output {} is {}, not {}", i, got[i], wanted_[i]);
  }
  if (count == 0) return "";
  return fmt::format("wrong outputs: {} of {}, on {} data; {}", count, wanted_.size(),
                     data_ == TestData::integers ? "integer"
                     : data_ == TestData::normal ? "normal"
                                                 : "non-finite",
                     first);
}

}  // namespace convtune::emulator
