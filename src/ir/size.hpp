#pragma once

#include <fmt/format.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.hpp"
#include "support/integers.hpp"
#include "support/json.hpp"

namespace convtune {

struct SizeFormula;

// The value that a call gives to a size, such as {"batch", 8}.
struct NamedSize {
  std::string_view name;
  i64 value = 0;
};

// Something that must be known at compile time depends on a size that is not.
class VariesWithSize : public BadInput {
 public:
  using BadInput::BadInput;
};

// An integer that the compiler reasons about: a number, or a formula of sizes that are known only at run time, each
// within a range. For example, with a height h, a convolution of stride 2 gives `(h + 1) / 2`.
//
// It stands in for an i64, and code that was written for numbers stays right for formulas, or else throws:
//   - Arithmetic gives formulas, which are polynomials in a normal form.
//   - `==` holds if both are the same formula, so it holds at every size. `!=` says only that this is not known.
//   - `<` and its kin throw VariesWithSize unless the answer is the same at every size.
//   - Converting a formula to i64 throws VariesWithSize.
// A decision that affects only speed goes by `typical()`.
class Size {
 public:
  constexpr Size() = default;
  // The smallest members are inlined even in builds that are not optimised, where they would take most of the time.
  template <std::integral Integer>
  [[gnu::always_inline]] constexpr Size(Integer number)  // NOLINT(google-explicit-constructor)
      : typical_(static_cast<i64>(number)) {}
  Size(i64 typical, const SizeFormula* formula) : typical_(typical), formula_(formula) {}

  [[gnu::always_inline]] operator i64() const {  // NOLINT(google-explicit-constructor)
    if (varies()) refuse();
    return typical_;
  }

  [[gnu::always_inline]] bool varies() const { return formula_ != nullptr; }
  std::optional<i64> as_number() const { return varies() ? std::nullopt : std::optional(typical_); }
  const SizeFormula* formula() const { return formula_; }

  // At the sizes for which kernels are being tuned.
  [[gnu::always_inline]] i64 typical() const { return typical_; }
  // Bounds over the whole range. They may not be reached.
  i64 least() const { return varies() ? bound(false) : typical_; }
  i64 most() const { return varies() ? bound(true) : typical_; }
  // The largest number that is known to divide it; 0 for 0.
  i64 known_divisor() const;
  // The same in every process. That of a number is the number.
  std::uint64_t hash() const { return varies() ? formula_hash() : static_cast<std::uint64_t>(typical_); }

  // Throws BadInput if a size is not given.
  i64 at(std::span<const NamedSize> sizes) const;

  // What the operators below do with formulas.
  enum class Operation : std::uint8_t { sum, difference, product, floor_quotient, quotient, minimum };
  static Size combine(Operation operation, Size a, Size b);
  static bool is_less(Size a, Size b);

 private:
  [[noreturn]] void refuse() const;
  i64 bound(bool upper) const;
  std::uint64_t formula_hash() const;

