#include "space/tensor.hpp"

#include <algorithm>
#include <numeric>

namespace convtune {

Size Tensor::size(TensorAxis dim) const {
  return std::array<Size, 4>{groups, rows, cells, channels}.at(static_cast<std::size_t>(dim));
}

Size Tensor::stride(TensorAxis dim) const {
  Size stride = 1;
  for (auto inside = order.rbegin(); *inside != dim; ++inside) stride *= stored_size(*inside);
  return stride;
}

i64 Tensor::vector_along(TensorAxis dim) const {
  return dim == inner() ? std::gcd(stored_size(dim).known_divisor(), 16 / element_bytes) : 1;
}

bool Tensor::is_also(const Order& other) const {
  Tensor reordered = *this;
  reordered.order = other;
  return std::all_of(order.begin(), order.end(),
                     [&](TensorAxis dim) { return size(dim) == 1 || stride(dim) == reordered.stride(dim); });
}

}  // namespace convtune
