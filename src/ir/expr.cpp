// Nodes: their checks, what is derived for each, and the table that makes equal ones the same.
#include "ir/expr.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <unordered_map>

#include "support/error.hpp"

namespace convtune {
namespace {

__extension__ using Wide = __int128;

constexpr Range kCondition{0, 1};

// A result that may have wrapped around could be anything.
Range range_between(Wide least, Wide most) {
  const Range any;
  return least < any.least || most > any.most ? any : Range{static_cast<i64>(least), static_cast<i64>(most)};
}

Range product_range(const Range& a, const Range& b) {
  const auto [least, most] =
      std::minmax({Wide{a.least} * b.least, Wide{a.least} * b.most, Wide{a.most} * b.least, Wide{a.most} * b.most});
  return range_between(least, most);
}

Range linear_range(const Expr::Fields& fields) {
  Wide least = fields.number.least();
  Wide most = fields.number.most();
  for (size_t i = 0; i < fields.args.size(); ++i) {
    const Range term = product_range(fields.args[i].range(), {fields.factors[i].least(), fields.factors[i].most()});
    if (term.least == Range().least && term.most == Range().most) return {};
    least += term.least;
    most += term.most;
  }
  return range_between(least, most);
}

// Of a real that is bounded on both sides, as by a clamp. NaN gives 0.
Range truncated_range(const Expr& real) {
  if (real.op() != Op::min || real.arg(0).op() != Op::max) return {};
  const std::optional<double> most = real.arg(1).as_real();
  const std::optional<double> least = real.arg(0).arg(1).as_real();
  if (!least || !most) return {};
  const auto [low, high] = std::minmax({truncate_to_integer(*least), truncate_to_integer(*most), i64{0}});
  return {low, high};
}

Range integer_range(const Expr::Fields& fields) {
  const auto of = [&](size_t index) { return fields.args[index].range(); };
  switch (fields.op) {
    case Op::linear:
      return linear_range(fields);
    case Op::axis:
      return {0, fields.factors[0].most() - 1};
    case Op::floor_div:
      return {floor_div(of(0).least, of(0).least < 0 ? fields.number.least() : fields.number.most()),
              floor_div(of(0).most, of(0).most < 0 ? fields.number.most() : fields.number.least())};
    case Op::modulo:
      return {0, fields.number.most() - 1};
    case Op::load:
    case Op::read:
      return range_of(fields.dtype);
    case Op::mul:
      return product_range(of(0), of(1));
    case Op::min:
      return {std::min(of(0).least, of(1).least), std::min(of(0).most, of(1).most)};
    case Op::max:
      return {std::max(of(0).least, of(1).least), std::max(of(0).most, of(1).most)};
    case Op::select:
      return {std::min(of(1).least, of(2).least), std::max(of(1).most, of(2).most)};
    case Op::maximum:
    case Op::minimum:
      return of(0);
    case Op::argmax:
      return of(1);
    case Op::to_integer:
      return truncated_range(fields.args[0]);
    default:
      return fields.op >= Op::less && fields.op <= Op::either ? kCondition : Range();
  }
}

// A quotient of sizes that is exact but for less than one, as in (h * w - 1) / w, has a plain form.
Size bound_of_quotient(Size bound, Size divisor) {
  if (!divisor.varies()) return floor_div(bound, divisor);
  if (Bounds{bound, bound}.within(0, divisor - 1)) return 0;
  for (const Size excess : {Size(0), divisor - 1}) {
    if (const std::optional<Size> exact = exact_quotient(bound - excess, divisor)) return *exact;
  }
  return floor_div(bound, divisor);
}

// Of an expression that mentions a size that varies, and whose range is bounded.
Bounds varying_bounds(const Expr::Fields& fields, const Range& range) {
  const Bounds loose{range.least, range.most};
  const auto of = [&](size_t index) { return fields.args[index].bounds(); };
  if (!std::ranges::all_of(fields.args, [](const Expr& arg) { return arg.is_real() || arg.range().is_bounded(); }))
    return fields.op == Op::modulo ? Bounds{0, fields.number - 1} : loose;
  switch (fields.op) {
    case Op::linear: {
      Bounds sum{fields.number, fields.number};
      for (size_t i = 0; i < fields.args.size(); ++i) {
        const Size factor = fields.factors[i];
        if (factor.least() < 0 && factor.most() > 0) return loose;
        sum.least += factor * (factor.least() < 0 ? of(i).most : of(i).least);
        sum.most += factor * (factor.least() < 0 ? of(i).least : of(i).most);
      }
      return sum;
    }
    case Op::axis:
      return {0, fields.factors[0] - 1};
    case Op::floor_div:
      return {bound_of_quotient(of(0).least, fields.number), bound_of_quotient(of(0).most, fields.number)};
    case Op::modulo:
      return {0, fields.number - 1};
    case Op::min:
      return {min(of(0).least, of(1).least), min(of(0).most, of(1).most)};
    case Op::max:
      return {max(of(0).least, of(1).least), max(of(0).most, of(1).most)};
    case Op::select:
      return {min(of(1).least, of(2).least), max(of(1).most, of(2).most)};
    default:
      return loose;
  }
}

bool is_condition(const Expr& expr) { return !expr.is_real() && expr.range().within(0, 1); }

// Whether the node's value is real, or nothing if the node is malformed.
std::optional<bool> result_is_real(const Expr::Fields& fields) {
  const Op op = fields.op;
  const Exprs& args = fields.args;
  const auto reals = static_cast<size_t>(std::ranges::count_if(args, &Expr::is_real));
  const auto takes = [&](size_t count, size_t real_count) { return args.size() == count && reals == real_count; };
  const auto gives = [](bool real, bool well_formed) { return well_formed ? std::optional(real) : std::nullopt; };
  if (fields.factors.size() != (op == Op::linear ? args.size() : op == Op::axis ? 1 : 0)) return std::nullopt;
  if (op != Op::real && op != Op::linear && fields.number.least() < 0) return std::nullopt;
  if (is_real_function(op) || op == Op::variance) return gives(true, takes(1, 1));
  if (is_arithmetic(op)) return gives(reals > 0, takes(2, 2) || (takes(2, 0) && op != Op::add && op != Op::sub));
  if (is_comparison(op)) return gives(false, takes(2, 2) || takes(2, 0));
  switch (op) {
    case Op::real:
    case Op::variable:
      return gives(true, args.empty());
    case Op::linear:
      return gives(false, reals == 0);
    case Op::axis:
      return gives(false, args.empty() && fields.number < i64{kMostAxes} && fields.factors[0].least() > 0);
    case Op::floor_div:
    case Op::modulo:
      return gives(false, takes(1, 0) && fields.number.least() > 0);
    case Op::load:
      return gives(is_real(fields.dtype), reals == 0);
    case Op::read:
      return gives(is_real(fields.dtype), takes(2, 0) && is_condition(args[1]));
    case Op::both:
    case Op::either:
      return gives(false, args.size() == 2 && std::ranges::all_of(args, is_condition));
    case Op::select:
      return gives(reals > 0, (takes(3, 0) || takes(3, 2)) && is_condition(args[0]));
    case Op::to_real:
      return gives(true, takes(1, 0));
    case Op::to_integer:
      return gives(false, takes(1, 1));
    case Op::argmax:
      return gives(false, args.size() == 2 && !args[1].is_real());
    default:
      return gives(reals > 0, args.size() == 1);
  }
}

// The finaliser of SplitMix64. Terms are sorted by these hashes, so keys of stored problems depend on them.
std::uint64_t mixed(std::uint64_t hash, std::uint64_t more) {
  hash = (hash ^ more) + 0x9E3779B97F4A7C15;
  hash = (hash ^ hash >> 30) * 0xBF58476D1CE4E5B9;
  hash = (hash ^ hash >> 27) * 0x94D049BB133111EB;
  return hash ^ hash >> 31;
}

std::uint64_t hash_of(const Expr::Fields& fields) {
  std::uint64_t hash = mixed(mixed(0, static_cast<std::uint64_t>(fields.op)), fields.number.hash());
  hash = mixed(hash, static_cast<std::uint64_t>(fields.dtype));
  for (const Size factor : fields.factors) hash = mixed(hash, factor.hash());
  for (const Expr& arg : fields.args) hash = mixed(hash, arg.hash());
  return hash;
}

Expr::Node node_of(Expr::Fields fields, std::uint64_t hash) {
  const std::optional<bool> real = result_is_real(fields);
  if (!real) throw BadInput(fmt::format("an expression gives '{}' operands that it cannot take", to_string(fields.op)));
  Expr::Node node{.fields = {},
                  .is_real = *real,
                  .touches_memory = fields.op == Op::load || fields.op == Op::read,
                  .has_reduction = is_reduction(fields.op),
                  .varies = fields.number.varies() || varies(fields.factors),
                  .range = *real ? Range() : integer_range(fields),
                  .axes = fields.op == Op::axis ? std::uint64_t{1} << fields.number : 0,
                  .hash = hash};
  for (const Expr& arg : fields.args) {
    node.touches_memory |= arg.touches_memory();
    node.has_reduction |= arg.has_reduction();
    node.axes |= arg.axes();
    node.varies |= arg.varies();
  }
  node.bounds = {node.range.least, node.range.most};
  if (node.varies && node.range.is_bounded()) {
    node.bounds = varying_bounds(fields, node.range);
    node.range = {std::max(node.range.least, node.bounds.least.least()),
                  std::min(node.range.most, node.bounds.most.most())};
  }
  node.fields = std::move(fields);
  return node;
}

// The living nodes. It is in parts, so that threads seldom wait for each other.
struct NodeTable {
  struct Entry {
    const Expr::Node* node;
    std::weak_ptr<const Expr::Node> owner;
  };

