#include "passes/affine.hpp"

#include <algorithm>
#include <cmath>

#include "ir/walk.hpp"
#include "problem/activation.hpp"

namespace convtune {
namespace {

constexpr size_t kLargestFormula = 32;  // nodes; the tensor cores wait while a formula runs
constexpr double kSteepestFormula = 16;

template <class Combine>
Affine each_part(const Affine& a, const Affine& b, Combine combine) {
  return {combine(a.scale, b.scale), combine(a.bias, b.bias), combine(a.residual_factor, b.residual_factor)};
}

std::optional<Affine> combined(Op op, const Affine& a, const Affine& b) {
  using Part = std::optional<Expr>;
  if (op == Op::add || op == Op::sub) {
    return each_part(a, b, [&](const Part& x, const Part& y) { return !y ? x : apply(op, {x.value_or(0.0), *y}); });
  }
  if (op == Op::mul && a.is_bias() && !b.is_bias()) return combined(op, b, a);
  if ((op != Op::mul && op != Op::div) || !b.is_bias()) return std::nullopt;
  return each_part(a, a, [&](const Part& x, const Part&) { return x ? Part(apply(op, {*x, *b.bias})) : x; });
}

}  // namespace

std::unordered_map<Expr, std::optional<Affine>> affine_forms(const Expr& value, std::uint64_t axes) {
  std::unordered_map<Expr, std::optional<Affine>> forms;
  for (const Expr& node : nodes_of({value})) {
    std::optional<Affine>& form = forms[node];
    const auto is_bias = [&](const Expr& arg) { return forms.at(arg) && forms.at(arg)->is_bias(); };
    if (node.op() == Op::variable) {
      form = node.number() == 0 ? Affine{.scale = 1.0} : Affine{.residual_factor = 1.0};
    } else if ((node.axes() & ~axes) == 0 && std::ranges::all_of(node.args(), is_bias)) {
      form = {.bias = node};
    } else if (is_arithmetic(node.op()) && forms.at(node.arg(0)) && forms.at(node.arg(1))) {
      form = combined(node.op(), *forms.at(node.arg(0)), *forms.at(node.arg(1)));
    }
  }
  return forms;
}

bool suits_product_kernel(const Expr& formula) {
  return !formula.varies() && nodes_of({formula}).size() <= kLargestFormula &&
         steepest_slope(formula).value_or(HUGE_VAL) <= kSteepestFormula;
}

}  // namespace convtune