  i64 typical_ = 0;
  const SizeFormula* formula_ = nullptr;  // equal formulas are one object, which lives as long as the process
};

// Whether a <= b at every size.
inline bool always_at_most(Size a, Size b) {
  if (a.most() <= b.least()) return true;
  return a.typical() <= b.typical() && Size::combine(Size::Operation::difference, b, a).least() >= 0;
}

// A Size, with another or with an integer.
template <class A, class B>
concept SizeOperands = (std::same_as<A, Size> && (std::same_as<B, Size> || std::integral<B>)) ||
                       (std::integral<A> && std::same_as<B, Size>);

namespace size_detail {
template <class OnNumbers>
Size combine(Size::Operation operation, Size a, Size b, OnNumbers on_numbers) {
  return a.varies() || b.varies() ? Size::combine(operation, a, b) : Size(on_numbers(a.typical(), b.typical()));
}
inline bool less(Size a, Size b) { return a.varies() || b.varies() ? Size::is_less(a, b) : a.typical() < b.typical(); }
}  // namespace size_detail

// Numbers wrap around, as those of an Expr do. A formula that could overflow throws BadInput.
// clang-format off
template <class A, class B> requires SizeOperands<A, B>
Size operator+(A a, B b) { return size_detail::combine(Size::Operation::sum, a, b, wrapping_add); }
template <class A, class B> requires SizeOperands<A, B>
Size operator-(A a, B b) { return size_detail::combine(Size::Operation::difference, a, b, wrapping_sub); }
template <class A, class B> requires SizeOperands<A, B>
Size operator*(A a, B b) { return size_detail::combine(Size::Operation::product, a, b, wrapping_mul); }
template <class A, class B> requires SizeOperands<A, B>
Size operator/(A a, B b) { return size_detail::combine(Size::Operation::quotient, a, b, std::divides<i64>()); }
template <class A, class B> requires SizeOperands<A, B>
Size operator%(A a, B b) { return Size(a) - Size(a) / b * b; }
Size operator%(std::uint64_t, Size) = delete;  // a hash or a random number would turn negative
inline Size operator-(Size a) { return 0 - a; }
inline Size& operator+=(Size& a, Size b) { return a = a + b; }
inline Size& operator-=(Size& a, Size b) { return a = a - b; }
inline Size& operator*=(Size& a, Size b) { return a = a * b; }
inline Size& operator/=(Size& a, Size b) { return a = a / b; }

template <class A, class B> requires SizeOperands<A, B>
bool operator==(A a, B b) { return Size(a).typical() == Size(b).typical() && Size(a).formula() == Size(b).formula(); }
template <class A, class B> requires SizeOperands<A, B>
bool operator!=(A a, B b) { return !(Size(a) == Size(b)); }
template <class A, class B> requires SizeOperands<A, B>
bool operator<(A a, B b) { return size_detail::less(a, b); }
template <class A, class B> requires SizeOperands<A, B>
bool operator>(A a, B b) { return size_detail::less(b, a); }
template <class A, class B> requires SizeOperands<A, B>
bool operator<=(A a, B b) { return !size_detail::less(b, a); }
template <class A, class B> requires SizeOperands<A, B>
bool operator>=(A a, B b) { return !size_detail::less(a, b); }

template <class A, class B> requires SizeOperands<A, B>
Size floor_div(A a, B b) {
  return size_detail::combine(Size::Operation::floor_quotient, a, b, [](i64 x, i64 y) { return floor_div(x, y); });
}
template <class A, class B> requires SizeOperands<A, B>
Size floor_mod(A a, B b) { return Size(a) - floor_div(Size(a), b) * b; }
template <class A, class B> requires SizeOperands<A, B>
Size ceil_div(A a, B b) {
  const Size x = a, y = b;
  return x.varies() || y.varies() ? floor_div(x + y - 1, y) : Size(ceil_div(x.typical(), y.typical()));
}
template <class A, class B> requires SizeOperands<A, B>
Size round_up(A a, B b) { return ceil_div(Size(a), b) * b; }
// Unlike std::min and std::max, these give a formula where the answer varies.
template <class A, class B> requires SizeOperands<A, B>
Size min(A a, B b) {
  return size_detail::combine(Size::Operation::minimum, a, b, [](i64 x, i64 y) { return x < y ? x : y; });
}
template <class A, class B> requires SizeOperands<A, B>
Size max(A a, B b) { return always_at_most(a, b) ? Size(b) : always_at_most(b, a) ? Size(a) : -min(-Size(a), -Size(b)); }
// clang-format on

// a / b, if that is a formula with no remainder at any size.
std::optional<Size> exact_quotient(Size a, Size b);
// The term of a formula that is a plain number.
i64 number_in(Size size);
// Something that divides both: the greatest such, for numbers.
Size common_divisor(Size a, Size b);

// For orders that only choose among forms that are all right. Numbers have their usual order.
inline bool ranks_below(Size a, Size b) { return a.most() != b.most() ? a.most() < b.most() : a.hash() < b.hash(); }

// For estimates of time and cost.
inline double real(Size size) { return static_cast<double>(size.typical()); }

std::string to_string(Size size);  // "3", or "(s0 + 1) / 2"

// A formula is written as text, which serves as a key and cannot be read back. Plans hold it as a Dim.
void to_json(Json& json, const Size& size);
void from_json(const Json& json, Size& size);

}  // namespace convtune

template <>
struct fmt::formatter<convtune::Size> {
  // Not derived from the formatter of strings, which would put quotes around each size of a shape.
  fmt::formatter<std::string_view> text;

  constexpr auto parse(fmt::format_parse_context& context) { return text.parse(context); }
  auto format(convtune::Size size, fmt::format_context& context) const { return text.format(to_string(size), context); }
};
