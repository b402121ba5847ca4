#pragma once

#include <algorithm>
#include <map>
#include <tuple>

#include "ir/size_formula.hpp"

// The arithmetic behind formulas of sizes.
namespace convtune {

struct SizeDomain {
  std::string name;
  std::vector<i64> values;  // ascending
  i64 typical = 0;
  // Quotients of the name, the coarsest first. An atom that follows one of them linearly is written in terms of it.
  std::vector<Size> basis{};
};

using Atoms = std::vector<const SizeAtom*>;
__extension__ using WideSize = __int128;

// Throws BadInput if it is too large.
i64 narrowed_size(WideSize value);

inline bool atom_precedes(const SizeAtom* a, const SizeAtom* b) { return std::tie(a->hash, a) < std::tie(b->hash, b); }

// The highest degree first. Multiplying two products by a third keeps their order, as long division needs.
struct TermOrder {
  bool operator()(const Atoms& a, const Atoms& b) const {
    return a.size() != b.size() ? a.size() > b.size() : std::ranges::lexicographical_compare(a, b, atom_precedes);
  }
};

struct Polynomial {
  Polynomial() = default;
  explicit Polynomial(Size size) {
    if (!size.varies()) add({}, size.typical());
    if (size.varies()) {
      for (const auto& [atoms, factor] : size.formula()->terms) add(atoms, factor);
    }
  }

  void add(const Atoms& atoms, WideSize factor) {
    i64& sum = terms[atoms];
    sum = narrowed_size(sum + factor);
    if (sum == 0) terms.erase(atoms);
  }

  // Adds `other` times one term.
  void add_multiple(const Polynomial& other, const Atoms& atoms, i64 factor) {
    for (const auto& [own, own_factor] : other.terms) {
      Atoms merged;
      std::ranges::merge(own, atoms, std::back_inserter(merged), atom_precedes);
      add(merged, WideSize{own_factor} * factor);
    }
  }

  std::map<Atoms, i64, TermOrder> terms;
};

template <class ValueOf>
i64 evaluate(const std::vector<SizeFormula::Term>& terms, const ValueOf& value_of) {
  i64 sum = 0;
  for (const auto& [atoms, factor] : terms) {
    i64 product = factor;
    for (const SizeAtom* atom : atoms) product = narrowed_size(WideSize{product} * value_of(*atom));
    sum = narrowed_size(WideSize{sum} + product);
  }
  return sum;
}

i64 atom_at(const SizeAtom& atom, std::span<const NamedSize> sizes);
// Of terms that depend on that domain's name alone.
i64 value_at(const std::vector<SizeFormula::Term>& terms, const SizeDomain& domain, i64 value);

// Long division, as far as it goes. Leaves the remainder.
Polynomial divide(Polynomial& rest, const Polynomial& divisor);

// Adds those that the atom depends on, unless they are there.
void add_domains(std::vector<const SizeDomain*>& domains, const SizeAtom& atom);

// Equal polynomials give the same formula.
Size size_of_polynomial(const Polynomial& polynomial);

}  // namespace convtune
