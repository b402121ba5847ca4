#include "space/tensor.hpp"

#include <algorithm>
#include <numeric>

namespace convtune {

i64 Tensor::size(TensorAxis dim) const {
  return std::array{groups, rows, cells, channels}.at(static_cast<std::size_t>(dim));
}

i64 Tensor::stride(TensorAxis dim) const {
  i64 stride = 1;
  for (auto inside = order.rbegin(); *inside != dim; ++inside) stride *= stored_size(*inside);
  return stride;
}

i64 Tensor::vector_along(TensorAxis dim) const {
  return dim == inner() ? std::gcd(stored_size(dim), 16 / element_bytes) : 1;
}

bool Tensor::is_also(const Order& other) const {
  Tensor reordered = *this;
  reordered.order = other;
  return std::all_of(order.begin(), order.end(),
                     [&](TensorAxis dim) { return size(dim) == 1 || stride(dim) == reordered.stride(dim); });
}

}  // namespace convtune
