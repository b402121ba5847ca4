#include "problem/activation.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>
#include <vector>

#include "ir/walk.hpp"

namespace convtune {
namespace {

// Evaluates a formula at many points.
class FormulaTape {
 public:
  explicit FormulaTape(const Expr& formula) : nodes_(nodes_of({formula})), values_(nodes_.size()) {
    std::unordered_map<Expr, size_t> places;
    for (const Expr& node : nodes_) {
      std::vector<size_t>& own = args_.emplace_back();
      for (const Expr& arg : node.args()) own.push_back(places.at(arg));
      places.emplace(node, places.size());
    }
  }

  const Exprs& nodes() const { return nodes_; }

  // Whether it has only reals, and choices between them by a comparison.
  bool is_evaluable() const {
    return std::ranges::all_of(nodes_, [](const Expr& node) {
      if (is_comparison(node.op())) return node.arg(0).is_real();
      return node.is_real() && (is_real_function(node.op()) || is_arithmetic(node.op()) || node.op() == Op::real ||
                                node.op() == Op::variable || node.op() == Op::select);
    });
  }

  double at(double x0, double x1 = 0) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Expr& node = nodes_[i];
      const auto arg = [&](size_t which) { return which < args_[i].size() ? values_[args_[i][which]] : 0; };
      if (node.args().empty()) {
        values_[i] = node.as_real().value_or(node.number() == 0 ? x0 : x1);
      } else {
        values_[i] = node.op() == Op::select ? arg(arg(0) != 0 ? 1 : 2) : compute_real(node.op(), arg(0), arg(1));
      }
    }
    return values_.back();
  }

 private:
  Exprs nodes_;
  std::vector<std::vector<size_t>> args_;
  std::vector<double> values_;
};

// Its transcendental functions. GELU and erf count as one.
std::set<Op> smooth_parts(const FormulaTape& tape) {
  std::set<Op> parts;
  for (const Expr& node : tape.nodes()) {
    if (is_real_function(node.op())) parts.insert(node.op() == Op::gelu ? Op::erf : node.op());
  }
  return parts;
}

// Where activations bend, then all magnitudes, then both sides of each constant, where a formula may have a corner.
std::vector<double> probes_for(const FormulaTape& tape) {
  std::vector<double> probes;
  for (int step = 0; step <= 256; ++step) probes.push_back(step / 32.0);
  for (int exponent = -40; exponent <= 127; ++exponent) probes.push_back(std::exp2(exponent));
  for (const Expr& node : tape.nodes()) {
    const double constant = node.as_real().value_or(0);
    if (std::abs(constant) < 0x1p127) probes.insert(probes.end(), {0.99 * constant, constant, 1.01 * constant});
  }
  return probes;
}

// A choice by the sign of a value is continuous if both branches meet where that value is zero.
bool branches_meet(const Expr& choice) {
  const Expr& test = choice.arg(0);
  if (test.op() == Op::equal || (test.arg(0).as_real() != 0.0 && test.arg(1).as_real() != 0.0)) return false;
  const Expr& tested = test.arg(test.arg(0).as_real() ? 1 : 0);
  const auto at_zero = [&](const Expr& branch) {
    return rewrite_from_root(
        branch, [&](const Expr& node) { return node == tested ? std::optional<Expr>(0.0) : std::nullopt; });
  };
  const Expr first = at_zero(choice.arg(1));
  const Expr second = at_zero(choice.arg(2));
  return first == second || (first.as_real() && first.as_real() == second.as_real());
}

bool may_jump(const Expr& node) {
  if (node.op() == Op::real) return !(std::abs(*node.as_real()) < 0x1p127);
  if (node.op() == Op::select) return !branches_meet(node);
  if (node.op() == Op::div) return !node.arg(1).as_real();
  const std::set<Op> unruly = {Op::floor, Op::ceil, Op::round, Op::pow, Op::log, Op::sqrt, Op::rsqrt};
  return unruly.contains(node.op());
}

}  // namespace

