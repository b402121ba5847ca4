// The algebra of indices. It cancels the divisions that reshapes bring in, which is what lets kernels see that
// neighbouring elements lie side by side.
#include "ir/linear.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>
#include <utility>

namespace convtune {
namespace {

// A node whose range holds one value is that value.
Expr integer_node(const Expr::Fields& fields) {
  Expr expr(fields);
  return expr.range().least == expr.range().most ? Expr(expr.range().least) : expr;
}

// Joins `x % m` with the digits above it, `m * (x / m)` or `m * (x / m % n)`. Returns whether it found such a pair.
bool join_digits(Linear& sum) {
  for (const auto& [low, factor] : sum.terms) {
    if (low.op() != Op::modulo || !low.arg(0).range().is_bounded()) continue;
    const Size base = low.size();
    const auto is_above = [&, factor = factor](const Linear::Term& term) { return term.factor == factor * base; };
    if (std::ranges::none_of(sum.terms, is_above)) continue;
    const Expr quotient = floor_div(low.arg(0), base);
    const Linear digits(quotient);
    if (digits.terms.size() != 1 || digits.terms[0].factor != 1) continue;
    for (const Linear::Term& high : sum.terms) {
      if (!is_above(high)) continue;
      const bool wraps = high.value != digits.terms[0].value;
      if (wraps && (high.value.op() != Op::modulo || Linear(high.value.arg(0)).factor_of(digits.terms[0].value) != 1 ||
                    base.most() > std::numeric_limits<i64>::max() / high.value.size().most())) {
        continue;
      }
      const Expr whole = low.arg(0) + ((wraps ? high.value.arg(0) : high.value) - quotient) * base;
      const Expr joined = wraps ? modulo(whole, base * high.value.size()) : whole;
      Linear rest = sum;
      rest.add(low, -factor);
      rest.add(high.value, -high.factor);
      rest.add(joined, factor);
      sum = std::move(rest);
      return true;
    }
  }
  return false;
}

// value = unit * high + low, where no factor in `low` is a multiple of the unit.
struct Split {
  Size unit;
  Expr high, low;
};

// How often the unit goes into a constant, as far as that is known. So 2 * w + 1 holds w twice.
Size multiples_in(Size constant, Size unit) {
  if (!constant.varies() && !unit.varies()) return floor_div(constant, unit);
  const Size rest = number_in(constant);
  if (const std::optional<Size> exact = exact_quotient(constant, unit)) return *exact;
  const std::optional<Size> times = exact_quotient(constant - rest, unit);
  return times ? *times + (unit.varies() ? Size(0) : floor_div(rest, unit)) : Size(0);
}

Split split_at(const Expr& value, Size unit) {
  const Linear whole(value);
  Linear high;
  Linear low;
  high.constant = multiples_in(whole.constant, unit);
  low.constant = whole.constant - high.constant * unit;
  for (const auto& [term, factor] : whole.terms) {
    const std::optional<Size> times = exact_quotient(factor, unit);
    times ? high.add(term, *times) : low.add(term, factor);
  }
  Split split{unit, high.expr(), low.expr()};
  if (unit.varies()) return split;
  const i64 carry = floor_div(split.low.range().least, unit);
  if (carry != 0 && carry == floor_div(split.low.range().most, unit)) {
    split = {unit, split.high + carry, split.low - carry * unit};
  }
  return split;
}

// A split at a factor of the divisor whose low part stays below it, so that dividing can ignore that part.
std::optional<Split> split_within(const Expr& value, Size divisor) {
  std::vector<Size> units;
  for (const Linear::Term& term : Linear(value).terms) units.push_back(common_divisor(term.factor, divisor));
  std::sort(units.rbegin(), units.rend(), ranks_below);
  Size common = 0;
  for (const Size own : units) {
    common = common_divisor(common, own);
    for (const Size unit : {own, common}) {
      if (unit == 1) continue;
      if (Split split = split_at(value, unit); split.low.bounds().within(0, unit - 1)) return split;
    }
  }
  return std::nullopt;
}

// Modulo `divisor`, a remainder by one of its multiples changes nothing.
Expr without_inner_remainders(const Expr& value, Size divisor) {
  const Linear given(value);
  Linear sum(given.constant);
  for (const auto& [term, factor] : given.terms) {
    const bool is_idle = term.op() == Op::modulo &&
                         exact_quotient(term.size(), divisor / common_divisor(divisor, factor)) &&
                         (term.arg(0) * factor).range().is_bounded();
    sum.add(is_idle ? term.arg(0) : term, factor);
  }
  return sum.expr();
}

}  // namespace

void Linear::add(const Expr& expr, Size factor) {
  if (expr.op() == Op::linear) {
    constant += expr.size() * factor;
    for (size_t i = 0; i < expr.args().size(); ++i) add(expr.arg(i), expr.fields().factors[i] * factor);
    return;
  }
  auto term = std::ranges::find(terms, expr, &Term::value);
  if (term == terms.end()) term = terms.insert(term, {expr, 0});
  term->factor += factor;
  if (term->factor == 0) terms.erase(term);
}

Size Linear::factor_of(const Expr& value) const {
  const auto term = std::ranges::find(terms, value, &Term::value);
  return term == terms.end() ? Size(0) : term->factor;
}

Expr Linear::expr() const {
  Linear sum = *this;
  while (join_digits(sum)) {
  }
  if (sum.constant == 0 && sum.terms.size() == 1 && sum.terms[0].factor == 1) return sum.terms[0].value;
  std::ranges::sort(sum.terms, std::greater<>(),
                    [](const Term& term) { return std::tuple(term.factor.most(), term.value.hash()); });
  Expr::Fields fields{.number = sum.constant};
  for (const auto& [value, factor] : sum.terms) {
    fields.args.push_back(value);
    fields.factors.push_back(factor);
  }
  return Expr(fields);
}

Expr floor_div(const Expr& value, Size divisor) {
  if (divisor == 1) return value;
  if (value.as_size() && divisor.least() > 0) return floor_div(value.size(), divisor);
  const auto node = [&](const Expr& of) {
    return integer_node({.op = Op::floor_div, .args = {of}, .number = divisor});
  };
  if (divisor.least() < 1 || !value.range().is_bounded()) return node(value);
  const auto [unit, high, low] = split_at(value, divisor);
  if (low.bounds().within(0, divisor - 1)) return high;
  if (const std::optional<Split> split = split_within(low, divisor)) {
    return high + floor_div(split->high, divisor / split->unit);
  }
  if (low.op() == Op::floor_div && low.size().most() <= std::numeric_limits<i64>::max() / divisor.most()) {
    return high + floor_div(low.arg(0), low.size() * divisor);
  }
  if (low.op() == Op::modulo && exact_quotient(low.size(), divisor)) {
    return high + modulo(floor_div(low.arg(0), divisor), low.size() / divisor);
  }
  return high + node(low);
}

Expr modulo(const Expr& value, Size divisor) {
  const auto node = [&](const Expr& of) { return integer_node({.op = Op::modulo, .args = {of}, .number = divisor}); };
  if (divisor.least() < 1) return node(value);
  if (const std::optional<Size> constant = value.as_size()) return floor_mod(*constant, divisor);
  if (!value.range().is_bounded()) return node(value);
  Expr low = split_at(value, divisor).low;
  if (low.bounds().within(0, divisor - 1)) return low;
  if (const Expr plainer = without_inner_remainders(low, divisor); plainer != low) return modulo(plainer, divisor);
  if (const std::optional<Split> split = split_within(low, divisor)) {
    return modulo(split->high, divisor / split->unit) * split->unit + split->low;
  }
  return node(low);
}

// The normal form compares a sum with a constant, and has no common factor. So `8 * i + 1 < 64` and `8 * i + 2 < 64`
// are the one condition `i < 8`.
Expr integer_less(const Expr& a, const Expr& b) {
  if (a.range().most < b.range().least) return 1;
  if (a.range().least >= b.range().most || a == b) return 0;
  if (!a.range().is_bounded() || !b.range().is_bounded()) return Expr({.op = Op::less, .args = {a, b}});
  const Expr difference = a - b;
  if (difference.range().most < 0) return 1;
  if (difference.range().least >= 0) return 0;
  Linear sum(difference);
  if (sum.terms.empty()) return Expr({.op = Op::less, .args = {difference, 0}});
  i64 common = 0;
  for (const Linear::Term& term : sum.terms) common = std::gcd(common, term.factor.known_divisor());
  const bool falls = std::ranges::all_of(sum.terms, [](const Linear::Term& term) { return term.factor.most() < 0; });
  for (Linear::Term& term : sum.terms) term.factor /= falls ? -common : common;
  const Size constant = floor_div(std::exchange(sum.constant, 0), common);
  // A bound on a quotient is one on its dividend.
  if (const Expr only = sum.expr(); only.op() == Op::floor_div && only.arg(0).range().is_bounded()) {
    return falls ? integer_less((constant + 1) * only.size() - 1, only.arg(0))
                 : integer_less(only.arg(0), -constant * only.size());
  }
  return Expr({.op = Op::less, .args = falls ? Exprs{constant, sum.expr()} : Exprs{sum.expr(), -constant}});
}

std::optional<Strided> as_strided(const Expr& offset, size_t rank) {
  const Linear sum(offset);
  Strided strided{sum.constant, Strides(rank)};
  for (const auto& [term, factor] : sum.terms) {
    if (term.op() != Op::axis || static_cast<size_t>(term.number()) >= rank) return std::nullopt;
    strided.strides[term.number()] = factor;
  }
  return strided;
}

i64 alignment_of(const Expr& value, i64 most) {
  if (value.op() == Op::select) return alignment_of(value.arg(1), alignment_of(value.arg(2), most));
  if (value.op() != Op::linear) return 1;
  i64 alignment = std::gcd(value.size().known_divisor() % most, most);
  for (size_t i = 0; i < value.args().size(); ++i) {
    alignment =
        std::gcd(alignment, value.fields().factors[i].known_divisor() % most * alignment_of(value.arg(i), most));
  }
  return alignment;
}

}  // namespace convtune
