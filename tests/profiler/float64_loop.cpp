#include "profiler/float64_loop.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "ir/values.hpp"
#include "problem/parse.hpp"
#include "profiler/check/test_data.hpp"
#include "profiler/tensors.hpp"

namespace convtune {
namespace {

using Values = std::vector<double>;

Values gemm_sums(const ProductProblem& problem, const Values& a, const Values& b) {
  const i64 m = problem.batch;
  const i64 n = problem.filters;
  const i64 k = problem.channels;
  Values sums(problem.out_elements());
  const Shape extents = {problem.gemm_batch, m, n, k};
  Shape at(4);
  do {
    const i64 stack = at[0], row = at[1], column = at[2], depth = at[3];
    sums[(stack * m + row) * n + column] +=
        a[stack * m * k + (problem.trans_a ? depth * m + row : row * k + depth)] *
        b[stack * n * k + (problem.trans_b ? column * k + depth : depth * n + column)];
  } while (advance(at, extents));
  return sums;
}

// The place of a tap, and of the cells of x and y that it joins, each counted over the spatial axes alone.
struct Link {
  i64 x = 0, w = 0, y = 0;
};

std::vector<Link> links_of(const ProductProblem& problem) {
  const bool transposed = problem.operation == Operation::transposed;
  std::vector<Link> links(1);
  for (const Axis& axis : problem.axes) {
    const i64 y_size = problem.y_size(axis);
    std::vector<Link> longer;
    for (i64 window = 0; window < (transposed ? i64{axis.size} : y_size); ++window) {
      for (i64 tap = 0; tap < axis.filter; ++tap) {
        const i64 cell = window * axis.stride + tap * axis.dilation - axis.pad_begin;
        if (cell < 0 || cell >= (transposed ? y_size : i64{axis.size})) continue;
        for (const Link& link : links) {
          longer.push_back({link.x * axis.size + (transposed ? window : cell), link.w * axis.filter + tap,
                            link.y * y_size + (transposed ? cell : window)});
        }
      }
    }
    links = longer;
  }
  return links;
}

Values convolution_sums(const ProductProblem& problem, const Values& a, const Values& b) {
  i64 x_cells = 1;
  i64 y_cells = 1;
  for (const Axis& axis : problem.axes) x_cells *= axis.size, y_cells *= problem.y_size(axis);
  const auto offset = [&](i64 outer, i64 cell, i64 cells, i64 channel, i64 channels) {
    return outer * cells * channels +
           (problem.layout == Layout::nchw ? channel * cells + cell : cell * channels + channel);
  };
  const std::vector<Link> links = links_of(problem);
  const i64 taps = problem.taps();
  const i64 channels = problem.group_channels();
  const i64 filters = problem.group_filters();
  const i64 all_channels = problem.channels, all_filters = problem.filters;
  const Shape extents = {problem.batch, problem.groups, channels, filters};
  Values sums(problem.out_elements());
  Shape at(4);
  do {
    const i64 image = at[0], group = at[1], channel = at[2], filter = at[3];
    const i64 c = group * channels + channel, f = group * filters + filter;
    for (const Link& link : links) {
      const i64 x = offset(image, link.x, x_cells, c, all_channels);
      const i64 y = offset(image, link.y, y_cells, f, all_filters);
      const i64 w = problem.operation == Operation::transposed ? offset(c, link.w, taps, filter, filters)
                                                               : offset(f, link.w, taps, channel, channels);
      if (problem.operation == Operation::dgrad) {
        sums[x] += a[y] * b[w];
      } else if (problem.operation == Operation::wgrad) {
        sums[w] += a[x] * b[y];
      } else {
        sums[y] += a[x] * b[w];
      }
    }
  } while (advance(at, extents));
  return sums;
}

double activate(const Epilogue& epilogue, double z) {
  switch (epilogue.activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return std::max(z, 0.0);
    case Activation::relu6:
      return std::clamp(z, 0.0, 6.0);
    case Activation::leaky_relu:
      return std::max(z, 0.0) + epilogue.slope * std::min(z, 0.0);
    case Activation::silu:
      return z / (1 + std::exp(-z));
    case Activation::gelu:
      return z * std::erfc(-z / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
      return z * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (z + 0.044715 * std::pow(z, 3)))) / 2;
    case Activation::hardswish:
      return z * std::clamp(z + 3, 0.0, 6.0) / 6;
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-z));
  }
  return z;
}

}  // namespace

