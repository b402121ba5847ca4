#pragma once

#include <functional>
#include <optional>

#include "ir/expr.hpp"
#include "ir/size_formula.hpp"

namespace convtune {

// Every distinct node under the roots, each after its arguments.
Exprs nodes_of(const Exprs& roots);
// Those with this operation.
Exprs nodes_of(const Exprs& roots, Op op);

// The same operation on other arguments, simplified.
Expr with_args(const Expr& expr, Exprs args);

// Gives the replacement for a node, or nothing to keep it. The node's arguments have been rewritten already.
using Rule = std::function<std::optional<Expr>(const Expr&)>;

// Applies the rule once to each node, from the leaves up. Replacements are not visited again.
Exprs rewrite(const Exprs& roots, const Rule& rule);
Expr rewrite(const Expr& root, const Rule& rule);

// Applies the rule from the root down, to the nodes as they are. It does not look inside those that it replaces.
Expr rewrite_from_root(const Expr& root, const Rule& rule);

// Replaces axis i, or with Op::variable, variable i, by values[i].
Exprs substitute(const Exprs& roots, const Exprs& values, Op leaf = Op::axis);
Expr substitute(const Expr& root, const Exprs& values, Op leaf = Op::axis);

// With other sizes in place of those that vary.
Exprs with_sizes(const Exprs& roots, const SizeValues& values);

}  // namespace convtune
