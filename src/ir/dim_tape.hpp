#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "ir/dim.hpp"

namespace convtune {

// Evaluates many formulas together, and each part that they share only once. A model's launches have thousands of
// operations between them, of which some hundreds differ.
class DimTape {
 public:
  // Of the sizes that `evaluate` will be given, in their order.
  explicit DimTape(const std::vector<std::string>& names);

  // A stand-in that has the formula's value at the sizes that `evaluate` returns. Throws BadInput for an unknown name.
  Dim add(const Dim& formula);
  // Appends the results.
  std::vector<NamedSize> evaluate(std::vector<NamedSize> sizes) const;

 private:
  using Operand = std::pair<bool, i64>;  // a place, or else a number

  std::map<std::string, Dim> names_;
  std::map<std::tuple<Dim::Kind, Operand, Operand>, Dim> known_;
  std::vector<Dim> operations_;  // on numbers and earlier places
};

}  // namespace convtune
