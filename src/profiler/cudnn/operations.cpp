#include "profiler/cudnn/operations.hpp"

#include <bit>
#include <map>
#include <numeric>
#include <optional>
#include <set>

namespace convtune::cudnn {
namespace {

enum TensorId : i64 { kA = 1, kB, kOut, kScale, kBias, kResidual, kSixth, kHalf, kFirstVirtual };

constexpr i64 kAlignment = 32;  // the most that any engine asks for
// cuDNN has no hardswish, so it is spelled out as x * clamp(x / 6 + 1 / 2, 0, 1).
constexpr float kSixthValue = 1.0F / 6;
constexpr float kHalfValue = 0.5F;

cudnnDataType_t data_type_of(DataType type) {
  // An engine's notes tell f32 and tf32 apart.
  static const std::map<DataType, cudnnDataType_t> types = {
      {DataType::f16, CUDNN_DATA_HALF},  {DataType::bf16, CUDNN_DATA_BFLOAT16}, {DataType::tf32, CUDNN_DATA_FLOAT},
      {DataType::f32, CUDNN_DATA_FLOAT}, {DataType::e4m3, CUDNN_DATA_FP8_E4M3}, {DataType::e5m2, CUDNN_DATA_FP8_E5M2},
      {DataType::s8, CUDNN_DATA_INT8}};
  return types.at(type);
}

i64 bias_offset(const ProductProblem& problem) {
  return problem.epilogue.scale ? i64{problem.out_channels()} * size_of(problem.bias_dtype()) : 0;
}

class GraphBuilder {
 public:
  explicit GraphBuilder(const ProductProblem& problem) : problem_(problem) {}

  std::vector<fe::Operation> build() const {
    const std::vector<Step> steps = epilogue_steps();
    std::vector<fe::Tensor> values;  // after each number of steps
    for (i64 done = 0; done <= std::ssize(steps); ++done)
      values.push_back(like_output(done == std::ssize(steps) ? kOut : kFirstVirtual + done));
    std::vector<fe::Operation> operations;
    operations.push_back(convolution(values[0]));
    for (const auto& [function, tensor, earlier] : steps) {
      fe::OperationBuilder operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
      operation.setpwDesc(function).setxDesc(values[operations.size() - 1]).setyDesc(values[operations.size()]);
      if (tensor || earlier) operation.setbDesc(tensor ? *tensor : values[*earlier]);
      operations.push_back(operation.build());
    }
    return operations;
  }

 private:
  // A function of the value so far and, if it is binary, of a tensor or of the value after fewer steps.
  struct Step {
    fe::PointWiseDesc function;
    std::optional<fe::Tensor> tensor{};
    std::optional<size_t> earlier{};
  };

