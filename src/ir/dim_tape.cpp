#include "ir/dim_tape.hpp"

#include "support/error.hpp"

namespace convtune {

DimTape::DimTape(const std::vector<std::string>& names) {
  for (const std::string& name : names) names_.emplace(name, Dim::at_place(names_.size()));
}

Dim DimTape::add(const Dim& formula) {
  if (formula.as_number()) return formula;
  if (formula.kind() == Dim::Kind::name) {
    if (!names_.contains(formula.name())) throw BadInput("the size '" + formula.name() + "' is not given");
    return names_.at(formula.name());
  }
  const auto operand = [](const Dim& dim) {
    return Operand(!dim.as_number(), (dim.as_number() ? dim : dim.left()).as_number().value());
  };
  const Dim left = add(formula.left()), right = add(formula.right());
  const auto [entry, is_new] = known_.try_emplace({formula.kind(), operand(left), operand(right)});
  if (is_new) {
    entry->second = Dim::at_place(names_.size() + operations_.size());
    operations_.push_back(Dim::of(formula.kind(), left, right));
  }
  return entry->second;
}

std::vector<NamedSize> DimTape::evaluate(std::vector<NamedSize> sizes) const {
  sizes.reserve(sizes.size() + operations_.size());
  for (const Dim& operation : operations_) sizes.push_back({{}, operation.at(sizes)});
  return sizes;
}

}  // namespace convtune
