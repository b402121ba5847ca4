#pragma once

#include <algorithm>

#include "problem/problem.hpp"
#include "property.hpp"
#include "support/scratch.hpp"

namespace convtune {

// Every number of bits is as likely as any other, and so are multiples of the powers of two that kernels like.
inline i64 any_size(i64 most_bits) {
  const i64 bits = any_between(0, most_bits);
  const i64 round_bits = any_between(0, bits);
  return any_between(1, i64{1} << (bits - round_bits)) << round_bits;
}

inline float any_factor() { return any_of<float>({1, 0.1F, -2.5F, 1e20F, 3e-9F}); }

inline Epilogue any_epilogue(Operation operation) {
  if (any_between(0, 2) == 0) return default_epilogue(operation);
  const bool has_tables = operation != Operation::wgrad;
  Epilogue epilogue{has_tables && any_flag(), static_cast<Activation>(any_between(0, 8)), has_tables && any_flag(),
                    any_flag()};
  if (epilogue.activation == Activation::leaky_relu) epilogue.slope = any_factor();
  if (operation == Operation::gemm) {
    epilogue.alpha = any_factor();
    if (epilogue.residual) epilogue.beta = any_factor();
  }
  return epilogue;
}

inline Axis any_axis(Operation operation, i64 most_bits) {
  const auto usual_or_any = [&](i64 least, i64 usual) {
    return any_between(0, 7) < 7 ? any_between(least, usual) : any_size(most_bits / 2);
  };
  Axis axis{any_size(most_bits), usual_or_any(1, 3), usual_or_any(1, 2),
            usual_or_any(1, 1),  usual_or_any(0, 1), usual_or_any(0, 1)};
  axis.size = std::max<i64>(axis.size, axis.reach());
  if (operation == Operation::transposed) axis.output_pad = any_between(0, axis.stride - 1);
  return axis;
}

// Discards the case unless the problem is valid.
inline ProductProblem any_problem(i64 most_bits) {
  ProductProblem problem;
  problem.operation = static_cast<Operation>(any_between(0, 4));
  problem.dtype = any_flag() ? static_cast<DataType>(any_between(0, 6)) : DataType::f16;
  problem.out_dtype = default_out_dtype(problem.dtype);
  if (any_between(0, 3) == 3)
    problem.out_dtype = any_of<DataType>({DataType::f32, DataType::bf16, DataType::e5m2, DataType::s8});
  problem.half_sums = problem.dtype == DataType::f16 && any_between(0, 3) == 3;
  problem.epilogue = any_epilogue(problem.operation);
  problem.groups = problem.is_gemm() || any_flag() ? 1 : any_size(most_bits / 2);
  problem.batch = any_size(most_bits);
  problem.channels = problem.groups * any_size(most_bits);
  problem.filters = any_flag() ? problem.groups * any_size(most_bits) : i64{problem.channels};
  problem.axes.resize(problem.is_gemm() ? 0 : any_between(1, 3));
  for (Axis& axis : problem.axes) axis = any_axis(problem.operation, most_bits);
  if (problem.is_gemm()) {
    problem.trans_a = any_flag();
    problem.trans_b = any_flag();
    problem.gemm_batch = any_flag() ? any_size(most_bits) : 1;
  } else if (any_between(0, 3) == 3) {
    problem.layout = Layout::nchw;
  }
  RC_PRE(error_of([&] { check(problem); }).empty());
  RC_LOG() << to_flags(problem) << '\n';
  return problem;
}

}  // namespace convtune