std::vector<ProductProblem> awkward_problems() {
  const std::vector<ProblemFlags> table = {
      {.shape = "3,32,9,7,24,3,1,1", .groups = "2"},
      {.shape = "2,3,23,19,5,3x5,2x3,0", .dilation = "2x1", .pads = "4,0,1,2", .epilogue = "silu", .dtype = "bf16"},
      {.shape = "5,35,4,3,35,3,1,1", .groups = "35", .epilogue = "scale,bias,residual,relu6", .dtype = "s8"},
      {.shape = "2,35,6,5,70,3,2,1", .epilogue = "bias,residual,gelu", .dtype = "f32", .layout = "nchw"},
      {.shape3d = "2,4,5,6,7,6,2x3x1,2x1x3,1",
       .groups = "2",
       .epilogue = "scale,sigmoid",
       .dtype = "e4m3",
       .out_dtype = "e4m3"},
      {.shape = "2,10,11,8,70,3,2,1", .epilogue = "bias,hardswish", .dtype = "tf32", .op = "dgrad"},
      {.shape = "2,6,9,13,4,1x4,3x4,0",
       .dilation = "1x2",
       .groups = "2",
       .epilogue = "scale,bias",
       .op = "dgrad",
       .layout = "nchw"},
      {.shape1d = "3,12,3,24,5,4,3", .groups = "12", .dtype = "e5m2", .out_dtype = "e5m2", .op = "dgrad"},
      {.shape = "9,5,13,11,7,3,2,1", .epilogue = "residual", .out_dtype = "f32", .op = "wgrad"},
      {.shape1d = "7,3,3000,3,2,1,1", .accumulate = "f16", .groups = "3", .op = "wgrad"},
      {.shape3d = "2,6,4,7,5,4,2x3x2,1x2x1,1",
       .dilation = "2",
       .groups = "2",
       .dtype = "s8",
       .out_dtype = "f16",
       .op = "wgrad",
       .layout = "nchw"},
      {.shape = "2,6,4,5,10,4x3,2x3,1",
       .output_pad = "1x2",
       .groups = "2",
       .epilogue = "bias,leaky_relu:0.1",
       .op = "transposed"},
      {.shape3d = "1,4,3,2,4,6,3,2x1x3,1",
       .dilation = "1x2x2",
       .groups = "2",
       .epilogue = "bias,gelu_tanh",
       .op = "transposed",
       .layout = "nchw"},
      {.gemm = "67,70,33", .alpha = "0.3", .beta = "-2"},
      {.gemm = "5,9,700",
       .gemm_batch = "3",
       .epilogue = "scale,bias",
       .dtype = "s8",
       .out_dtype = "bf16",
       .trans_a = true},
      {.gemm = "1,7,130", .gemm_batch = "5", .dtype = "s8", .trans_b = true},
      {.gemm = "9,21,160", .weight_dtype = "s4", .group_size = "64", .trans_b = true},
      {.gemm = "3,70,96", .epilogue = "bias", .dtype = "bf16", .weight_dtype = "u4", .group_size = "32"},
      {.gemm = "12,5,288", .beta = "1", .weight_dtype = "s2"},
      {.gemm = "300,1,9", .alpha = "2", .beta = "0.5", .dtype = "bf16", .trans_a = true, .trans_b = true},
  };
  std::vector<ProductProblem> problems(table.size());
  std::transform(table.begin(), table.end(), problems.begin(), parse_product);
  return problems;
}

double formula_at(const Expr& formula, double sum, double residual) {
  if (formula.args().empty()) return formula.as_real().value_or(formula.number() == 0 ? sum : residual);
  const auto arg = [&](size_t i) { return i < formula.args().size() ? formula_at(formula.arg(i), sum, residual) : 0; };
  return formula.op() == Op::select ? arg(arg(0) != 0 ? 1 : 2) : compute_real(formula.op(), arg(0), arg(1));
}

HostInputs::HostInputs(const ProductProblem& problem)
    : a(problem.a_span() * size_of(problem.dtype), 0),
      b(problem.b_bytes(), 0),
      bias(problem.bias_elements() * size_of(problem.bias_dtype()), 0),
      residual(problem.residual_span() * size_of(problem.out_dtype), 0) {}

