#pragma once

#include <optional>
#include <vector>

#include "ir/expr.hpp"

namespace convtune {

// An integer expression as a constant plus multiples of terms that are not sums themselves.
struct Linear {
  struct Term {
    Expr value;
    Size factor = 1;
  };

  Linear() = default;
  explicit Linear(const Expr& expr) { add(expr); }

  void add(const Expr& expr, Size factor = 1);
  Size factor_of(const Expr& value) const;  // 0 if it is not among the terms
  // In its one normal form, in which `x / 4 * 4 + x % 4` is `x`.
  Expr expr() const;

  Size constant = 0;
  std::vector<Term> terms;
};

// An offset that moves by a fixed stride along each axis.
struct Strided {
  Size start = 0;
  Strides strides;  // 0 for an axis that it does not mention

  bool operator==(const Strided&) const = default;
};

// Nothing if the offset has any other form, or mentions an axis from `rank` on.
std::optional<Strided> as_strided(const Expr& offset, size_t rank);

// The largest power of two, up to `most`, that is known to divide the integer.
i64 alignment_of(const Expr& value, i64 most);

// Whether a < b, for integers.
Expr integer_less(const Expr& a, const Expr& b);

}  // namespace convtune
