#include "profiler/check/nest_data.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/walk.hpp"
#include "reference/naive_kernel.hpp"
#include "support/error.hpp"
#include "support/resources.hpp"

namespace convtune::reference {
namespace {

using ExprSet = std::unordered_set<Expr>;

bool is_never_negative(const Expr& node, const ExprSet& known) {
  if (!node.is_real()) return node.range().least >= 0;
  const auto is_known = [&](const Expr& arg) { return known.contains(arg); };
  switch (node.op()) {
    case Op::real:
      return node.as_real() >= 0.0;
    case Op::abs:
    case Op::exp:
    case Op::sigmoid:
    case Op::sqrt:
    case Op::rsqrt:
    case Op::variance:
      return true;
    case Op::read:
    case Op::sub:
    case Op::log:
    case Op::sin:
    case Op::cos:
      return false;
    case Op::max:
      return std::ranges::any_of(node.args(), is_known);
    default:
      return (node.op() == Op::mul && node.arg(0) == node.arg(1)) || std::ranges::all_of(node.args(), is_known);
  }
}

// Follows each argument of a root or a logarithm back to the inputs that decide its sign.
void mark_positive(const Exprs& nodes, TestInputs& inputs) {
  ExprSet never_negative;
  for (const Expr& node : nodes) {
    if (is_never_negative(node, never_negative)) never_negative.insert(node);
  }
  ExprSet wanted;
  for (const Expr& node : Exprs(nodes.rbegin(), nodes.rend())) {
    const Op op = node.op();
    const bool is_whole_power =
        op == Op::pow && node.arg(1).as_real() && std::floor(*node.arg(1).as_real()) == *node.arg(1).as_real();
    if (op == Op::sqrt || op == Op::rsqrt || op == Op::log || op == Op::log1p ||
        (op == Op::pow && node.is_real() && !is_whole_power)) {
      wanted.insert(node.arg(0));
    }
    if (!wanted.contains(node) || never_negative.contains(node)) continue;
    if (op == Op::read) {
      inputs.at.at(node.number()).is_positive = 1;
    } else {
      wanted.insert(node.args().begin(), op == Op::sub ? node.args().begin() + 1 : node.args().end());
    }
  }
}

// The reads whose offsets depend on the values of an input.
Exprs reads_indexed_by(const Exprs& nodes, i64 input) {
  ExprSet dependent;
  Exprs reads;
  for (const Expr& node : nodes) {
    if (node.op() == Op::read) {
      if (dependent.contains(node.arg(0))) reads.push_back(node);
      if (node.number() == input) dependent.insert(node);
    } else if (std::ranges::any_of(node.args(), [&](const Expr& arg) { return dependent.contains(arg); })) {
      dependent.insert(node);
    }
  }
  return reads;
}

// The furthest index, from 0 towards `limit`, that still finds an element of its own. Putting a number in place of the
// index lets the simplifier decide that, whether the nest guards its indices, clamps them or counts them from the end.
i64 furthest_index(const Exprs& reads, i64 input, i64 limit) {
  const auto reads_at = [&](i64 index) {
    return rewrite(reads, [&](const Expr& node) {
      return node.op() == Op::read && node.number() == input ? std::optional(Expr(index)) : std::nullopt;
    });
  };
  const i64 direction = limit < 0 ? -1 : 1;
  i64 found = 0;
  for (i64 most = limit * direction; found < most;) {
    const i64 middle = found + (most - found + 1) / 2;
    const Exprs here = reads_at(middle * direction);
    const Exprs nearer = reads_at((middle - 1) * direction);
    bool is_new = false;
    for (size_t i = 0; i < here.size(); ++i) is_new = is_new || (here[i].op() == Op::read && here[i] != nearer[i]);
    if (is_new) {
      found = middle;
    } else {
      most = middle - 1;
    }
  }
  return found * direction;
}

void choose_integers(const LoopNest& nest, const Exprs& nodes, i64 which, TestInput& input) {
  constexpr i64 kSmall = 4;  // so that masks have zeros, and equal values meet
  const DataType dtype = nest.inputs[which].dtype;
  Range range = size_of(dtype) == 1 ? range_of(dtype) : Range{-kSmall, kSmall};
  if (const Exprs reads = reads_indexed_by(nodes, which); !reads.empty() && dtype != DataType::boolean) {
    i64 table = 0;
    for (const Expr& node : reads) table = std::max<i64>(table, nest.inputs[node.number()].elements);
    range = {furthest_index(reads, which, std::max(-table, range_of(dtype).least)),
             furthest_index(reads, which, std::min(table, range_of(dtype).most))};
    input.is_index = 1;
  } else if (input.is_positive != 0 && dtype != DataType::boolean) {
    range.least = 1;
  }
  input.least = range.least;
  input.most = range.most;
}

}  // namespace

Array::Array(DataType dtype, i64 count, std::uint64_t start)
    : address(start),
      elements(count),
      bytes(static_cast<int>(size_of(dtype))),
      type(static_cast<int>(dtype)),
      is_real(convtune::is_real(dtype) ? 1 : 0),
      is_signed(dtype != DataType::u8 && dtype != DataType::boolean ? 1 : 0) {}

TestInputs test_inputs_of(const LoopNest& nest) {
  constexpr i64 kMostExactTerms = 1 << 21;  // even the sum of their squares stays below 2^24
  if (nest.inputs.size() + nest.outputs.size() > kMostTensors) {
    throw BadInput(fmt::format("a kernel takes at most {} tensors", kMostTensors));
  }
  const Exprs nodes = nodes_of(nest.roots());
  TestInputs inputs{.count = static_cast<int>(nest.inputs.size())};
  mark_positive(nodes, inputs);
  for (int i = 0; i < inputs.count; ++i) {
    const auto& [dtype, elements] = nest.inputs[i];
    TestInput& input = inputs.at.at(i);
    input.array = {dtype, elements, 0};
    input.sparsity = ceil_div(std::min(elements, elements_of(nest.reduced)), kMostExactTerms);
    if (!is_real(dtype)) choose_integers(nest, nodes, i, input);
  }
  return inputs;
}

// At worst, each addition rounds the same way. That bound would let a long sum be far off, and only equal terms come
// near it. With varied terms the roundings mostly cancel, and grow as the root of their number.
double roundings_of(const LoopNest& nest, TestData data) {
  constexpr double kSpare = 8;  // for the other arithmetic of a mean or a variance
  constexpr double kLongestWorstCase = 2048;
  const auto terms = static_cast<double>(elements_of(nest.reduced));
  const bool varied = data == TestData::normal || data == TestData::uniform;
  return kSpare + (varied ? std::min(terms, std::max(kLongestWorstCase, 4 * std::sqrt(terms))) : terms);
}

std::string portable_nest_check_source(const LoopNest& nest) {
  std::string source = NaiveKernel(nest, NaiveKernel::Writes::allowed).source;
  source += resource("templates/check/tally.cuh");
  source += resource("templates/check/nest/arrays.cuh");
  source += resource("templates/check/nest/test_bits.cuh");
  return source;
}

}  // namespace convtune::reference
