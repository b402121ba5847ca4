#include "ir/size_bounds.hpp"

#include <numeric>
#include <optional>

#include "ir/polynomial.hpp"

namespace convtune {
namespace {

constexpr size_t kMostCornerAtoms = 10;
constexpr size_t kMostEnumerated = 1 << 16;  // values of a name at which a formula is tried, to find its bounds

// A polynomial in which no unknown is squared has its extremes where each is at a bound. So the second occurrence of an
// atom in a product counts as another unknown.
std::pair<i64, i64> bounds_at_corners(const std::vector<SizeFormula::Term>& terms) {
  std::map<std::pair<const SizeAtom*, size_t>, size_t> unknowns;
  std::vector<size_t> unknown_of;  // each occurrence
  for (const auto& [atoms, factor] : terms) {
    for (auto atom = atoms.begin(); atom != atoms.end(); ++atom) {
      const auto repeats = static_cast<size_t>(std::count(atoms.begin(), atom, *atom));
      unknown_of.push_back(unknowns.try_emplace({*atom, repeats}, unknowns.size()).first->second);
    }
  }
  if (unknowns.size() > kMostCornerAtoms && terms.size() > 1) {
    const auto middle = terms.begin() + std::ssize(terms) / 2;
    const auto front = bounds_at_corners({terms.begin(), middle}), back = bounds_at_corners({middle, terms.end()});
    return {narrowed_size(WideSize{front.first} + back.first), narrowed_size(WideSize{front.second} + back.second)};
  }
  std::vector<i64> values;
  for (size_t corner = 0; corner < size_t{1} << unknowns.size(); ++corner) {
    size_t occurrence = 0;
    values.push_back(evaluate(terms, [&](const SizeAtom& atom) {
      return (corner >> unknown_of[occurrence++] & 1) != 0 ? atom.most : atom.least;
    }));
  }
  return {std::ranges::min(values), std::ranges::max(values)};
}

// If the formula is one of the domain's name alone times another, plus a number, their bounds give better ones. So
// batch * (width - width / 2) is known to be positive.
void narrow_by_factor(SizeFormula& formula, const SizeDomain* domain) {
  Polynomial rest, own;
  std::optional<Atoms> cofactor;  // of the first term
  i64 common = 0;
  for (const auto& [atoms, factor] : formula.terms) {
    rest.add(atoms, factor);
    Atoms inside, outside;
    for (const SizeAtom* atom : atoms) {
      std::vector<const SizeDomain*> domains;
      add_domains(domains, *atom);
      (domains == std::vector{domain} ? inside : outside).push_back(atom);
    }
    if (!cofactor) cofactor = outside;
    if (*cofactor != outside) continue;
    own.add(inside, factor);
    common = std::gcd(common, factor);
  }
  if (cofactor->empty() || own.terms.begin()->first.empty()) return;
  for (auto& [atoms, factor] : own.terms) factor /= common;
  const Polynomial other = divide(rest, own);
  if (!rest.terms.empty() && !rest.terms.begin()->first.empty()) return;
  const Size a = size_of_polynomial(own), b = size_of_polynomial(other);
  const auto at = [&](i64 x, i64 y) { return narrowed_size(WideSize{x} * y + size_of_polynomial(rest).typical()); };
  const auto [least, most] =
      std::minmax({at(a.least(), b.least()), at(a.least(), b.most()), at(a.most(), b.least()), at(a.most(), b.most())});
  formula.least = std::max(formula.least, least);
  formula.most = std::min(formula.most, most);
}

}  // namespace

void find_bounds(SizeFormula& formula) {
  std::tie(formula.least, formula.most) = bounds_at_corners(formula.terms);
  if (formula.domains.size() > 1 && formula.terms.size() > 1) {
    for (const SizeDomain* domain : formula.domains) narrow_by_factor(formula, domain);
  }
  // Atoms of one name move together, which the corners ignore.
  const size_t varying = std::ranges::count_if(formula.terms, [](const auto& term) { return !term.atoms.empty(); });
  if (varying < 2 || formula.domains.size() != 1 || formula.domains[0]->values.size() > kMostEnumerated) return;
  std::swap(formula.least, formula.most);
  for (const i64 value : formula.domains[0]->values) {
    const i64 found = value_at(formula.terms, *formula.domains[0], value);
    formula.least = std::min(formula.least, found);
    formula.most = std::max(formula.most, found);
  }
}

}  // namespace convtune
