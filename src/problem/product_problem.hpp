#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/types.hpp"
#include "ir/window.hpp"
#include "problem/activation.hpp"
#include "problem/packed_weights.hpp"
#include "support/integers.hpp"
#include "support/json.hpp"

namespace convtune {

// So many products of two 8-bit integers add up exactly in f32, even if they are multiplied in f16.
inline constexpr i64 kDeepestExactSum = 256;

enum class Operation { fprop, dgrad, wgrad, transposed, gemm };
enum class Layout { nhwc, nchw };

// output = activation(alpha * sum * scale + bias + beta * residual), in f32.
struct Epilogue {
  bool bias = true;
  Activation activation = Activation::relu;
  bool scale = false;
  bool residual = false;
  float slope = 0;  // of leaky_relu; otherwise 0
  float alpha = 1;  // 1 except in a GEMM
  float beta = 1;   // 1 except in a GEMM with a residual
  // In place of the activation and beta, any continuous function of variable(0), which is alpha * sum * scale + bias,
  // and variable(1), the residual. For example, silu(x0) + x1. With s8 operands, or a short f16 sum to s8, it may also
  // round to whole numbers, and with an s8 output it may end in round(y) + n.
  std::optional<Expr> formula{};

  Expr output() const;  // by those two variables, whether or not there is a formula

  // What a kernel's check computes, and the same with no jumps, if its sums are precise enough for its roundings.
  Expr checked_formula(DataType out_dtype) const;
  Expr smooth_formula(DataType dtype, DataType out_dtype, Size depth) const;

  // The bias buffer holds the scales, then the biases, each if there are any. With scales it is f32.
  i64 bias_tables() const { return (scale ? 1 : 0) + (bias ? 1 : 0); }
  DataType bias_dtype(DataType out_dtype) const { return scale ? DataType::f32 : out_dtype; }

  bool operator==(const Epilogue&) const = default;
};

inline const Epilogue kNoEpilogue{.bias = false, .activation = Activation::none};

// The distance in elements from one pixel or row to the next, where a tensor is a slice of a wider one; otherwise 0.
// A kernel neither writes nor depends on what lies between.
struct Pitches {
  i64 a = 0, residual = 0, out = 0;

  bool operator==(const Pitches&) const = default;
};

// The elements from a tensor's first to its last, with those that its pitch skips.
Size span_of(const Shape& shape, i64 pitch);

// A convolution or a GEMM. The fields describe a layer: x [batch][sizes...][channels], w [filters][taps...][channels /
// groups] and y [batch][outputs...][filters]. With NCHW, the last axis of each comes second. A transposed convolution's
// w is [channels][taps...][filters / groups]. A GEMM has no axes, and batch, filters and channels are its M, N and K.
// Once check() has passed, none of the products below overflows.
struct ProductProblem {
  Operation operation = Operation::fprop;
  DataType dtype = DataType::f16;
  DataType out_dtype = DataType::f16;  // never tf32, which is stored as f32
  Layout layout = Layout::nhwc;
  Epilogue epilogue;
  Size batch = 1;
  Size channels = 1;
  Size filters = 1;
  i64 groups = 1;
  std::vector<Axis> axes = std::vector<Axis>(2);  // outermost first
  bool half_sums = false;                         // sums may be kept in f16
  bool trans_a = false, trans_b = false;          // a GEMM's A is stored [K][M], its B [N][K]
  Size gemm_batch = 1;                            // products that a GEMM stacks
  Pitches pitch{};
  // No earlier kernel writes `b`, so a kernel may load it while the one before it in the stream still runs.
  bool constant_weights = false;
  std::optional<PackedWeights> packed{};  // a GEMM's B, which then lies [N][K] whatever trans_b says

  bool is_gemm() const { return operation == Operation::gemm; }
  Size group_channels() const { return channels / groups; }
  Size group_filters() const { return filters / groups; }
  i64 taps() const;
  // y's size along one of the axes.
  Size y_size(const Axis& axis) const {
    return operation == Operation::transposed ? axis.transposed_output() : axis.output();
  }

  // The tensors of the call. `a`, `b` and `out` are x, w, y for fprop and transposed; y, w, x for dgrad; x, y, w for
  // wgrad; A, B, C for a GEMM, whose shapes start with gemm_batch if that is not 1. A residual is like `out`.
  Shape a_shape() const;
  Shape b_shape() const;
  Shape out_shape() const;
  Size a_elements() const;
  Size b_elements() const;
  Size b_bytes() const;
  Size out_elements() const;
  Size a_span() const;
  Size residual_span() const;  // 0 without a residual
  Size out_span() const;
  // How many biases or scales there are: one for each channel of `out`.
  Size out_channels() const { return operation == Operation::dgrad ? channels : filters; }
  // How many weights each of those channels has.
  Size weights_of_a_channel() const { return b_elements() / out_channels(); }
  DataType bias_dtype() const { return epilogue.bias_dtype(out_dtype); }
  Size bias_elements() const { return out_channels() * epilogue.bias_tables(); }
  Size tensor_bytes() const;  // all of them together

  std::vector<DataType> types() const { return {dtype, out_dtype}; }
  // It has a pitch, a formula or constant weights. Only compiling a model makes such problems, and flags cannot state
  // them.
  bool is_fused_in_model() const { return pitch != Pitches{} || epilogue.formula.has_value() || constant_weights; }

  // Whether cuDNN or cuBLASLt can compute the same from the same tensors.
  bool has_baseline() const { return !is_fused_in_model() && !packed; }

  double flops() const;
  double least_traffic_bytes() const;  // each value that is needed read once, each output written once

  bool operator==(const ProductProblem&) const = default;
};

DataType default_out_dtype(DataType dtype);
Epilogue default_epilogue(Operation operation);

// Throws BadInput unless the problem is well formed. Every single size, padded axes included, is below 2^31.
void check(const ProductProblem& problem);
// Why kernels cannot address the tensors at these pitches, or empty.
std::string_view pitch_refusal(const ProductProblem& problem);
void check_size(std::string_view name, Size value, i64 least);
void check_rank(size_t rank);  // the number of spatial axes

// As for any Problem.
std::string canonical_key(const ProductProblem& problem);
std::string to_flags(const ProductProblem& problem);
void to_json(Json& json, const ProductProblem& problem);
void from_json(const Json& json, ProductProblem& problem);

}  // namespace convtune
