#include "reference/packing.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "ir/linear.hpp"
#include "reference/interpreter.hpp"
#include "reference/schedule.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

// Copies the elements along the axes from `along` on. Returns the end of what it wrote.
template <size_t kWidth>
char* copy_strided(const char* from, char* to, const Shape& shape, const Strides& strides, size_t along) {
  const i64 step = strides[along] * i64{kWidth};
  if (along + 1 < shape.size()) {
    for (i64 i = 0; i < shape[along]; ++i) to = copy_strided<kWidth>(from + i * step, to, shape, strides, along + 1);
    return to;
  }
  if (strides[along] == 1) {
    std::memcpy(to, from, shape[along] * kWidth);
  } else {
    for (i64 i = 0; i < shape[along]; ++i) std::memcpy(to + i * kWidth, from + i * step, kWidth);
  }
  return to + shape[along] * kWidth;
}

// Most weights are a model's tensor with its axes in another order, and moving their bits is many times faster than
// the interpreter.
std::optional<HostTensor> as_strided_copy(const Graph& graph, const Node& node) {
  if (!node.is_view() || node.type.rank() == 0) return std::nullopt;
  const Node& source = graph[node.inputs[0]];
  const auto* constant = source.as<node::Constant>();
  const Exprs& index = node.as<node::Compute>()->value.args();
  if (constant == nullptr || constant->tensor->dtype != node.type.dtype ||
      in_range(index, source.type.shape).as_integer() != 1) {
    return std::nullopt;
  }
  const std::optional<Strided> layout =
      as_strided(offset_of(index, dense_strides(source.type.shape)), node.type.rank());
  const i64 width = size_of(node.type.dtype);
  if (!layout || (width != 2 && width != 4)) return std::nullopt;
  HostTensor copy{node.type.shape, node.type.dtype, std::string(node.type.bytes(), '\0')};
  (width == 2 ? copy_strided<2> : copy_strided<4>)(constant->tensor->bytes.data() + layout->start * width,
                                                   copy.bytes.data(), copy.shape, layout->strides, 0);
  return copy;
}

void check_fits_f16(const HostTensor& floats, const Node& node) {
  constexpr float kRoundsToInfinity = 65520;
  for (size_t at = 0; at < floats.bytes.size(); at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, &floats.bytes[at], sizeof value);
    if (std::abs(value) < kRoundsToInfinity || !std::isfinite(value)) continue;
    throw BadInput(
        fmt::format("node '{}' has the weight {}, which f16 cannot hold; use --dtype bf16 or f32", node.origin, value));
  }
}

// Packed weights are bytes, of which some spell f16 values.
void check_halves_within(const Graph& graph, ValueId bytes) {
  for (const ScheduledNode& part : schedule_for(graph, {bytes}, [](ValueId) { return false; })) {
    const Node& node = graph[part.id];
    if (node.type.dtype == DataType::f16 && node.as<node::Compute>() != nullptr)
      check_fits_f16(*ConstantFolder(graph).value(part.id), node);
  }
}

}  // namespace

HostTensor packed_value(const Graph& graph, ValueId id) {
  const Node& node = graph[id];
  if (std::optional<HostTensor> copy = as_strided_copy(graph, node)) return std::move(*copy);
  if (node.type.dtype == DataType::u8) check_halves_within(graph, id);
  const std::shared_ptr<const HostTensor> exact = ConstantFolder(graph).value(id);
  if (exact->dtype == DataType::f32 && node.type.dtype == DataType::f16) check_fits_f16(*exact, node);
  return converted(*exact, node.type.dtype);
}

}  // namespace convtune
