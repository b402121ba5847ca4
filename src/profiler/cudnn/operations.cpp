#include "profiler/cudnn/operations.hpp"

#include <bit>
#include <numeric>
#include <optional>

#include "profiler/cudnn/tensor.hpp"

namespace convtune::cudnn {
namespace {

enum TensorId : i64 { kA = 1, kB, kOut, kScale, kBias, kResidual, kSixth, kHalf, kFirstVirtual };

constexpr i64 kAlignment = 32;  // the most that any engine asks for
// cuDNN has no hardswish, so it is spelled out as x * clamp(x / 6 + 1 / 2, 0, 1).
constexpr float kSixthValue = 1.0F / 6;
constexpr float kHalfValue = 0.5F;

// What one kind of convolution calls its parts.
struct Roles {
  cudnnBackendDescriptorType_t kind;
  Descriptor::Attribute a, b, out, geometry, alpha, beta;
};

#define CONVTUNE_ROLES(kind, prefix, a, b, out) \
  { kind, prefix##a, prefix##b, prefix##out, prefix##CONV_DESC, prefix##ALPHA, prefix##BETA }
constexpr Roles kForward = CONVTUNE_ROLES(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                                          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y);
constexpr Roles kBackwardData = CONVTUNE_ROLES(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DY, W, DX);
constexpr Roles kBackwardFilter = CONVTUNE_ROLES(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                                 CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DY, DW);
#undef CONVTUNE_ROLES

// A transposed convolution is the backward data of the layer that would undo it, and has that layer's weights.
const Roles& roles_of(Operation operation) {
  if (operation == Operation::fprop) return kForward;
  return operation == Operation::wgrad ? kBackwardFilter : kBackwardData;
}

i64 bias_offset(const ProductProblem& problem) {
  return problem.epilogue.scale ? i64{problem.out_channels()} * size_of(problem.bias_dtype()) : 0;
}

class GraphBuilder {
 public:
  GraphBuilder(std::shared_ptr<const Library> library, const ProductProblem& problem)
      : library_(std::move(library)), problem_(problem) {}

  std::vector<Descriptor> build() const {
    const std::vector<Step> steps = epilogue_steps();
    const auto result = [&](size_t steps_done) {
      return steps_done == steps.size() ? like_output(kOut) : like_output(virtual_id(steps_done));
    };
    std::vector<Descriptor> values{result(0)};
    std::vector<Descriptor> operations{convolution(values.back())};
    for (const Step& step : steps) {
      values.push_back(result(values.size()));
      operations.push_back(pointwise(step, values));
    }
    return operations;
  }

 private:
  // A function of the value so far and, if it is binary, of a tensor or of the value after fewer steps.
  struct Step {
    Descriptor function;
    std::optional<Descriptor> tensor{};
    std::optional<size_t> earlier{};
  };

  static i64 virtual_id(size_t steps_done) { return kFirstVirtual + static_cast<i64>(steps_done); }

  Descriptor tensor(i64 id, DataType type, const Shape& shape, i64 alignment = kAlignment) const {
    Descriptor made = dense_tensor(library_, id, type, shape, problem_.layout);
    if (id == kSixth || id == kHalf) made.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true);
    return made.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, id >= kFirstVirtual)
        .finalize();
  }

  Descriptor like_output(i64 id) const {
    return tensor(id, id >= kFirstVirtual ? DataType::f32 : problem_.out_dtype, problem_.out_shape());
  }

  Shape ones() const {
    Shape shape(problem_.axes.size() + 2, 1);
    return shape;
  }

  Descriptor per_channel(i64 id, i64 offset) const {
    Shape shape = ones();
    shape[problem_.layout == Layout::nhwc ? shape.size() - 1 : 1] = problem_.out_channels();
    return tensor(id, problem_.bias_dtype(), shape, std::gcd(kAlignment, offset));
  }

  Descriptor constant(i64 id) const { return tensor(id, DataType::f32, ones(), sizeof(float)); }

  std::vector<i64> per_axis(i64 Axis::*field) const {
    std::vector<i64> values;
    if (problem_.axes.size() == 1) values.push_back(Axis{}.*field);
    for (const Axis& axis : problem_.axes) values.push_back(axis.*field);
    return values;
  }

  cudnnDataType_t sum_type() const {
    if (problem_.dtype == DataType::s8) return CUDNN_DATA_INT32;
    return problem_.half_sums ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
  }

