#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/size.hpp"
#include "support/integers.hpp"
#include "support/json.hpp"

namespace convtune {

inline constexpr std::string_view kBatchName = "batch";

// An integer expression of named sizes, as a plan stores it and a launch evaluates it. For example, a grid with a block
// for every 64 pixels, up to 132 blocks, is
//
//   min(ceil_div(Dim::batch() * 49, 64), 132)
//
// Operations on numbers alone give a number. Those that overflow throw BadInput, as does `at`.
class Dim {
 public:
  enum class Kind : std::uint8_t { number, name, sum, product, ceil_div, min, place };

  Dim() = default;
  template <std::integral Integer>
  Dim(Integer number) : number_(static_cast<i64>(number)) {}  // NOLINT(google-explicit-constructor)
  Dim(Size size);                                             // NOLINT(google-explicit-constructor)
  // The name must be a C identifier, since exported code spells it.
  static Dim named(std::string_view name);
  static Dim batch() { return named(kBatchName); }
  // The value at this place among the sizes that `at` is given. Only a DimTape makes these, and no file holds one.
  static Dim at_place(size_t place);
  // A sum, a product, a quotient or a minimum.
  static Dim of(Kind kind, const Dim& left, const Dim& right);

  Kind kind() const;
  std::optional<i64> as_number() const { return node_ ? std::nullopt : std::optional(number_); }
  const std::string& name() const;
  const Dim& left() const;
  const Dim& right() const;

  // Throws BadInput if a size is not given.
  i64 at(std::span<const NamedSize> sizes) const;
  i64 at(i64 batch) const;
  // With `value` in place of a name.
  Dim with(std::string_view name, const Dim& value) const;

  bool operator==(const Dim& other) const;

 private:
  struct Node;

  i64 number_ = 0;
  std::shared_ptr<const Node> node_;  // null for a number
};

inline Dim operator+(const Dim& a, const Dim& b) { return Dim::of(Dim::Kind::sum, a, b); }
inline Dim operator*(const Dim& a, const Dim& b) { return Dim::of(Dim::Kind::product, a, b); }
inline Dim ceil_div(const Dim& a, const Dim& b) { return Dim::of(Dim::Kind::ceil_div, a, b); }
inline Dim min(const Dim& a, const Dim& b) { return Dim::of(Dim::Kind::min, a, b); }

struct SizeRange;

// A bound on its values while each size is in its range. It may not be reached.
i64 most_of(const Dim& dim, const std::vector<SizeRange>& ranges);

// docs/formats.md describes the forms. Reading throws BadInput, or Json's own exceptions.
void to_json(Json& json, const Dim& dim);
void from_json(const Json& json, Dim& dim);

}  // namespace convtune
