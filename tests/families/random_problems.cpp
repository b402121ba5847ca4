#include "families/random_problems.hpp"

#include <algorithm>
#include <array>

#include "space/samples.hpp"

namespace convtune {
namespace {

constexpr double kMostFlops = 2e9;
constexpr i64 kMostBytes = i64{16} << 20;

// Five and eleven share no factor, so every pair of operation and type comes up in 55 problems.
constexpr std::array kOperations = {Operation::fprop, Operation::dgrad, Operation::wgrad, Operation::transposed,
                                    Operation::gemm};
constexpr std::array kTypes = {DataType::f16,  DataType::bf16, DataType::e4m3, DataType::f16,
                               DataType::tf32, DataType::s8,   DataType::f16,  DataType::f32,
                               DataType::bf16, DataType::f16,  DataType::e5m2};

i64 draw_channels(Dice& dice) {
  if (dice.one_in(4)) return dice.one_in(2) ? dice.between(1, 4) : dice.between(5, 100);
  const i64 unit = dice.pick({8, 16, 16, 64, 64});
  return unit * dice.between(1, unit == 64 ? 4 : 7);
}

void draw_gemm(Dice& dice, ProductProblem& problem) {
  problem.axes.clear();
  problem.batch = dice.between(1, 700);
  if (dice.one_in(3)) problem.batch = round_up(problem.batch, 16);
  if (dice.one_in(3)) problem.batch = dice.pick({1, 1, 2, 5, 8, 16});
  problem.filters = draw_channels(dice) * dice.pick({1, 1, 3});
  problem.channels = draw_channels(dice) * dice.pick({1, 1, 3, 11});
  problem.trans_a = dice.one_in(2);
  problem.trans_b = dice.one_in(2);
  problem.gemm_batch = dice.pick({1, 1, 1, 2, 5});
  problem.epilogue.alpha = dice.pick<float>({1, 1, 1, 0.5, -2, 0.3});
  if (problem.epilogue.residual) problem.epilogue.beta = dice.pick<float>({1, 1, -0.5, 1.7});
}

void draw_groups(Dice& dice, ProductProblem& problem) {
  const i64 kind = dice.between(0, 10);
  i64 channels = draw_channels(dice);
  i64 filters = draw_channels(dice);
  if (kind < 2) {  // depthwise, sometimes with a multiplier
    problem.groups = channels;
    channels = 1;
    filters = dice.pick({1, 1, 1, 2, 3});
  } else if (kind < 4) {  // narrow
    problem.groups = dice.pick({2, 3, 4, 8, 8, 16, 32});
    channels = dice.pick({2, 3, 4, 4, 8, 8, 16});
    filters = dice.one_in(4) ? dice.between(1, 16) : channels;
  } else if (kind == 4) {
    problem.groups = dice.between(2, 4);
  } else if (kind == 5) {  // a network's first layer
    channels = dice.between(1, 4);
  }
  problem.channels = problem.groups * channels;
  problem.filters = problem.groups * filters;
}

Axis draw_axis(Dice& dice, bool transposed, i64 largest) {
  Axis axis;
  axis.filter = dice.pick({1, 1, 2, 3, 3, 3, 3, 4, 5, 7});
  axis.stride = dice.pick({1, 1, 1, 1, 2, 2, 2, 3, 4});
  axis.dilation = dice.pick({1, 1, 1, 1, 1, 2, 3});
  const bool even = dice.one_in(2);
  axis.pad_begin = even ? (axis.reach() - 1) / 2 : dice.between(0, axis.reach() / 2 + 1);
  axis.pad_end = even ? axis.pad_begin : dice.between(0, axis.reach() / 2 + 1);
  axis.size = dice.between(1, largest);
  if (transposed) axis.output_pad = dice.between(0, std::max(axis.stride, axis.dilation) - 1);
  while (transposed ? axis.transposed_output() < 1 : axis.size + axis.pad_begin + axis.pad_end < axis.reach()) {
    axis.size += 1;
  }
  return axis;
}

void draw_convolution(Dice& dice, ProductProblem& problem) {
  problem.layout = dice.one_in(4) ? Layout::nchw : Layout::nhwc;
  problem.batch = dice.pick({1, 1, 2, 3, 5, 8, 17});
  draw_groups(dice, problem);
  const i64 rank = dice.pick({1, 2, 2, 2, 2, 3});
  const i64 largest = rank == 1 ? 500 : rank == 2 ? 36 : 12;
  const bool square = dice.one_in(2);  // as most real layers are
  problem.axes.clear();
  for (i64 i = 0; i < rank; ++i) {
    Axis axis = draw_axis(dice, problem.operation == Operation::transposed, largest);
    if (square && i > 0) {
      axis = problem.axes.front();
      axis.size += dice.between(0, 3);
    }
    problem.axes.push_back(axis);
  }
}

Epilogue draw_epilogue(Dice& dice, Operation operation) {
  if (dice.one_in(3)) return default_epilogue(operation);
  Epilogue epilogue = kNoEpilogue;
  epilogue.bias = operation != Operation::wgrad && dice.one_in(2);
  epilogue.scale = operation != Operation::wgrad && dice.one_in(3);
  epilogue.residual = dice.one_in(2);
  if (!dice.one_in(4))
    epilogue.activation = static_cast<Activation>(dice.between(1, static_cast<i64>(Activation::sigmoid)));
  if (epilogue.activation == Activation::leaky_relu) epilogue.slope = dice.pick<float>({0.01, 0.2, 1.5});
  return epilogue;
}

ProductProblem draw_problem(Dice& dice, Operation operation, DataType dtype) {
  ProductProblem problem{.operation = operation,
                         .dtype = dtype,
                         .out_dtype = default_out_dtype(dtype),
                         .epilogue = draw_epilogue(dice, operation)};
  if (dice.one_in(3)) {
    problem.out_dtype = dice.pick<DataType>(
        {DataType::f32, DataType::f32, DataType::f16, DataType::bf16, DataType::e4m3, DataType::e5m2, DataType::s8});
  }
  problem.half_sums = dtype == DataType::f16 && dice.one_in(6);
  (problem.is_gemm() ? draw_gemm : draw_convolution)(dice, problem);
  check(problem);
  return problem;
}

// As in ConvNeXt. Independent draws would seldom give such a layer.
void make_large_depthwise(ProductProblem& problem) {
  problem.groups = problem.channels = problem.filters = round_up(problem.group_filters(), 8);
  problem.out_dtype = problem.dtype;
  problem.axes.resize(2);
  for (Axis& axis : problem.axes) {
    const i64 filter = 9 - axis.filter % 2 * 2;
    axis = {.size = axis.size % 40 + 1, .filter = filter, .pad_begin = filter / 2, .pad_end = filter / 2};
  }
}

}  // namespace

std::vector<ProductProblem> random_problems(std::size_t count, unsigned seed) {
  Dice dice(seed);
  std::vector<ProductProblem> problems;
  while (problems.size() < count) {
    const std::size_t turn = problems.size();
    ProductProblem problem =
        draw_problem(dice, kOperations.at(turn % kOperations.size()), kTypes.at(turn % kTypes.size()));
    if (turn % (kOperations.size() * kTypes.size()) < 2) make_large_depthwise(problem);
    if (problem.flops() <= kMostFlops && problem.tensor_bytes() <= kMostBytes) problems.push_back(problem);
  }
  return problems;
}

}  // namespace convtune
