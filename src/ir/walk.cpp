#include "ir/walk.hpp"

#include <unordered_map>
#include <unordered_set>

#include "ir/linear.hpp"

namespace convtune {
namespace {

void collect_nodes(const Expr& expr, std::unordered_set<Expr>& seen, Exprs& nodes) {
  if (!seen.insert(expr).second) return;
  for (const Expr& arg : expr.args()) collect_nodes(arg, seen, nodes);
  nodes.push_back(expr);
}

Expr rewritten_from(const Expr& expr, const Rule& rule, std::unordered_map<Expr, Expr>& rewritten) {
  if (const auto known = rewritten.find(expr); known != rewritten.end()) return known->second;
  std::optional<Expr> result = rule(expr);
  if (!result) {
    Exprs args;
    for (const Expr& arg : expr.args()) args.push_back(rewritten_from(arg, rule, rewritten));
    result = with_args(expr, std::move(args));
  }
  return rewritten.emplace(expr, *result).first->second;
}

}  // namespace

Exprs nodes_of(const Exprs& roots) {
  std::unordered_set<Expr> seen;
  Exprs nodes;
  for (const Expr& root : roots) collect_nodes(root, seen, nodes);
  return nodes;
}

Exprs nodes_of(const Exprs& roots, Op op) {
  Exprs nodes = nodes_of(roots);
  std::erase_if(nodes, [&](const Expr& node) { return node.op() != op; });
  return nodes;
}

Expr with_args(const Expr& expr, Exprs args) {
  if (args == expr.args()) return expr;
  switch (expr.op()) {
    case Op::linear: {
      Linear sum;
      sum.constant = expr.size();
      for (size_t i = 0; i < args.size(); ++i) sum.add(args[i], expr.fields().factors[i]);
      return sum.expr();
    }
    case Op::floor_div:
      return floor_div(args.at(0), expr.size());
    case Op::modulo:
      return modulo(args.at(0), expr.size());
    case Op::read:
      return read(expr.number(), expr.fields().dtype, args.at(0), args.at(1));
    case Op::load:
      return Expr({.op = Op::load, .args = std::move(args), .number = expr.number(), .dtype = expr.fields().dtype});
    default:
      return apply(expr.op(), std::move(args));
  }
}

Exprs rewrite(const Exprs& roots, const Rule& rule) {
  std::unordered_map<Expr, Expr> rewritten;
  const auto results_for = [&](const Exprs& exprs) {
    Exprs results;
    results.reserve(exprs.size());
    for (const Expr& expr : exprs) results.push_back(rewritten.at(expr));
    return results;
  };
  for (const Expr& node : nodes_of(roots)) {
    const Expr rebuilt = with_args(node, results_for(node.args()));
    // A sum that simplified to a load, say, is a part that the rule has seen already.
    const bool is_new = rebuilt.op() == node.op();
    rewritten.emplace(node, is_new ? rule(rebuilt).value_or(rebuilt) : rebuilt);
  }
  return results_for(roots);
}

Expr rewrite(const Expr& root, const Rule& rule) { return rewrite(Exprs{root}, rule).front(); }

Expr rewrite_from_root(const Expr& root, const Rule& rule) {
  std::unordered_map<Expr, Expr> rewritten;
  return rewritten_from(root, rule, rewritten);
}

Exprs substitute(const Exprs& roots, const Exprs& values, Op leaf) {
  return rewrite(roots, [&](const Expr& node) {
    return node.op() == leaf ? std::optional(values.at(node.number())) : std::nullopt;
  });
}

Exprs with_sizes(const Exprs& roots, const SizeValues& values) {
  std::unordered_map<Expr, Expr> results;
  for (const Expr& node : nodes_of(roots)) {
    Exprs args;
    for (const Expr& arg : node.args()) args.push_back(results.at(arg));
    const Size number = substitute(node.size(), values);
    const Shape factors = substitute(node.fields().factors, values);
    Expr& result = results[node];
    if (node.op() == Op::linear) {
      result = offset_of(args, factors) + number;
    } else if (node.op() == Op::axis) {
      result = axis(number, factors[0]);
    } else if (node.op() == Op::floor_div || node.op() == Op::modulo) {
      result = node.op() == Op::modulo ? modulo(args[0], number) : floor_div(args[0], number);
    } else {
      result = with_args(node, std::move(args));
    }
  }
  Exprs changed;
  for (const Expr& root : roots) changed.push_back(root.varies() ? results.at(root) : root);
  return changed;
}

Expr substitute(const Expr& root, const Exprs& values, Op leaf) {
  return substitute(Exprs{root}, values, leaf).front();
}

}  // namespace convtune
