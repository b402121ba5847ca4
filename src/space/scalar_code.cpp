#include "space/scalar_code.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "ir/quantisation.hpp"
#include "ir/walk.hpp"

namespace convtune {
namespace {

constexpr i64 kLargestInt = 0x7FFFFFFF;
constexpr i64 kSmallInt = 1 << 20;  // as templates/common/math.cuh needs

bool fits_int(const Expr& expr) { return expr.range().within(-kLargestInt, kLargestInt); }

std::string integer_literal(i64 value) {
  if (value == Range().least) return "(-0x7FFFFFFFFFFFFFFF - 1)";
  return value < 0 ? fmt::format("({})", value) : std::to_string(value);
}

std::string real_literal(double value) {
  const auto single = static_cast<float>(std::abs(value) >= 0x1.ffffffp127 ? std::copysign(HUGE_VAL, value) : value);
  if (!std::isfinite(single)) return fmt::format("__uint_as_float({:#x})", std::bit_cast<std::uint32_t>(single));
  return fmt::format(fmt::runtime(std::signbit(single) ? "({:#}f)" : "{:#}f"), single);
}

// The narrowest type in which no partial sum overflows. Signed arithmetic lets the compiler move constants into
// addresses, and unsigned arithmetic wraps around as it must.
std::string_view type_for_sum(const Expr& sum) {
  const auto magnitude = [](Size size) { return std::max(-real(size.least()), real(size.most())); };
  double largest = magnitude(sum.size());
  for (size_t i = 0; i < sum.args().size(); ++i) {
    const Range& range = sum.arg(i).range();
    largest += magnitude(sum.fields().factors[i]) *
               std::max({1.0, -static_cast<double>(range.least), static_cast<double>(range.most)});
  }
  return largest <= kLargestInt ? "int" : largest < 0x1p62 ? "long long" : "u64";
}

bool is_moderate(const Expr& divisor) {
  const double size = std::abs(divisor.as_real().value_or(0));
  return size > 0x1p-24 && size < 0x1p24;
}

bool is_discontinuous(const Expr& node) {
  const Op op = node.op();
  // Choosing by a value's sign, as in leaky ReLU, is safe: approximations keep signs.
  const bool compares_reals =
      is_comparison(op) && node.arg(0).is_real() && node.arg(0).as_real() != 0.0 && node.arg(1).as_real() != 0.0;
  return compares_reals || op == Op::floor || op == Op::ceil || op == Op::round || op == Op::to_integer ||
         op == Op::argmax;
}

}  // namespace

Maths maths_for(const Exprs& values, const std::vector<DataType>& output_types) {
  const bool is_narrow = std::ranges::all_of(output_types, [](DataType type) { return size_of(type) <= 2; });
  return is_narrow && std::ranges::none_of(nodes_of(values), is_discontinuous) ? Maths::fast : Maths::exact;
}

std::string_view ScalarCode::type_of(const Expr& expr) {
  return expr.is_real() ? "float" : fits_int(expr) ? "int" : "long long";
}

std::string ScalarCode::value(const Expr& expr) {
  if (const std::optional<i64> integer = expr.as_integer()) return integer_literal(*integer);
  if (const std::optional<double> real = expr.as_real()) return real_literal(*real);
  if (const auto known = names_.find(expr); known != names_.end()) return known->second;
  const std::string code = code_of(expr);
  std::string name = new_name(expr.is_real() ? 'x' : 'i');
  line(fmt::format("const {} {} = {};", type_of(expr), name, code));
  define(expr, name);
  return name;
}

std::string ScalarCode::code_of(const Expr& expr) {
  if (expr.op() == Op::read) {  // a choice between a defined read and zero simplifies to a read with a guard
    const std::string unguarded = names_.at(read(expr.number(), expr.fields().dtype, expr.arg(0)));
    return fmt::format("{} ? {} : 0", value(expr.arg(1)), unguarded);
  }
  if (const auto level = as_quantisation(expr, DataType::s8); level && std::abs(level->zero_point) <= kSmallInt)
    return fmt::format("s8_level({}, {})", value(level->steps), level->zero_point);
  std::vector<std::string> args;
  for (const Expr& arg : expr.args()) args.push_back(value(arg));
  if (expr.op() == Op::select) return fmt::format("{} ? {} : {}", args[0], args[1], args[2]);
  return expr.is_real() ? real_code(expr, args) : integer_code(expr, args);
}

std::string ScalarCode::size(Size size) {
  if (!size.varies()) return integer_literal(size);
  // Unrolled code has many multiples of one size, and neighbours of those.
  const i64 addend = number_in(size);
  const i64 factor = (size - addend).known_divisor() * ((size - addend).typical() < 0 ? -1 : 1);
  const Size unit = (size - addend) / factor;
  auto known = std::ranges::find_if(sizes_, [&](const auto& entry) { return entry.second == unit; });
  if (known == sizes_.end()) known = sizes_.emplace(known, fmt::format("size{}", sizes_.size()), unit);
  if (unit == size) return "P::" + known->first;
  const bool is_narrow = std::max(-(unit * factor).least(), (unit * factor).most()) + std::abs(addend) <= kLargestInt;
  return fmt::format("(P::{} * {}{} + {})", known->first, factor, is_narrow ? "" : "LL", addend);
}

std::string ScalarCode::sum_code(const Expr& sum, const std::vector<std::string>& args) {
  const std::string_view type = type_for_sum(sum);
  std::vector<std::string> terms;
  for (size_t i = 0; i < args.size(); ++i) {
    const Size factor = sum.fields().factors[i];
    const std::string term = type == "int" ? args[i] : fmt::format("({}){}", type, args[i]);
    terms.push_back(factor == 1 ? term : fmt::format("{} * {}", term, size(factor)));
  }
  if (sum.size() != 0) terms.push_back(size(sum.size()));
  return fmt::format("{}", fmt::join(terms, " + "));
}

std::string ScalarCode::division_code(const Expr& node, const std::string& value) {
  const bool is_narrow = fits_int(node.arg(0)) && node.size().most() <= kLargestInt;
  const bool divides = node.op() == Op::floor_div;
  if (node.arg(0).range().least >= 0) {
    return fmt::format("{}({}) {} {}", is_narrow ? "u32" : "u64", value, divides ? '/' : '%',
                       node.size().varies() ? "u32(" + size(node.size()) + ")" : size(node.size()) + "u");
  }
  return fmt::format("floor_{}<{}>({}, {})", divides ? "quotient" : "remainder", is_narrow ? "int" : "long long", value,
                     size(node.size()));
}

std::string ScalarCode::integer_code(const Expr& expr, const std::vector<std::string>& args) {
  const auto infix = [&](std::string_view symbol) { return fmt::format("{} {} {}", args[0], symbol, args[1]); };
  // clang-format off
  switch (expr.op()) {
    case Op::linear: return sum_code(expr, args);
    case Op::floor_div: case Op::modulo: return division_code(expr, args[0]);
    case Op::mul: return fits_int(expr) ? infix("*") : "(u64)" + infix("*");
    case Op::div: return fmt::format("integer_quotient({}, {})", args[0], args[1]);
    case Op::pow: return fmt::format("integer_power({}, {})", args[0], args[1]);
    case Op::min: return fmt::format("{0} < {1} ? {0} : {1}", args[0], args[1]);
    case Op::max: return fmt::format("{0} > {1} ? {0} : {1}", args[0], args[1]);
    case Op::less: return infix("<");
    case Op::less_equal: return infix("<=");
    case Op::equal: return infix("==");
    case Op::both: return infix("&&");
    case Op::either: return infix("||");
    case Op::to_integer: return fmt::format(fmt::runtime(fits_int(expr) ? "{0} == {0} ? int({0}) : 0" : "truncated({0})"), args[0]);
    default: throw std::logic_error(fmt::format("generated code lacks a value for '{}'", to_string(expr.op())));
  }
  // clang-format on
}

std::string ScalarCode::real_code(const Expr& expr, const std::vector<std::string>& args) const {
  const auto infix = [&](std::string_view symbol) { return fmt::format("{} {} {}", args[0], symbol, args[1]); };
  const auto call = [&](std::string_view function) { return fmt::format("{}({})", function, fmt::join(args, ", ")); };
  const bool fast = maths_ == Maths::fast;
  // clang-format off
  switch (expr.op()) {
    case Op::add: return infix("+");
    case Op::sub: return infix("-");
    case Op::mul: return infix("*");
    // Elements that share a divisor share its reciprocal.
    case Op::div: return fast ? fmt::format("{} * __fdividef(1.0f, {})", args[0], args[1])
                         : is_moderate(expr.arg(1)) ? call("divided_by_constant") : infix("/");
    case Op::min: return call("smaller_or_nan");
    case Op::max: return call("larger_or_nan");
    case Op::abs: return call("fabsf");
    case Op::round: return call(fast ? "fast_round" : "rintf");
    case Op::exp: return call(fast ? "__expf" : "expf");
    case Op::sigmoid: return call(fast ? "fast_sigmoid" : "exact_sigmoid");
    case Op::gelu: return call(fast ? "fast_gelu" : "exact_gelu");
    case Op::to_real: return call(expr.arg(0).range().within(-kSmallInt, kSmallInt) ? "small_to_float" : "float");
    default: break;
  }
  // clang-format on
  if (is_real_function(expr.op()) || expr.op() == Op::pow) return call(fmt::format("{}f", to_string(expr.op())));
  throw std::logic_error(fmt::format("generated code lacks a value for '{}'", to_string(expr.op())));
}

void ScalarCode::define(const Expr& expr, std::string code) {
  if (names_.emplace(expr, std::move(code)).second) blocks_.back().push_back(expr);
}

std::string ScalarCode::new_name(char letter) { return fmt::format("{}{}", letter, count_++); }

void ScalarCode::line(std::string_view statement) {
  text_ += fmt::format("{:{}}{}\n", "", 2 * blocks_.size(), statement);
}

void ScalarCode::open(std::string_view header) {
  line(fmt::format("{} {{", header));
  blocks_.emplace_back();
}

void ScalarCode::close() {
  for (const Expr& expr : blocks_.back()) names_.erase(expr);
  blocks_.pop_back();
  line("}");
}

}  // namespace convtune
