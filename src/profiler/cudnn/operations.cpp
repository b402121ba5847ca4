#include "profiler/cudnn/operations.hpp"

#include <bit>
#include <optional>
#include <stdexcept>

namespace convtune::cudnn {
namespace {

enum TensorId : i64 { kInput = 1, kWeights, kOutput, kBias, kFirstVirtual };

constexpr i64 kAlignment = 32;  // the most that any engine asks for

cudnnDataType_t data_type_of(DataType type) {
  switch (type) {
    case DataType::f16:
      return CUDNN_DATA_HALF;
  }
  throw std::logic_error("a data type that cuDNN does not know");
}

class GraphBuilder {
 public:
  GraphBuilder(std::shared_ptr<const Library> library, const Problem& problem)
      : library_(std::move(library)), problem_(problem) {}

  std::vector<Descriptor> build() {
    const bool has_bias = problem_.epilogue.bias;
    const bool has_relu = problem_.epilogue.activation == Activation::relu;
    Descriptor value = convolve(result(!has_bias && !has_relu));
    if (has_bias) {
      const Descriptor bias = tensor(kBias, data_type_of(problem_.out_dtype), 1, problem_.filters, 1, 1);
      value = apply(CUDNN_POINTWISE_ADD, value, bias, result(!has_relu));
    }
    if (has_relu) apply(CUDNN_POINTWISE_RELU_FWD, value, std::nullopt, result(true));
    return operations_;
  }

 private:
  // cuDNN always lists axes as NCHW; the strides give the layout, and must be the dense ones even for a size of 1.
  Descriptor tensor(i64 id, cudnnDataType_t type, i64 count, i64 channels, i64 height, i64 width) const {
    return Descriptor(library_, CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, std::vector{count, channels, height, width})
        .set(CUDNN_ATTR_TENSOR_STRIDES, std::vector<i64>{height * width * channels, 1, width * channels, channels})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kAlignment)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, id >= kFirstVirtual)
        .finalize();
  }

  Descriptor output_like(i64 id) const {
    return tensor(id, id >= kFirstVirtual ? CUDNN_DATA_FLOAT : data_type_of(problem_.out_dtype), problem_.batch,
                  problem_.filters, problem_.height().output(), problem_.width().output());
  }

  Descriptor result(bool last) { return output_like(last ? i64{kOutput} : next_virtual_++); }

  std::vector<i64> per_axis(i64 Axis::*field) const { return {problem_.height().*field, problem_.width().*field}; }

  // cuDNN infers the groups from the channels of the input and of the weights.
  Descriptor convolve(const Descriptor& result) {
    const Descriptor geometry = Descriptor(library_, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                                    .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT)
                                    .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
                                    .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, i64{2})
                                    .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, per_axis(&Axis::pad_begin))
                                    .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, per_axis(&Axis::pad_end))
                                    .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, per_axis(&Axis::dilation))
                                    .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, per_axis(&Axis::stride))
                                    .finalize();
    const cudnnDataType_t type = data_type_of(problem_.dtype);
    const Axis& height = problem_.height();
    const Axis& width = problem_.width();
    const Descriptor input = tensor(kInput, type, problem_.batch, problem_.channels, height.size, width.size);
    const Descriptor weights =
        tensor(kWeights, type, problem_.filters, problem_.group_channels(), height.filter, width.filter);
    operations_.push_back(Descriptor(library_, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, input)
                              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, weights)
                              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result)
                              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, geometry)
                              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0F)
                              .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0F)
                              .finalize());
    return result;
  }

  Descriptor apply(cudnnPointwiseMode_t mode, const Descriptor& value, const std::optional<Descriptor>& other,
                   const Descriptor& result) {
    const Descriptor function = Descriptor(library_, CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                    .set(CUDNN_ATTR_POINTWISE_MODE, mode)
                                    .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT)
                                    .finalize();
    Descriptor operation(library_, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, value)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1.0F)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1.0F);
    if (other) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *other);
    operations_.push_back(operation.finalize());
    return result;
  }

  std::shared_ptr<const Library> library_;
  const Problem& problem_;
  std::vector<Descriptor> operations_;
  i64 next_virtual_ = kFirstVirtual;
};

}  // namespace

std::vector<Descriptor> operations_of(const std::shared_ptr<const Library>& library, const Problem& problem) {
  return GraphBuilder(library, problem).build();
}

Descriptor bind_operands(const std::shared_ptr<const Library>& library, const Epilogue& epilogue,
                         const CudnnOperands& operands) {
  std::vector<i64> ids;
  std::vector<void*> pointers;
  const auto bind = [&](TensorId id, CUdeviceptr address) {
    ids.push_back(id);
    pointers.push_back(std::bit_cast<void*>(address));
  };
  bind(kInput, operands.input);
  bind(kWeights, operands.weights);
  bind(kOutput, operands.output);
  if (epilogue.bias) bind(kBias, operands.bias);
  return Descriptor(library, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, std::bit_cast<void*>(operands.workspace))
      .finalize();
}

}  // namespace convtune::cudnn
