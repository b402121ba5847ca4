#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ir/ops.hpp"
#include "ir/types.hpp"

namespace convtune {

// Bounds on an integer, both included.
struct Range {
  i64 least = std::numeric_limits<i64>::min();
  i64 most = std::numeric_limits<i64>::max();

  bool within(i64 low, i64 high) const { return least >= low && most <= high; }
  // So far from overflow that the usual algebra holds.
  bool is_bounded() const { return within(-(i64{1} << 60), i64{1} << 60); }
};

// The same, as formulas of the sizes that vary.
struct Bounds {
  Size least, most;

  bool within(Size low, Size high) const { return always_at_most(low, least) && always_at_most(most, high); }
};

Range range_of(DataType integer_type);

// A scalar expression: a value of a tensor, or an index into one. For example, `sigmoid(x) * 2 + 1`, or `i / 4` as
// `floor_div(i, 4)`.
//
// Expressions are immutable and cheap to copy. Equal ones share their node, so `==` is structural, and a common
// subexpression exists once. The functions below simplify as they build, using the range of every integer.
class Expr {
 public:
  // What a node is made of.
  struct Fields {
    Op op = Op::linear;
    std::vector<Expr> args{};
    // real:      the bits of the double.
    // linear:    `number` plus the sum of factors[i] * args[i]. Without args, it is an integer constant.
    // axis:      loop variable `number`, which runs from 0 to factors[0] - 1.
    // variable:  input `number` of a formula, a real.
    // floor_div, modulo: of args[0] by the positive `number`. The remainder is never negative.
    // load:      the element of a graph's value `number` at the indices in args; 0 if one is out of range.
    // read:      the element of a loop nest's input `number` at the offset args[0] if args[1] holds; otherwise 0.
    Size number = 0;
    std::vector<Size> factors{};
    DataType dtype = DataType::f32;  // of what a load or read fetches

    bool operator==(const Fields&) const = default;
  };

  Expr() : Expr(0) {}
  // Numbers convert silently, so that formulas read as they do on paper.
  template <std::integral Integer>
  Expr(Integer value) : Expr(Fields{.number = static_cast<i64>(value)}) {}  // NOLINT(google-explicit-constructor)
  Expr(Size value) : Expr(Fields{.number = value}) {}                       // NOLINT(google-explicit-constructor)
  Expr(double value);                                                       // NOLINT(google-explicit-constructor)
  // Exactly this node, without simplifying. Throws BadInput if the operation cannot take these arguments.
  explicit Expr(const Fields& fields);

  const Fields& fields() const { return node_->fields; }
  Op op() const { return fields().op; }
  const std::vector<Expr>& args() const { return fields().args; }
  const Expr& arg(size_t index) const { return args().at(index); }
  i64 number() const { return fields().number; }
  Size size() const { return fields().number; }  // the same, where it may vary

  bool is_real() const { return node_->is_real; }
  const Range& range() const { return node_->range; }  // of an integer
  const Bounds& bounds() const { return node_->bounds; }
  bool varies() const { return node_->varies; }  // whether it mentions a size that does
  // Bit i is set if it mentions axis i. That includes axes over which it reduces.
  std::uint64_t axes() const { return node_->axes; }
  bool touches_memory() const { return node_->touches_memory; }
  bool has_reduction() const { return node_->has_reduction; }
  // The same in every process.
  std::uint64_t hash() const { return node_->hash; }

  std::optional<i64> as_integer() const;
  std::optional<Size> as_size() const;
  std::optional<double> as_real() const;

  bool operator==(const Expr& other) const { return node_ == other.node_; }

  struct Node {
    Fields fields;
    bool is_real = false;
    bool touches_memory = false;
    bool has_reduction = false;
    bool varies = false;
    Range range{};
    Bounds bounds{};
    std::uint64_t axes = 0;
    std::uint64_t hash = 0;
    int depth = 1;
  };

 private:
  std::shared_ptr<const Node> node_;
};

using Exprs = std::vector<Expr>;

inline constexpr size_t kMostAxes = 64;
inline constexpr int kDeepestExpr = 2000;  // walks may recurse

Expr axis(size_t index, Size extent);
// One for each of the shape's axes, numbered from `first`.
Exprs axes_of(const Shape& shape, size_t first = 0);
Expr variable(size_t index);
Expr read(size_t input, DataType dtype, const Expr& offset, const Expr& guard = 1);

// Any operation after Op::read. Where one operand is real, or the operation needs reals, integers are converted.
Expr apply(Op op, Exprs args);

Expr floor_div(const Expr& value, Size divisor);
Expr modulo(const Expr& value, Size divisor);

inline Expr operator+(const Expr& a, const Expr& b) { return apply(Op::add, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return apply(Op::sub, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return apply(Op::mul, {a, b}); }
inline Expr operator/(const Expr& a, const Expr& b) { return apply(Op::div, {a, b}); }
inline Expr operator-(const Expr& a) { return a * -1; }
inline Expr min(const Expr& a, const Expr& b) { return apply(Op::min, {a, b}); }
inline Expr max(const Expr& a, const Expr& b) { return apply(Op::max, {a, b}); }
inline Expr clamp(const Expr& value, const Expr& least, const Expr& most) { return min(max(value, least), most); }
inline Expr less(const Expr& a, const Expr& b) { return apply(Op::less, {a, b}); }
inline Expr equal(const Expr& a, const Expr& b) { return apply(Op::equal, {a, b}); }
inline Expr both(const Expr& a, const Expr& b) { return apply(Op::both, {a, b}); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) { return apply(Op::select, {condition, a, b}); }
inline Expr to_real(const Expr& value) { return apply(Op::to_real, {value}); }

// Whether 0 <= index < size.
inline Expr in_range(const Expr& index, Size size) { return both(less(-1, index), less(index, size)); }
Expr in_range(const Exprs& index, const Shape& shape);

// The sum of index[i] * strides[i].
Expr offset_of(const Exprs& index, const Strides& strides);
// The index of the element at this offset in a dense tensor.
Exprs index_at(const Expr& offset, const Shape& shape);

// The value as a tensor of this type holds it: a real stays as precise as it is, an integer wraps around, and a boolean
// says whether it is not zero.
Expr converted(const Expr& value, DataType dtype);

}  // namespace convtune

template <>
struct std::hash<convtune::Expr> {
  size_t operator()(const convtune::Expr& expr) const { return expr.hash(); }
};