Expr activate(Activation activation, const Expr& x, double slope) {
  // clang-format off
  switch (activation) {
    case Activation::none: break;
    case Activation::relu: return max(x, 0);
    case Activation::relu6: return clamp(x, 0, 6);
    case Activation::leaky_relu: return select(less(x, 0), x * slope, x);
    case Activation::silu: return x * apply(Op::sigmoid, {x});
    case Activation::gelu: return apply(Op::gelu, {x});
    case Activation::gelu_tanh: return x * apply(Op::sigmoid, {x * (1.5957691216 + 0.0713548163 * x * x)});
    case Activation::hardswish: return x * clamp(x * (1.0 / 6) + 0.5, 0, 1);
    case Activation::sigmoid: return apply(Op::sigmoid, {x});
  }
  // clang-format on
  return x;
}

std::optional<NamedActivation> recognise_activation(const Expr& formula, double rounding) {
  FormulaTape given(formula);
  if (!given.is_evaluable()) return std::nullopt;
  const std::vector<double> probes = probes_for(given);
  const double slope = -given.at(-1);
  for (int number = 0; number <= static_cast<int>(Activation::sigmoid); ++number) {
    const auto activation = static_cast<Activation>(number);
    FormulaTape named(activate(activation, variable(0), slope));
    // Only constants such as 1 / 6 or the root of 2 get rounded.
    const bool has_rounded = activation >= Activation::gelu && activation <= Activation::hardswish;
    const auto agree_at = [&](double x) {
      const double margin = (has_rounded ? rounding : 0x1p-40) * std::min(std::abs(x), 4.0);
      return std::abs(given.at(x) - named.at(x)) <= margin + 0x1p-40 * std::abs(named.at(x));
    };
    const std::set<Op> parts = activation == Activation::gelu_tanh ? std::set{Op::tanh} : smooth_parts(named);
    if (smooth_parts(given) == parts &&
        std::ranges::all_of(probes, [&](double x) { return agree_at(x) && agree_at(-x); })) {
      return NamedActivation{activation, activation == Activation::leaky_relu ? static_cast<float>(slope) : 0};
    }
  }
  return std::nullopt;
}

Expr without_rounding(const Expr& formula) {
  return rewrite(formula,
                 [](const Expr& node) { return node.op() == Op::round ? std::optional(node.arg(0)) : std::nullopt; });
}

Expr without_last_rounding(const Expr& formula) {
  if (formula.op() != Op::add || formula.arg(0).op() != Op::round) return formula;
  const std::optional<double> offset = formula.arg(1).as_real();
  return offset && *offset == std::nearbyint(*offset) ? formula.arg(0).arg(0) + *offset : formula;
}

std::optional<double> steepest_slope(const Expr& formula) {
  constexpr double kStep = 0.125, kReach = 8;
  FormulaTape tape(formula);
  if (!tape.is_evaluable() || std::ranges::any_of(tape.nodes(), may_jump)) return std::nullopt;
  // Steps this short see into a narrow ramp, such as that of clamp(100 * x, 0, 1).
  constexpr double kNudge = 0x1p-20;
  double steepest = 0;
  for (int i = 0; i * kStep <= 2 * kReach; ++i) {
    const double x0 = i * kStep - kReach;
    for (const double x1 : {-kReach, -1.0, 0.0, 1.0, kReach}) {
      const double value = tape.at(x0, x1);
      for (const double near : {tape.at(x0 + kNudge, x1), tape.at(x0 - kNudge, x1), tape.at(x0, x1 + kNudge)}) {
        if (!std::isfinite(near - value)) return std::nullopt;
        steepest = std::max(steepest, std::abs(near - value) / kNudge);
      }
      steepest = std::max(steepest, std::abs(tape.at(x0 + kStep, x1) - value) / kStep);
    }
  }
  return steepest;
}

}  // namespace convtune
