#include "import/onnx/size_values.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/values.hpp"
#include "ir/walk.hpp"

namespace convtune::onnx_import {
namespace {

constexpr i64 kExactInF32 = i64{1} << 24;
constexpr i64 kFinestFraction = 1024;

// Models scale sizes in floating point, as in floor(height * 0.5).
struct Fraction {
  Size top;
  i64 bottom = 1;

  bool is_exact_in_f32() const {
    return std::has_single_bit(static_cast<std::uint64_t>(bottom)) && bottom <= kExactInF32 &&
           std::max(-top.least(), top.most()) <= kExactInF32;
  }
};

// Only the last operation may round, and it then rounds across no whole number.
std::optional<Fraction> fraction_of(const Expr& real) {
  if (const std::optional<double> number = real.as_real()) {
    for (i64 bottom = 1; bottom <= kFinestFraction && std::abs(*number) <= kExactInF32; bottom *= 2) {
      const double top = *number * static_cast<double>(bottom);
      if (top == std::floor(top)) return Fraction{static_cast<i64>(top), bottom};
    }
    return std::nullopt;
  }
  if (real.op() == Op::to_real)
    return real.arg(0).as_size() ? std::optional(Fraction{real.arg(0).size()}) : std::nullopt;
  const bool is_choice = real.op() == Op::min || real.op() == Op::max;
  if (!is_choice && (real.op() < Op::add || real.op() > Op::div)) return std::nullopt;
  const std::optional<Fraction> a = fraction_of(real.arg(0)), b = fraction_of(real.arg(1));
  if (!a || !b || !a->is_exact_in_f32() || !b->is_exact_in_f32()) return std::nullopt;
  if (real.op() == Op::div) {
    if (b->top.varies() || b->top <= 0) return std::nullopt;
    return Fraction{a->top * b->bottom, a->bottom * b->top};
  }
  const Size one = a->top * b->bottom, other = b->top * a->bottom;
  const Size top = is_choice              ? (real.op() == Op::min ? min(one, other) : max(one, other))
                   : real.op() == Op::mul ? a->top * b->top
                                          : one + (real.op() == Op::add ? other : -other);
  const Fraction result{top, a->bottom * b->bottom};
  return result.is_exact_in_f32() ? std::optional(result) : std::nullopt;
}

std::optional<Expr> rounded_size(const Expr& node) {
  if (node.op() != Op::floor && node.op() != Op::ceil && node.op() != Op::to_integer) return std::nullopt;
  const std::optional<Fraction> fraction = fraction_of(node.arg(0));
  if (!fraction || fraction->top.least() < 0 || fraction->top.most() > kExactInF32) return std::nullopt;
  const Size whole =
      node.op() == Op::ceil ? ceil_div(fraction->top, fraction->bottom) : fraction->top / fraction->bottom;
  return node.op() == Op::to_integer ? Expr(whole) : to_real(whole);
}

bool is_short_list(const Node& node) {
  return !node.follows_input && !node.follows_parameter && !varies(node.type.shape) &&
         node.type.elements() <= kLongestSizeList;
}

// Each operator's result is rewritten with `add_elements`, so this looks through few nodes.
std::optional<Expr> element_by_sizes(const Graph& graph, ConstantFolder& folder, ValueId id, const Exprs& index) {
  const Node& node = graph[id];
  if (!is_short_list(node) || !std::ranges::all_of(index, [](const Expr& i) { return i.as_integer().has_value(); }))
    return std::nullopt;
  if (in_range(index, node.type.shape).as_integer() == 0) return converted(0, node.type.dtype);
  if (node.is_constant) {
    const i64 offset = offset_of(index, dense_strides(node.type.shape)).number();
    const auto tensor = folder.value(id);
    return is_real(tensor->dtype) ? Expr(real_at(*tensor, offset)) : Expr(integer_at(*tensor, offset));
  }
  if (node.is_product() || graph.element(id).has_reduction()) return std::nullopt;
  const Expr loaded = rewrite(substitute(graph.element(id), index), [&](const Expr& load) {
    return load.op() == Op::load ? element_by_sizes(graph, folder, load.number(), load.args()) : std::nullopt;
  });
  return loaded.touches_memory() ? std::nullopt : std::optional(rewrite(loaded, rounded_size));
}

}  // namespace

std::optional<Exprs> elements_by_sizes(const Graph& graph, ConstantFolder& folder, ValueId value) {
  if (!is_short_list(graph[value])) return std::nullopt;
  Exprs elements;
  for (i64 i = 0; i < graph[value].type.elements(); ++i) {
    const std::optional<Expr> element = element_by_sizes(graph, folder, value, index_at(i, graph.shape(value)));
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

ValueId add_elements(Graph& graph, const TensorType& type, const Exprs& elements) {
  if (!is_real(type.dtype) && std::ranges::none_of(elements, &Expr::varies)) {
    std::vector<i64> numbers;
    for (const Expr& element : elements) numbers.push_back(element.number());
    return graph.add_constant(integer_tensor(type.shape, type.dtype, numbers));
  }
  const Expr offset = offset_of(axes_of(type.shape), dense_strides(type.shape));
  Expr value = 0;
  for (size_t i = elements.size(); i-- > 0;)
    value = i + 1 == elements.size() ? elements[i] : select(less(offset, i + 1), elements[i], value);
  return graph.add_compute(type, value);
}

std::optional<Size> whole_size(const Expr& element) {
  if (!element.is_real()) return element.as_size();
  const std::optional<Fraction> fraction = fraction_of(element);
  return fraction ? exact_quotient(fraction->top, fraction->bottom) : std::nullopt;
}

}  // namespace convtune::onnx_import
