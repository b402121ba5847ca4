#include "ir/types.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "support/error.hpp"

namespace convtune {
namespace {

struct TypeFacts {
  std::string_view name;
  i64 bytes;
};

// In the order of DataType.
constexpr std::array<TypeFacts, 11> kTypeFacts = {{{"f16", 2},
                                                   {"bf16", 2},
                                                   {"tf32", 4},
                                                   {"f32", 4},
                                                   {"e4m3", 1},
                                                   {"e5m2", 1},
                                                   {"s8", 1},
                                                   {"u8", 1},
                                                   {"s32", 4},
                                                   {"s64", 8},
                                                   {"bool", 1}}};

}  // namespace

i64 size_of(DataType type) { return kTypeFacts.at(static_cast<size_t>(type)).bytes; }

std::string_view to_string(DataType type) { return kTypeFacts.at(static_cast<size_t>(type)).name; }

DataType data_type_named(std::string_view name) {
  const auto* found = std::ranges::find(kTypeFacts, name, &TypeFacts::name);
  if (found == kTypeFacts.end()) throw BadInput(fmt::format("'{}' is not a data type", name));
  return static_cast<DataType>(found - kTypeFacts.begin());
}

Size elements_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Size(1), std::multiplies<>());
}

bool varies(const Shape& shape) { return std::ranges::any_of(shape, &Size::varies); }

Shape typical(Shape shape) {
  for (Size& size : shape) size = size.typical();
  return shape;
}

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), Size(1), std::multiplies<>());
  return strides;
}

std::string to_string(const TensorType& type) {
  if (type.shape.empty()) return fmt::format("{} scalar", to_string(type.dtype));
  return fmt::format("{} {}", to_string(type.dtype), fmt::join(type.shape, "x"));
}

}  // namespace convtune
