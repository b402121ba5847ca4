// What makes a problem well formed.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/walk.hpp"
#include "problem/names.hpp"
#include "problem/product_problem.hpp"
#include "problem/tensors.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr i64 kLargestSize = (i64{1} << 31) - 1;  // kernels hold single sizes in an int
constexpr i64 kMostElements = i64{1} << 56;       // leaves room for bytes and for sums of tensors

void require(bool holds, std::string_view otherwise) {
  if (!holds) throw BadInput(std::string(otherwise));
}

void check_axis_sizes(const Axis& axis, std::string_view name) {
  check_size(name, axis.size, 1);
  check_size("filter size", axis.filter, 1);
  check_size("stride", axis.stride, 1);
  check_size("dilation", axis.dilation, 1);
  check_size("padding", axis.pad_begin, 0);
  check_size("padding", axis.pad_end, 0);
  check_size("output padding", axis.output_pad, 0);
}

void check_transposed_axis(const Axis& axis, std::string_view name) {
  if (axis.output_pad >= std::max(axis.stride, axis.dilation)) {
    throw BadInput(fmt::format("output padding {} is too large; it must be below the stride {} or the dilation {}",
                               axis.output_pad, axis.stride, axis.dilation));
  }
  const i64 pads = axis.pad_begin + axis.pad_end;
  const Size uncropped = axis.transposed_output() + pads;
  check_size(fmt::format("padded output {}", name), uncropped, 1);
  if (pads >= uncropped.least()) {
    throw BadInput(fmt::format("padding {}+{} crops away the whole output {} of {}; use less padding", axis.pad_begin,
                               axis.pad_end, name, uncropped));
  }
}

void check_forward_axis(const Axis& axis, std::string_view name) {
  require(axis.output_pad == 0, "--output-pad applies only to --op transposed; leave it out");
  const Size padded = axis.size + axis.pad_begin + axis.pad_end;
  check_size(fmt::format("padded {}", name), padded, 1);
  if (axis.reach() > padded.least()) {
    const std::string dilated =
        axis.dilation > 1 ? fmt::format(" ({} with dilation {})", axis.reach(), axis.dilation) : "";
    throw BadInput(
        fmt::format("filter {0} {1}{2} is larger than the padded {0} {3}; use a smaller filter or more padding", name,
                    axis.filter, dilated, padded));
  }
}

void check_groups_divide(i64 groups, Size count, std::string_view name) {
  if (count % groups != 0) {
    throw BadInput(fmt::format("{} groups do not divide {} {}; use a number that divides both channels and filters",
                               groups, count, name));
  }
}

void check_convolution(const ProductProblem& problem) {
  const size_t rank = problem.axes.size();
  check_rank(rank);
  require(!problem.trans_a && !problem.trans_b && problem.gemm_batch == 1 && problem.epilogue.alpha == 1 &&
              problem.epilogue.beta == 1,
          "trans_a, trans_b, gemm_batch, alpha and beta apply only to a GEMM; leave them out");
  check_size("batch", problem.batch, 1);
  check_size("channels", problem.channels, 1);
  check_size("filters", problem.filters, 1);
  check_size("groups", problem.groups, 1);
  for (size_t i = 0; i < rank; ++i) {
    const std::string_view name = axis_name(rank, i).word;
    check_axis_sizes(problem.axes[i], name);
    (problem.operation == Operation::transposed ? check_transposed_axis : check_forward_axis)(problem.axes[i], name);
  }
  check_groups_divide(problem.groups, problem.channels, "channels");
  check_groups_divide(problem.groups, problem.filters, "filters");
}

void check_gemm(const ProductProblem& problem) {
  require(problem.axes.empty() && problem.groups == 1 && problem.layout == Layout::nhwc,
          "a GEMM has no spatial axes, groups or layout; leave them out");
  check_size("M", problem.batch, 1);
  check_size("N", problem.filters, 1);
  check_size("K", problem.channels, 1);
  check_size("GEMM batch", problem.gemm_batch, 1);
}

void check_packed(const ProductProblem& problem) {
  require(problem.is_gemm() && !problem.trans_a && problem.gemm_batch == 1,
          "packed weights need a single GEMM whose A is not transposed");
  require(problem.dtype == DataType::f16 || problem.dtype == DataType::bf16, "packed weights need --dtype f16 or bf16");
  require(!problem.half_sums, "packed weights are summed in f32; leave --accumulate out");
  check_size("--group-size", problem.packed->group_size, 1);
  if (problem.channels % PackedWeights::kRun != 0 || problem.packed->group_size % PackedWeights::kRun != 0) {
    throw BadInput(fmt::format("packed weights need K and --group-size to be multiples of {}, not {} and {}",
                               PackedWeights::kRun, problem.channels, problem.packed->group_size));
  }
}