Values values_of(DataType type, const std::string& bytes) {
  Values values(bytes.size() / size_of(type));
  for (size_t i = 0; i < values.size(); ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes[i * size_of(type)], size_of(type));
    values[i] = decode(type, bits);
  }
  return values;
}

std::string with_gaps(const std::string& dense, const TensorType& type, i64 pitch) {
  if (pitch == 0) return dense;
  const size_t run = type.shape.back() * size_of(type.dtype);
  std::string spread;
  for (size_t row = 0; row * run < dense.size(); ++row) {
    spread.resize(row * pitch * size_of(type.dtype), static_cast<char>(kPoison));
    spread.append(dense, row * run, run);
  }
  return spread;
}

std::string without_gaps(const std::string& spread, const TensorType& type, i64 pitch) {
  if (pitch == 0) return spread;
  std::string dense;
  for (size_t at = 0; at < spread.size(); at += pitch * size_of(type.dtype)) {
    dense.append(spread, at, type.shape.back() * size_of(type.dtype));
  }
  return dense;
}

Values weights_of(const ProductProblem& problem, const std::string& bytes) {
  if (!problem.packed) return values_of(problem.dtype, bytes);
  const i64 bits = problem.packed->bits(), n = problem.filters, k = problem.channels;
  const i64 groups = ceil_div(k, problem.packed->group_size);
  const Values scales = values_of(problem.dtype, bytes.substr(n * k * bits / 8, 2 * n * groups));
  const std::string zero_points = bytes.substr(n * k * bits / 8 + 2 * n * groups);
  Values weights(n * k);
  for (i64 i = 0; i < n * k; ++i) {
    const i64 group = i / k * groups + i % k / problem.packed->group_size;
    i64 level = static_cast<unsigned char>(bytes[i * bits / 8]) >> i * bits % 8 & ((1 << bits) - 1);
    level -= !zero_points.empty() ? zero_points.at(group) : level >> (bits - 1) << bits;
    weights[problem.trans_b ? i : i % k * n + i / k] =
        decode(problem.dtype, encode(problem.dtype, static_cast<double>(level) * scales[group]));
  }
  return weights;
}

Values outputs_by_definition(const ProductProblem& problem, const HostInputs& inputs) {
  return outputs_from_sums(problem, inputs, {});
}

Values outputs_from_sums(const ProductProblem& problem, const HostInputs& inputs, const Values& first_sums) {
  const Epilogue& epilogue = problem.epilogue;
  const Values bias = values_of(problem.bias_dtype(), inputs.bias);
  const Shape shape = problem.out_shape();
  const Values a =
      values_of(problem.dtype, without_gaps(inputs.a, {problem.dtype, problem.a_shape()}, problem.pitch.a));
  const Values residual =
      values_of(problem.out_dtype, without_gaps(inputs.residual, {problem.out_dtype, shape}, problem.pitch.residual));
  Values outputs = (problem.is_gemm() ? gemm_sums : convolution_sums)(problem, a, weights_of(problem, inputs.b));
  for (size_t i = 0; i < first_sums.size(); ++i) outputs[i] += first_sums[i];
  Shape at(shape.size());
  for (size_t i = 0; i < outputs.size(); ++i, advance(at, shape)) {
    const i64 channel = problem.layout == Layout::nchw ? at[1] : at.back();
    double z = epilogue.alpha * outputs[i] * (epilogue.scale ? bias[channel] : 1);
    if (epilogue.bias) z += bias[bias.size() - problem.out_channels() + channel];
    const double other = epilogue.residual ? residual[i] : 0;
    outputs[i] =
        epilogue.formula ? formula_at(*epilogue.formula, z, other) : activate(epilogue, z + epilogue.beta * other);
  }
  return outputs;
}

void expect_float64_agrees(const ProductProblem& problem, const HostInputs& inputs,
                           const std::vector<float>& reference) {
  const Values wanted = outputs_by_definition(problem, inputs);
  const double typical = tolerance_of(problem, TestData::normal).typical;
  for (size_t i = 0; i < wanted.size(); ++i) {
    ASSERT_NEAR(reference.at(i), wanted[i], 0x1p-20 * (std::abs(wanted[i]) + typical))
        << "output " << i << " of " << to_flags(problem);
  }
}

}  // namespace convtune