  // cuDNN infers the groups, and a transposed convolution's output padding, from the tensors' sizes.
  Descriptor convolution(const Descriptor& result) const {
    const std::vector<i64> strides = per_axis(&Axis::stride);
    const Descriptor geometry = Descriptor(library_, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                                    .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, sum_type())
                                    .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
                                    .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, static_cast<i64>(strides.size()))
                                    .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, per_axis(&Axis::pad_begin))
                                    .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, per_axis(&Axis::pad_end))
                                    .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, per_axis(&Axis::dilation))
                                    .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, strides)
                                    .finalize();
    const Roles& roles = roles_of(problem_.operation);
    return Descriptor(library_, roles.kind)
        .set(roles.a, tensor(kA, problem_.dtype, problem_.a_shape()))
        .set(roles.b, tensor(kB, problem_.dtype, problem_.b_shape()))
        .set(roles.out, result)
        .set(roles.geometry, geometry)
        .set(roles.alpha, 1.0F)
        .set(roles.beta, 0.0F)
        .finalize();
  }

  Descriptor function(cudnnPointwiseMode_t mode, std::optional<Descriptor::Attribute> parameter = std::nullopt,
                      double value = 0) const {
    Descriptor made(library_, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    made.set(CUDNN_ATTR_POINTWISE_MODE, mode).set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT);
    if (parameter) made.set(*parameter, value);
    return made.finalize();
  }

  // The residual is added before the bias, which is the order that cuDNN's precompiled engines recognise.
  std::vector<Step> epilogue_steps() const {
    const Epilogue& epilogue = problem_.epilogue;
    std::vector<Step> steps;
    if (epilogue.scale) steps.push_back({function(CUDNN_POINTWISE_MUL), per_channel(kScale, 0)});
    if (epilogue.residual) steps.push_back({function(CUDNN_POINTWISE_ADD), like_output(kResidual)});
    if (epilogue.bias) steps.push_back({function(CUDNN_POINTWISE_ADD), per_channel(kBias, bias_offset(problem_))});
    for (const Step& step : activation_steps(steps.size())) steps.push_back(step);
    return steps;
  }

  std::vector<Step> activation_steps(size_t steps_before) const {
    switch (problem_.epilogue.activation) {
      case Activation::none:
        break;
      case Activation::relu:
        return {{function(CUDNN_POINTWISE_RELU_FWD)}};
      case Activation::relu6:
        return {{function(CUDNN_POINTWISE_RELU_FWD, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, 6)}};
      case Activation::leaky_relu:
        return {
            {function(CUDNN_POINTWISE_RELU_FWD, CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, problem_.epilogue.slope)}};
      case Activation::silu:
        return {{function(CUDNN_POINTWISE_SWISH_FWD, CUDNN_ATTR_POINTWISE_SWISH_BETA, 1)}};
      case Activation::gelu:
        return {{function(CUDNN_POINTWISE_GELU_FWD)}};
      case Activation::gelu_tanh:
        return {{function(CUDNN_POINTWISE_GELU_APPROX_TANH_FWD)}};
      case Activation::sigmoid:
        return {{function(CUDNN_POINTWISE_SIGMOID_FWD)}};
      case Activation::hardswish:
        return {{function(CUDNN_POINTWISE_MUL), constant(kSixth)},
                {function(CUDNN_POINTWISE_ADD), constant(kHalf)},
                {function(CUDNN_POINTWISE_RELU_FWD, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, 1)},
                {.function = function(CUDNN_POINTWISE_MUL), .earlier = steps_before}};
    }
    return {};
  }

  // The last two of `values` are the step's input and its result.
  Descriptor pointwise(const Step& step, const std::vector<Descriptor>& values) const {
    Descriptor operation(library_, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, step.function)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, values[values.size() - 2])
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, values.back())
        .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1.0F)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1.0F);
    if (step.tensor) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *step.tensor);
    if (step.earlier) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, values[*step.earlier]);
    return operation.finalize();
  }

  std::shared_ptr<const Library> library_;
  const ProductProblem& problem_;
};

}  // namespace

std::vector<Descriptor> operations_of(const std::shared_ptr<const Library>& library, const ProductProblem& problem) {
  return GraphBuilder(library, problem).build();
}

Descriptor bind_operands(const std::shared_ptr<const Library>& library, const ProductProblem& problem,
                         const Operands& operands) {
  std::vector<i64> ids;
  std::vector<void*> pointers;
  const auto bind = [&](TensorId id, auto address) {
    ids.push_back(id);
    pointers.push_back(std::bit_cast<void*>(address));
  };
  const Epilogue& epilogue = problem.epilogue;
  bind(kA, operands.input.address);
  bind(kB, operands.weights.address);
  bind(kOut, operands.output.address);
  if (epilogue.scale) bind(kScale, operands.bias.address);
  if (epilogue.bias) bind(kBias, operands.bias.address + bias_offset(problem));
  if (epilogue.residual) bind(kResidual, operands.residual.address);
  if (epilogue.activation == Activation::hardswish) {
    bind(kSixth, &kSixthValue);
    bind(kHalf, &kHalfValue);
  }
  return Descriptor(library, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, std::bit_cast<void*>(operands.workspace.address))
      .finalize();
}

}  // namespace convtune::cudnn
