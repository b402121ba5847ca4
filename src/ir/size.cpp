// Formulas of sizes: polynomials whose unknowns, the *atoms*, are names, quotients that do not cancel, and minima.
#include "ir/size.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <nlohmann/json.hpp>
#include <numeric>
#include <tuple>

#include "ir/polynomial.hpp"
#include "ir/size_bounds.hpp"

namespace convtune {

namespace {

constexpr size_t kRecentResults = 4096;
constexpr size_t kMostTerms = 256, kHighestDegree = 12;

std::uint64_t stirred(std::uint64_t hash, std::uint64_t more) {
  hash = (hash ^ more) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

// Makes equal things one object.
struct SizeTable {
  using AtomKey = std::tuple<SizeAtom::Kind, i64, const SizeFormula*, i64, const SizeFormula*>;

  std::recursive_mutex mutex;
  std::deque<SizeDomain> domains;
  std::deque<SizeAtom> atoms;
  std::map<AtomKey, Size> of_atoms;
  std::map<std::map<Atoms, i64, TermOrder>, SizeFormula> formulas;

  static SizeTable& get() {
    static auto* const table = new SizeTable;  // never destroyed, since static objects may hold sizes
    return *table;
  }
};

Size size_of_atom(SizeAtom atom) {
  Polynomial single;
  single.add({&SizeTable::get().atoms.emplace_back(std::move(atom))}, 1);
  return size_of_polynomial(single);
}

// In terms of its name's basis, if it can be.
Size in_basis(Size size) {
  if (!size.varies() || size.formula()->domains.size() != 1) return size;
  const SizeDomain& domain = *size.formula()->domains[0];
  const auto at = [&](Size of, i64 value) { return value_at(of.formula()->terms, domain, value); };
  for (const Size base : domain.basis) {
    const i64 first = domain.values.front(), last = domain.values.back();
    const i64 slope = (at(size, last) - at(size, first)) / (at(base, last) - at(base, first));
    const i64 offset = at(size, first) - slope * at(base, first);
    if (std::ranges::all_of(domain.values,
                            [&](i64 value) { return at(size, value) == slope * at(base, value) + offset; }))
      return slope * base + offset;
  }
  return size;
}

Size atom_of(SizeAtom::Kind kind, Size a, Size b) {
  SizeTable& table = SizeTable::get();
  const std::lock_guard lock(table.mutex);
  const SizeTable::AtomKey key{kind, a.typical(), a.formula(), b.typical(), b.formula()};
  if (const auto known = table.of_atoms.find(key); known != table.of_atoms.end()) return known->second;
  const auto of = [&](i64 x, i64 y) { return kind == SizeAtom::Kind::minimum ? std::min(x, y) : floor_div(x, y); };
  const auto [least, most] =
      std::minmax({of(a.least(), b.least()), of(a.least(), b.most()), of(a.most(), b.least()), of(a.most(), b.most())});
  const std::uint64_t hash = stirred(stirred(static_cast<std::uint64_t>(kind), a.hash()), b.hash());
  const Size made = in_basis(size_of_atom({kind, nullptr, a, b, "", least, most, of(a.typical(), b.typical()), hash}));
  return table.of_atoms[key] = made;
}

// Takes out whole multiples and common factors, and makes two divisions in a row one.
Size floor_quotient_by_number(Size value, i64 divisor) {
  Polynomial whole, rest;
  i64 common = divisor, constant = 0;
  for (const auto& [atoms, factor] : Polynomial(value).terms) {
    if (atoms.empty()) {
      whole.add({}, floor_div(factor, divisor));
      constant = floor_mod(factor, divisor);
    } else if (factor % divisor == 0) {
      whole.add(atoms, factor / divisor);
    } else {
      rest.add(atoms, factor);
      common = std::gcd(common, factor);
    }
  }
  if (rest.terms.empty()) return size_of_polynomial(whole);
  for (auto& [atoms, factor] : rest.terms) factor /= common;
  rest.add({}, constant / common);
  divisor /= common;
  for (const auto& [atoms, factor] : rest.terms) {
    if (atoms.size() != 1 || factor != 1) continue;
    const SizeAtom& inner = *atoms[0];
    if (inner.kind != SizeAtom::Kind::floor_quotient || inner.right.varies()) continue;
    Polynomial others = rest;
    others.add(atoms, -1);
    return size_of_polynomial(whole) + floor_div(inner.left + size_of_polynomial(others) * inner.right,
                                                 narrowed_size(WideSize{inner.right.typical()} * divisor));
  }
  return size_of_polynomial(whole) + atom_of(SizeAtom::Kind::floor_quotient, size_of_polynomial(rest), divisor);
}

Size floor_quotient_of(Size a, Size b) {
  if (b.least() < 1) throw VariesWithSize(fmt::format("a size is divided by {}, which may not be positive", b));
  if (const std::optional<Size> exact = exact_quotient(a, b)) return *exact;
  return b.varies() ? atom_of(SizeAtom::Kind::floor_quotient, a, b) : floor_quotient_by_number(a, b);
}

std::string atom_text(const SizeAtom& atom) {
  if (atom.kind == SizeAtom::Kind::name) return atom.name;
  if (atom.kind == SizeAtom::Kind::minimum) return fmt::format("min({}, {})", atom.left, atom.right);
  const auto enclosed = [](Size size) {
    const std::string text = to_string(size);
    return text.find(' ') == std::string::npos ? text : "(" + text + ")";
  };
  return fmt::format("({} / {})", enclosed(atom.left), enclosed(atom.right));
}

// The quotients (name + offset) / divisor that a condition mentions, of `name` in place of its own.
void add_quotients(Size condition, Size name, std::vector<Size>& quotients) {
  if (!condition.varies()) return;
  for (const auto& [atoms, factor] : condition.formula()->terms) {
    for (const SizeAtom* atom : atoms) {
      if (atom->kind != SizeAtom::Kind::floor_quotient) continue;
      const SizeValues renamed = {{names_in(name).at(0), name}};
      quotients.push_back(floor_div(substitute(atom->left, renamed), substitute(atom->right, renamed)));
    }
  }
}

Size combined(Size::Operation operation, Size a, Size b) {
  using Operation = Size::Operation;
  if (operation == Operation::minimum) {
    return always_at_most(a, b) ? a : always_at_most(b, a) ? b : atom_of(SizeAtom::Kind::minimum, a, b);
  }
  if (operation == Operation::floor_quotient) return floor_quotient_of(a, b);
  if (operation == Operation::quotient) {
    if (const std::optional<Size> exact = exact_quotient(a, b)) return *exact;
    return a.least() >= 0 || a > 0 ? floor_quotient_of(a, b) : -floor_quotient_of(-a, b);
  }
  Polynomial result;
  if (operation == Operation::product) {
    const Polynomial left(a);
    for (const auto& [atoms, factor] : Polynomial(b).terms) result.add_multiple(left, atoms, factor);
  } else {
    result = Polynomial(a);
    result.add_multiple(Polynomial(b), {}, operation == Operation::sum ? 1 : -1);
  }
  return size_of_polynomial(result);
}

// It grows with each new basis, which changes the normal form of some quotients.
std::atomic<std::uint64_t> basis_count = 1;

}  // namespace

Size size_of_polynomial(const Polynomial& polynomial) {
  if (polynomial.terms.empty()) return 0;
  if (polynomial.terms.begin()->first.empty()) return polynomial.terms.begin()->second;
  if (polynomial.terms.size() > kMostTerms || polynomial.terms.begin()->first.size() > kHighestDegree)
    throw BadInput("the formula of a size is too long");
  SizeTable& table = SizeTable::get();
  const std::lock_guard lock(table.mutex);
  auto known = table.formulas.find(polynomial.terms);
  if (known == table.formulas.end()) {
    SizeFormula made;
    for (const auto& [atoms, factor] : polynomial.terms) {
      made.terms.push_back({atoms, factor});
      made.hash = stirred(made.hash + 1, factor);
      for (const SizeAtom* atom : atoms) {
        made.hash = stirred(made.hash, atom->hash);
        add_domains(made.domains, *atom);
      }
    }
    find_bounds(made);
    known = table.formulas.emplace(polynomial.terms, std::move(made)).first;
  }
  const SizeFormula& formula = known->second;
  if (formula.least == formula.most) return formula.least;
  return {evaluate(formula.terms, [](const SizeAtom& atom) { return atom.typical; }), &formula};
}

// Listing a kernel's configurations repeats a few operations millions of times, so each thread keeps recent results.
Size Size::combine(Operation operation, Size a, Size b) {
  struct Result {
    std::uint64_t basis_count = 0;
    Operation operation{};
    Size a, b, value;
  };
  thread_local std::vector<Result> recent(kRecentResults);
  const std::uint64_t count = basis_count;
  Result& slot = recent[stirred(stirred(stirred(0, static_cast<std::uint64_t>(operation) + 1), a.hash()), b.hash()) %
                        kRecentResults];
  if (slot.basis_count != count || slot.operation != operation || slot.a != a || slot.b != b)
    slot = {count, operation, a, b, combined(operation, a, b)};
  return slot.value;
}

bool Size::is_less(Size a, Size b) {
  if (a.most() < b.least()) return true;
  if (a.least() >= b.most()) return false;
  const Size gap = b - a;
  if (gap.least() > 0 || gap.most() <= 0) return gap.least() > 0;
  throw VariesWithSize(fmt::format("it matters whether {} is less than {}, and that changes within the range", a, b));
}

void Size::refuse() const {
  throw VariesWithSize(fmt::format("it needs a fixed size where the range gives one from {} to {}", least(), most()));
}

i64 Size::bound(bool upper) const { return upper ? formula_->most : formula_->least; }
std::uint64_t Size::formula_hash() const { return formula_->hash; }

i64 Size::known_divisor() const {
  if (!varies()) return typical_ < 0 ? wrapping_sub(0, typical_) : typical_;
  i64 divisor = 0;
  for (const SizeFormula::Term& term : formula_->terms) divisor = std::gcd(divisor, term.factor);
  return divisor;
}

i64 Size::at(std::span<const NamedSize> sizes) const {
  return varies() ? evaluate(formula_->terms, [&](const SizeAtom& atom) { return atom_at(atom, sizes); }) : typical_;
}

std::optional<Size> exact_quotient(Size a, Size b) {
  if (b == 0) return std::nullopt;
  if (!a.varies() && !b.varies())
    return b == -1 ? -a : a.typical() % b.typical() == 0 ? std::optional(a / b) : std::nullopt;
  Polynomial rest(a);
  const Polynomial quotient = divide(rest, Polynomial(b));
  return rest.terms.empty() ? std::optional(size_of_polynomial(quotient)) : std::nullopt;
}

i64 number_in(Size size) {
  if (!size.varies()) return size;
  const SizeFormula::Term& last = size.formula()->terms.back();
  return last.atoms.empty() ? last.factor : 0;
}

Size common_divisor(Size a, Size b) {
  if (!a.varies() && !b.varies()) return std::gcd(a.typical(), b.typical());
  const i64 number = std::gcd(a.known_divisor(), b.known_divisor());
  for (const auto& [part, whole] : {std::pair(a, b), {b, a}}) {
    if (!part.varies() || (part.least() < 1 && part.most() > -1)) continue;
    const Size unit = part / (part.least() > 0 ? part.known_divisor() : -part.known_divisor());
    if (exact_quotient(whole, unit)) return unit * number;
  }
  return number;
}

std::string to_string(Size size) {
  if (!size.varies()) return std::to_string(size.typical());
  std::string text;
  for (const auto& [atoms, factor] : size.formula()->terms) {
    std::vector<std::string> parts;
    if (std::abs(factor) != 1 || atoms.empty()) parts.push_back(std::to_string(std::abs(factor)));
    for (const SizeAtom* atom : atoms) parts.push_back(atom_text(*atom));
    text += fmt::format("{}{}",
                        factor < 0     ? (text.empty() ? "-" : " - ")
                        : text.empty() ? ""
                                       : " + ",
                        fmt::join(parts, " * "));
  }
  return text;
}

void to_json(Json& json, const Size& size) { json = size.varies() ? Json(to_string(size)) : Json(size.typical()); }
void from_json(const Json& json, Size& size) { size = json.get<i64>(); }

bool SizeRange::admits(i64 value) const {
  const NamedSize given{name, value};
  return value >= least && value <= most && std::ranges::all_of(conditions, [&](Size condition) {
           return condition.at({&given, 1}) == 0;
         });
}

Size size_in(const SizeRange& range) {
  if (range.least < 1 || range.most > kLargestRangedSize)
    throw BadInput(fmt::format("a size that varies must be from 1 to {}", kLargestRangedSize));
  for (const i64 value : {range.least, range.typical, range.most}) {
    if (!range.admits(value)) throw BadInput(fmt::format("the model cannot take a size of {}", value));
  }
  SizeTable& table = SizeTable::get();
  const std::lock_guard lock(table.mutex);
  SizeDomain& domain = table.domains.emplace_back(SizeDomain{range.name, {}, range.typical});
  for (i64 value = range.least; value <= range.most; ++value) {
    if (range.admits(value)) domain.values.push_back(value);
  }
  std::uint64_t hash = 0;
  for (const char letter : range.name) hash = stirred(hash, letter);
  const Size name =
      size_of_atom({SizeAtom::Kind::name, &domain, 0, 0, range.name, range.least, range.most, range.typical, hash});
  if (!name.varies()) return name;

  std::vector<Size> basis;
  for (const Size condition : range.conditions) add_quotients(condition, name, basis);
  std::erase_if(basis, [&](Size base) {
    const auto at = [&](i64 value) { return value_at(base.formula()->terms, domain, value); };
    return !base.varies() || at(range.least) == at(range.most);
  });
  std::ranges::stable_sort(basis, {}, [](Size base) { return base.most() - base.least(); });
  domain.basis = std::move(basis);
  // Those quotients were made before there was a basis to write them in.
  for (auto& [key, made] : table.of_atoms) {
    if (made.varies() && made.formula()->domains[0] == &domain) made = in_basis(made);
  }
  ++basis_count;
  return in_basis(name);
}

std::vector<std::string> names_in(Size size) {
  std::vector<std::string> names;
  if (size.varies()) {
    for (const SizeDomain* domain : size.formula()->domains) names.push_back(domain->name);
  }
  return names;
}

std::vector<NamedSize> typical_values(Size size) {
  std::vector<NamedSize> values;
  if (size.varies()) {
    for (const SizeDomain* domain : size.formula()->domains) values.push_back({domain->name, domain->typical});
  }
  return values;
}

Size substitute(Size size, const SizeValues& values) {
  if (!size.varies()) return size;
  Size sum = 0;
  for (const auto& [atoms, factor] : size.formula()->terms) {
    Size product = factor;
    for (const SizeAtom* atom : atoms) {
      if (atom->kind != SizeAtom::Kind::name) {
        const Size left = substitute(atom->left, values), right = substitute(atom->right, values);
        product *= atom->kind == SizeAtom::Kind::minimum ? min(left, right) : floor_div(left, right);
      } else if (const auto given = values.find(atom->name); given != values.end()) {
        product *= given->second;
      } else {
        Polynomial single;
        single.add({atom}, 1);
        product *= size_of_polynomial(single);
      }
    }
    sum += product;
  }
  return sum;
}

SizeValues formulas_of(const std::vector<SizeRange>& ranges) {
  SizeValues formulas;
  for (const SizeRange& range : ranges) formulas[range.name] = size_in(range);
  return formulas;
}

std::vector<SizeRange> with_typical_values(std::vector<SizeRange> ranges, const SizeValues& values) {
  for (SizeRange& range : ranges) range.typical = values.at(range.name);
  return ranges;
}

std::vector<NamedSize> named_sizes(const SizeValues& values) {
  std::vector<NamedSize> sizes;
  for (const auto& [name, value] : values) sizes.push_back({name, value});
  return sizes;
}

std::vector<Size> substitute(std::vector<Size> sizes, const SizeValues& values) {
  for (Size& size : sizes) size = substitute(size, values);
  return sizes;
}

}  // namespace convtune
