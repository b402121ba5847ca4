#pragma once

#include <map>

#include "ir/size.hpp"

namespace convtune {

// An axis of a model's inputs whose size is given at run time. Axes that move together share one.
struct SizeRange {
  std::string name;  // a C identifier
  i64 least = 1, most = 1;
  i64 typical = 1;
  // The model takes only the values at which each of these is 0. They are formulas of this name alone.
  std::vector<Size> conditions{};

  bool admits(i64 value) const;
};

inline constexpr i64 kLargestRangedSize = i64{1} << 24;

// The size of such an axis. It shows what the conditions imply: if they admit only multiples of 32, it is 32 times a
// formula. Throws BadInput unless the range admits its ends and its typical value.
Size size_in(const SizeRange& range);

// The names that it depends on.
std::vector<std::string> names_in(Size size);

// Those, each with its typical value.
std::vector<NamedSize> typical_values(Size size);

// With other sizes in place of some names.
using SizeValues = std::map<std::string, Size, std::less<>>;
Size substitute(Size size, const SizeValues& values);
std::vector<Size> substitute(std::vector<Size> sizes, const SizeValues& values);

// The size_in of each.
SizeValues formulas_of(const std::vector<SizeRange>& ranges);
std::vector<SizeRange> with_typical_values(std::vector<SizeRange> ranges, const SizeValues& values);
// Of values that are numbers. The names point into them.
std::vector<NamedSize> named_sizes(const SizeValues& values);

// The parts of a formula, for code that translates one.
struct SizeAtom {
  enum class Kind : std::uint8_t { name, floor_quotient, minimum };

  Kind kind = Kind::name;
  const struct SizeDomain* domain = nullptr;  // the values of a name
  Size left{}, right{};
  std::string name{};
  i64 least = 0, most = 0, typical = 0;
  std::uint64_t hash = 0;
};

struct SizeFormula {
  struct Term {
    std::vector<const SizeAtom*> atoms;  // that are multiplied
    i64 factor = 0;
  };

  std::vector<Term> terms;  // that are added
  std::vector<const SizeDomain*> domains{};
  i64 least = 0, most = 0;
  std::uint64_t hash = 0;
};

}  // namespace convtune
