#include "compile/sample_inputs.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "ir/values.hpp"

namespace convtune {
namespace {

// Large tensors repeat this many values. It is a prime, so the repeats line up with no axis.
constexpr i64 kSamplePeriod = 65521;

HostTensor random_tensor(const TensorType& type, std::mt19937_64& random) {
  const i64 count = std::min<i64>(type.elements(), kSamplePeriod);
  HostTensor period;
  if (is_real(type.dtype)) {
    std::vector<double> values(count);
    std::ranges::generate(values,
                          [&, normal = std::normal_distribution<double>()]() mutable { return normal(random); });
    period = real_tensor({count}, type.dtype, values);
  } else {
    const bool is_byte = type.dtype == DataType::s8 || type.dtype == DataType::u8;
    std::vector<i64> values(count);
    std::ranges::generate(values, [&] { return static_cast<i64>(random() % (is_byte ? 256 : 2)); });
    period = integer_tensor({count}, type.dtype, values);
  }
  HostTensor tensor{type.shape, type.dtype, ""};
  const auto bytes = static_cast<size_t>(type.bytes());
  tensor.bytes.reserve(bytes);
  while (tensor.bytes.size() < bytes) tensor.bytes.append(period.bytes, 0, bytes - tensor.bytes.size());
  return tensor;
}

HostTensor resized_along(const HostTensor& tensor, size_t axis, i64 size) {
  HostTensor resized{tensor.shape, tensor.dtype, ""};
  resized.shape[axis] = size;
  const auto slice_bytes = static_cast<size_t>(dense_strides(tensor.shape)[axis] * size_of(tensor.dtype));
  const auto old_size = static_cast<size_t>(tensor.shape[axis]);
  for (size_t start = 0; start < tensor.bytes.size(); start += old_size * slice_bytes) {
    for (size_t i = 0; std::cmp_less(i, size); ++i)
      resized.bytes.append(tensor.bytes, start + i % old_size * slice_bytes, slice_bytes);
  }
  return resized;
}

}  // namespace

std::vector<std::optional<HostTensor>> resized_sample(const Graph& graph, std::vector<std::optional<HostTensor>> sample,
                                                      const SizeValues& values) {
  for (size_t input = 0; input < sample.size(); ++input) {
    std::optional<HostTensor>& tensor = sample[input];
    const Shape& shape = graph.shape(graph.inputs().at(input));
    if (!tensor || tensor->bytes.empty() || tensor->shape.size() != shape.size()) continue;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].varies()) tensor = resized_along(*tensor, axis, substitute(shape[axis], values));
    }
  }
  return sample;
}

std::vector<HostTensor> sample_inputs(const Graph& graph, const std::vector<std::optional<HostTensor>>& given,
                                      std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<HostTensor> inputs;
  for (const ValueId input : graph.inputs()) {
    const bool is_given = inputs.size() < given.size() && given[inputs.size()];
    inputs.push_back(is_given ? *given[inputs.size()] : random_tensor(graph[input].type, random));
  }
  return inputs;
}

}  // namespace convtune