  std::mutex mutex;
  std::unordered_multimap<std::uint64_t, Entry> entries;

  static NodeTable& part_for(std::uint64_t hash) {
    constexpr size_t kParts = 64;
    static auto* const parts = new NodeTable[kParts];  // never destroyed, since static expressions may outlive it
    return parts[(hash >> 32) % kParts];
  }

  static void forget(const Expr::Node* node) {
    const std::unique_ptr<const Expr::Node> dying(node);  // after the lock is released, since its arguments may follow
    NodeTable& table = part_for(node->hash);
    const std::lock_guard lock(table.mutex);
    auto entry = table.entries.equal_range(node->hash).first;
    while (entry->second.node != node) ++entry;
    table.entries.erase(entry);
  }
};

}  // namespace

Range range_of(DataType integer_type) {
  if (integer_type == DataType::boolean) return kCondition;
  if (integer_type == DataType::u8) return {0, 255};
  const i64 most = std::numeric_limits<i64>::max() >> (64 - 8 * size_of(integer_type));
  return {-most - 1, most};
}

Expr::Expr(double value) : Expr(Fields{.op = Op::real, .number = std::bit_cast<i64>(value)}) {}

Expr::Expr(const Fields& fields) {
  const std::uint64_t hash = hash_of(fields);
  NodeTable& table = NodeTable::part_for(hash);
  const std::lock_guard lock(table.mutex);
  for (auto [entry, end] = table.entries.equal_range(hash); entry != end && !node_; ++entry) {
    if (entry->second.node->fields == fields) node_ = entry->second.owner.lock();
  }
  if (node_) return;
  Node node = node_of(fields, hash);
  for (const Expr& arg : fields.args) node.depth = std::max(node.depth, arg.node_->depth + 1);
  if (node.depth > kDeepestExpr) throw BadInput(fmt::format("an expression is more than {} levels deep", kDeepestExpr));
  node_ = {new Node(std::move(node)), NodeTable::forget};
  table.entries.emplace(hash, NodeTable::Entry{node_.get(), node_});
}

std::optional<i64> Expr::as_integer() const {
  return op() == Op::linear && args().empty() ? size().as_number() : std::nullopt;
}

std::optional<Size> Expr::as_size() const {
  return op() == Op::linear && args().empty() ? std::optional(size()) : std::nullopt;
}

std::optional<double> Expr::as_real() const {
  return op() == Op::real ? std::optional(std::bit_cast<double>(number())) : std::nullopt;
}

}  // namespace convtune
