#pragma once

#include <optional>
#include <utility>

#include "ir/graph.hpp"

// A quantised tensor holds 8-bit *levels*, each of which stands for (level - zero_point) * scale. Graphs spell both
// directions as plain arithmetic. These functions write that arithmetic, and recognise it again.
namespace convtune {

// A u8 level is this much more than the s8 level of the same value. Tensors between layers are always s8.
inline constexpr i64 kUnsignedOffset = 128;

// Whether convolutions and GEMMs can read and write levels of this type.
inline bool holds_levels(DataType type) { return type == DataType::s8 || is_float8(type); }

// The level of a value that is `steps` times the scale: rounded with ties to even, and saturated.
Expr quantise(const Expr& steps, const Expr& zero_point, DataType dtype);
// `level` and `zero_point` are both integers, or both reals.
Expr dequantise(const Expr& level, const Expr& zero_point, const Expr& scale);

// These two recognise only a zero point that is one number.
struct Quantisation {
  Expr steps;
  i64 zero_point = 0;
};
std::optional<Quantisation> as_quantisation(const Expr& value, DataType dtype);
std::optional<Quantisation> as_quantisation(const Node& node);

struct Dequantisation {
  Expr level;  // a load of an 8-bit type
  i64 zero_point = 0;
  Expr scale = 1.0;

  DataType dtype() const { return level.fields().dtype; }
};
std::optional<Dequantisation> as_dequantisation(const Expr& value);
// The same, looking through any loads of views.
std::optional<Dequantisation> dequantisation_behind(const Graph& graph, Expr value);

// Whether the value is an s8 tensor's level as a u8.
bool is_unsigned_level(const Expr& value);

// Whether any tensor has 8 bits.
bool has_levels(const Graph& graph);

// The value that a quantisation divides, and the scale. A scale of 1 leaves no division in the graph.
std::pair<Expr, double> value_and_scale(const Graph& graph, const Expr& steps);

// What a max pool of this type pads with.
Expr lowest_value(DataType dtype);

}  // namespace convtune
