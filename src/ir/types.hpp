#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/size.hpp"

namespace convtune {

// Convolutions and GEMMs take the types up to s8. tf32 is stored as f32, and a boolean as one byte that is 0 or 1.
enum class DataType { f16, bf16, tf32, f32, e4m3, e5m2, s8, u8, s32, s64, boolean };

i64 size_of(DataType type);
inline bool is_float8(DataType type) { return type == DataType::e4m3 || type == DataType::e5m2; }
inline bool is_real(DataType type) { return type < DataType::s8; }

// The spelling that flags, keys and JSON use.
std::string_view to_string(DataType type);
// The reverse, for stored text. Throws BadInput.
DataType data_type_named(std::string_view name);

// A tensor's sizes, outermost first. A scalar has none.
using Shape = std::vector<Size>;
Size elements_of(const Shape& shape);
bool varies(const Shape& shape);
Shape typical(Shape shape);
inline Shape shape_from(const std::vector<i64>& numbers) { return {numbers.begin(), numbers.end()}; }
inline std::vector<i64> numbers_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

// The distance in elements between neighbours along each axis.
using Strides = std::vector<Size>;
Strides dense_strides(const Shape& shape);

struct TensorType {
  DataType dtype = DataType::f32;
  Shape shape;

  size_t rank() const { return shape.size(); }
  Size elements() const { return elements_of(shape); }
  Size bytes() const { return elements() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

std::string to_string(const TensorType& type);  // "f16 1x3x224x224"

// Values in C order, as a kernel reads and writes them.
struct HostTensor {
  Shape shape;
  DataType dtype = DataType::f32;
  std::string bytes;

  TensorType type() const { return {dtype, shape}; }
};

}  // namespace convtune
