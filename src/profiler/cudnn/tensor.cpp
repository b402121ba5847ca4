#include "profiler/cudnn/tensor.hpp"

#include <stdexcept>

namespace convtune::cudnn {
namespace {

cudnnDataType_t data_type_of(DataType type) {
  switch (type) {
    case DataType::f16:
      return CUDNN_DATA_HALF;
    case DataType::bf16:
      return CUDNN_DATA_BFLOAT16;
    case DataType::tf32:  // the engine's notes tell the two apart
    case DataType::f32:
      return CUDNN_DATA_FLOAT;
    case DataType::e4m3:
      return CUDNN_DATA_FP8_E4M3;
    case DataType::e5m2:
      return CUDNN_DATA_FP8_E5M2;
    case DataType::s8:
      return CUDNN_DATA_INT8;
    default:
      throw std::logic_error("a data type that cuDNN does not know");
  }
}

}  // namespace

// cuDNN always lists channels second; the strides give the layout, and must be the dense ones even for a size of 1.
Descriptor dense_tensor(const std::shared_ptr<const Library>& library, i64 id, DataType type, const Shape& sizes,
                        Layout layout) {
  std::vector<i64> shape = numbers_of(sizes);
  const bool channels_last = layout == Layout::nhwc;
  if (shape.size() == 3) shape.insert(shape.begin() + (channels_last ? 1 : 2), 1);
  std::vector<i64> strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  if (channels_last) {
    for (std::vector<i64>* list : {&shape, &strides}) std::rotate(list->begin() + 1, list->end() - 1, list->end());
  }
  return Descriptor(library, CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, data_type_of(type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides);
}

}  // namespace convtune::cudnn
