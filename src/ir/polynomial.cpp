#include "ir/polynomial.hpp"

#include "support/error.hpp"

namespace convtune {

i64 narrowed_size(WideSize value) {
  constexpr WideSize kLargestFormula = WideSize{1} << 62;
  if (value > kLargestFormula || value < -kLargestFormula) throw BadInput("a size is too large");
  return static_cast<i64>(value);
}

i64 atom_at(const SizeAtom& atom, std::span<const NamedSize> sizes) {
  if (atom.kind == SizeAtom::Kind::minimum) return std::min(atom.left.at(sizes), atom.right.at(sizes));
  if (atom.kind == SizeAtom::Kind::floor_quotient)
    return floor_div(atom.left.at(sizes), std::max<i64>(atom.right.at(sizes), 1));
  const auto found = std::ranges::find(sizes, atom.name, &NamedSize::name);
  if (found == sizes.end()) throw BadInput("the size '" + atom.name + "' is not given");
  return found->value;
}

i64 value_at(const std::vector<SizeFormula::Term>& terms, const SizeDomain& domain, i64 value) {
  const NamedSize given{domain.name, value};
  return evaluate(terms, [&](const SizeAtom& atom) { return atom_at(atom, {&given, 1}); });
}

Polynomial divide(Polynomial& rest, const Polynomial& divisor) {
  const auto& [lead, lead_factor] = *divisor.terms.begin();
  Polynomial quotient;
  while (!rest.terms.empty()) {
    const auto [atoms, factor] = *rest.terms.begin();
    if (factor % lead_factor != 0 || !std::ranges::includes(atoms, lead, atom_precedes)) break;
    Atoms others;
    std::ranges::set_difference(atoms, lead, std::back_inserter(others), atom_precedes);
    quotient.add(others, factor / lead_factor);
    rest.add_multiple(divisor, others, -(factor / lead_factor));
  }
  return quotient;
}

void add_domains(std::vector<const SizeDomain*>& domains, const SizeAtom& atom) {
  std::vector<const SizeDomain*> found;
  if (atom.domain != nullptr) found = {atom.domain};
  for (const Size part : {atom.left, atom.right}) {
    if (part.varies()) found.insert(found.end(), part.formula()->domains.begin(), part.formula()->domains.end());
  }
  for (const SizeDomain* domain : found) {
    if (std::ranges::find(domains, domain) == domains.end()) domains.push_back(domain);
  }
}

}  // namespace convtune
