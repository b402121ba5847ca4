#include "import/onnx/operators.hpp"

namespace convtune::onnx_import {

const Operators& operator_table() {
  static const Operators table = [] {
    Operators all;
    for (const auto part :
         {attention_operators, constant_operators, einsum_operators, elementwise_operators, indexing_operators,
          norm_operators, packed_product_operators, product_operators, quantization_operators, reduction_operators,
          resize_operators, view_operators, window_operators}) {
      all.merge(part());
    }
    return all;
  }();
  return table;
}

}  // namespace convtune::onnx_import