void check_types(const ProductProblem& problem) {
  require(std::max(problem.dtype, problem.out_dtype) <= DataType::s8, "a convolution or a GEMM cannot have this type");
  require(problem.out_dtype != DataType::tf32, "tf32 is not an output type; use f32");
  if (problem.half_sums && problem.dtype != DataType::f16) {
    throw BadInput(fmt::format("--accumulate f16 needs f16 inputs, not {}; leave it out", to_string(problem.dtype)));
  }
}

void check_epilogue(const ProductProblem& problem) {
  const Epilogue& epilogue = problem.epilogue;
  require(problem.operation != Operation::wgrad || !(epilogue.scale || epilogue.bias),
          "wgrad has no output channels to scale or bias; leave scale and bias out of the epilogue");
  require(std::isfinite(epilogue.alpha) && std::isfinite(epilogue.beta) && std::isfinite(epilogue.slope),
          "alpha, beta and the slope of leaky_relu must be finite numbers");
  require(epilogue.slope == 0 || epilogue.activation == Activation::leaky_relu,
          "only leaky_relu has a slope; leave it out");
  require(epilogue.residual ? epilogue.beta != 0 : epilogue.beta == 1,
          "beta is the factor of the residual; give a nonzero beta and a residual, or neither");
  if (!epilogue.formula) return;
  const auto is_given = [&](const Expr& input) { return input.number() <= (epilogue.residual ? 1 : 0); };
  require(
      epilogue.activation == Activation::none && epilogue.beta == 1 && epilogue.formula->is_real() &&
          std::ranges::all_of(nodes_of({*epilogue.formula}, Op::variable), is_given) &&
          steepest_slope(epilogue.smooth_formula(problem.dtype, problem.out_dtype, problem.weights_of_a_channel())),
      "an epilogue's formula must be a continuous function of the sum and the residual, and replaces the activation");
}

// This also bounds the products in flops(), each of which is at most one tensor's size.
void check_elements(const TensorInfo& tensor) {
  i64 elements = 1;
  for (const Size each : tensor.shape) {
    const i64 size = each.most();
    if (elements > kMostElements / size) {
      throw BadInput(
          fmt::format("the {} is too large: its size overflows 2^56 values; use smaller sizes", tensor.meaning));
    }
    elements *= size;
  }
}

}  // namespace

void check_size(std::string_view name, Size value, i64 least) {
  if (value.least() < least) throw BadInput(fmt::format("{} is {}, but must be at least {}", name, value, least));
  if (value.most() > kLargestSize) {
    throw BadInput(fmt::format("{} {} is too large; it must be at most {}", name, value, kLargestSize));
  }
}

void check_rank(size_t rank) {
  if (rank < 1 || rank > 3) throw BadInput(fmt::format("{}D convolution is not supported; give 1 to 3 sizes", rank));
}

void check(const ProductProblem& problem) {
  (problem.is_gemm() ? check_gemm : check_convolution)(problem);
  check_types(problem);
  if (problem.packed) check_packed(problem);
  check_epilogue(problem);
  for (const TensorInfo& tensor : tensors_of(problem)) check_elements(tensor);
  require(pitch_refusal(problem).empty(), pitch_refusal(problem));
}

std::string_view pitch_refusal(const ProductProblem& problem) {
  const Pitches& pitch = problem.pitch;
  if (pitch == Pitches{}) return "";
  const bool is_forward = problem.operation != Operation::dgrad && problem.operation != Operation::wgrad;
  const bool has_runs =
      problem.groups == 1 || (problem.groups == problem.channels && problem.groups == problem.filters);
  if (!is_forward || problem.layout != Layout::nhwc || !has_runs || problem.gemm_batch != 1 || problem.trans_a) {
    return "a pitch needs a channels-last convolution that is depthwise or has one group, or a single GEMM whose A is "
           "not transposed";
  }
  const auto fits = [](i64 given, const Shape& shape, DataType type) {
    const i64 run = shape.back();
    return given == 0 || (given > run && given <= kLargestSize && std::gcd(given, run) * size_of(type) % 16 == 0 &&
                          elements_of(shape).most() / run <= kMostElements / given);
  };
  return fits(pitch.a, problem.a_shape(), problem.dtype) && fits(pitch.out, problem.out_shape(), problem.out_dtype) &&
                 fits(pitch.residual, problem.out_shape(), problem.out_dtype) &&
                 (problem.epilogue.residual || pitch.residual == 0)
             ? ""
             : "a pitch must be larger than its tensor's last size, and both must be multiples of 16 bytes";
}

}  // namespace convtune