  // `sizes` are in memory order, and 1D ones are given a height of 1. cuDNN always lists channels second; the strides
  // give the layout, and must be the dense ones even for a size of 1.
  fe::Tensor tensor(i64 id, DataType type, const Shape& sizes, i64 alignment = kAlignment) const {
    std::vector<i64> shape = numbers_of(sizes);
    const bool channels_last = problem_.layout == Layout::nhwc;
    if (shape.size() == 3) shape.insert(shape.begin() + (channels_last ? 1 : 2), 1);
    std::vector<i64> strides(shape.size(), 1);
    for (size_t axis = shape.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
    if (channels_last) {
      for (std::vector<i64>* list : {&shape, &strides}) std::rotate(list->begin() + 1, list->end() - 1, list->end());
    }
    return fe::TensorBuilder()
        .setId(id)
        .setDataType(data_type_of(type))
        .setDim(std::ssize(shape), shape.data())
        .setStride(std::ssize(strides), strides.data())
        .setAlignment(alignment)
        .setByValue(id == kSixth || id == kHalf)
        .setVirtual(id >= kFirstVirtual)
        .build();
  }

  fe::Tensor like_output(i64 id) const {
    return tensor(id, id >= kFirstVirtual ? DataType::f32 : problem_.out_dtype, problem_.out_shape());
  }

  Shape ones() const {
    Shape shape(problem_.axes.size() + 2, 1);
    return shape;
  }

  fe::Tensor per_channel(i64 id, i64 offset) const {
    Shape shape = ones();
    shape[problem_.layout == Layout::nhwc ? shape.size() - 1 : 1] = problem_.out_channels();
    return tensor(id, problem_.bias_dtype(), shape, std::gcd(kAlignment, offset));
  }

  fe::Tensor constant(i64 id) const { return tensor(id, DataType::f32, ones(), sizeof(float)); }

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
  fe::Operation convolution(const fe::Tensor& out) const {
    const i64 rank = std::ssize(per_axis(&Axis::stride));
    const fe::ConvDesc geometry = fe::ConvDescBuilder()
                                      .setComputeType(sum_type())
                                      .setMathMode(CUDNN_CROSS_CORRELATION)
                                      .setSpatialDimCount(rank)
                                      .setPrePadding(rank, per_axis(&Axis::pad_begin).data())
                                      .setPostPadding(rank, per_axis(&Axis::pad_end).data())
                                      .setDilation(rank, per_axis(&Axis::dilation).data())
                                      .setSpatialStride(rank, per_axis(&Axis::stride).data())
                                      .build();
    const fe::Tensor a = tensor(kA, problem_.dtype, problem_.a_shape()),
                     b = tensor(kB, problem_.dtype, problem_.b_shape());
    const auto finished = [&](fe::OperationBuilder& operation) {
      return operation.setcDesc(geometry).setAlpha(1.0F).setBeta(0.0F).build();
    };
    if (problem_.operation == Operation::fprop)
      return finished(fe::OperationBuilder(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                          .setxDesc(a)
                          .setwDesc(b)
                          .setyDesc(out));
    if (problem_.operation == Operation::wgrad)
      return finished(fe::OperationBuilder(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
                          .setxDesc(a)
                          .setdyDesc(b)
                          .setdwDesc(out));
    // A transposed convolution is the backward data of the layer that would undo it, and has that layer's weights.
    return finished(fe::OperationBuilder(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
                        .setdyDesc(a)
                        .setwDesc(b)
                        .setdxDesc(out));
  }

  using Setter = fe::PointWiseDescBuilder& (fe::PointWiseDescBuilder::*)(double);

  static fe::PointWiseDesc function(cudnnPointwiseMode_t mode, Setter parameter = nullptr, double value = 0) {
    fe::PointWiseDescBuilder builder;
    if (parameter != nullptr) (builder.*parameter)(value);
    return builder.setMode(mode).setComputeType(CUDNN_DATA_FLOAT).build();
  }

  // The residual is added before the bias, which is the order that cuDNN's precompiled engines recognise.
  std::vector<Step> epilogue_steps() const {
    using Builder = fe::PointWiseDescBuilder;
    const Epilogue& epilogue = problem_.epilogue;
    std::vector<Step> steps;
    if (epilogue.scale) steps.push_back({function(CUDNN_POINTWISE_MUL), per_channel(kScale, 0)});
    if (epilogue.residual) steps.push_back({function(CUDNN_POINTWISE_ADD), like_output(kResidual)});
    if (epilogue.bias) steps.push_back({function(CUDNN_POINTWISE_ADD), per_channel(kBias, bias_offset(problem_))});
    const size_t before = steps.size();
    const auto then = [&](auto... arguments) { steps.push_back({function(arguments...)}); };
    const Activation activation = epilogue.activation;
    if (activation == Activation::relu) then(CUDNN_POINTWISE_RELU_FWD);
    if (activation == Activation::relu6) then(CUDNN_POINTWISE_RELU_FWD, &Builder::setReluUpperClip, 6);
    if (activation == Activation::leaky_relu)
      then(CUDNN_POINTWISE_RELU_FWD, &Builder::setReluLowerClipSlope, epilogue.slope);
    if (activation == Activation::silu) then(CUDNN_POINTWISE_SWISH_FWD, &Builder::setSwishBeta, 1);
    if (activation == Activation::gelu) then(CUDNN_POINTWISE_GELU_FWD);
    if (activation == Activation::gelu_tanh) then(CUDNN_POINTWISE_GELU_APPROX_TANH_FWD);
    if (activation == Activation::sigmoid) then(CUDNN_POINTWISE_SIGMOID_FWD);
    if (activation == Activation::hardswish) {
      steps.push_back({function(CUDNN_POINTWISE_MUL), constant(kSixth)});
      steps.push_back({function(CUDNN_POINTWISE_ADD), constant(kHalf)});
      then(CUDNN_POINTWISE_RELU_FWD, &Builder::setReluUpperClip, 1);
      steps.push_back({.function = function(CUDNN_POINTWISE_MUL), .earlier = before});
    }
    return steps;
  }

  const ProductProblem& problem_;
};

}  // namespace

std::vector<fe::Operation> operations_of(const ProductProblem& problem) {
  return with_own_errors([&] { return GraphBuilder(problem).build(); });
}

fe::VariantPack bind_operands(const ProductProblem& problem, const Operands& operands) {
  std::set<std::pair<std::uint64_t, void*>> pointers;
  const auto bind = [&](TensorId id, auto address) { pointers.emplace(id, std::bit_cast<void*>(address)); };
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
  return with_own_errors([&] {
    return fe::VariantPackBuilder()
        .setDataPointers(pointers)
        .setWorkspacePointer(std::bit_cast<void*>(operands.workspace.address))
        .build();
  });
}

}  // namespace convtune::cudnn
