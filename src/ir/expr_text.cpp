#include "ir/expr_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "ir/walk.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// How tightly a piece of text binds.
enum class Binding { comparison, sum, product, atom };

struct Phrase {
  std::string text;
  Binding binding = Binding::atom;

  std::string within(Binding outer) const { return binding < outer ? "(" + text + ")" : text; }
};

std::string size_text(Size size) { return size.varies() ? "(" + to_string(size) + ")" : to_string(size); }

class ExprPrinter {
 public:
  explicit ExprPrinter(const std::vector<std::string>& names) : names_(names) {}

  std::string print(const Expr& root) {
    constexpr size_t kLongestRepeat = 24;
    const Exprs nodes = nodes_of({root});
    std::unordered_map<Expr, int> uses;
    for (const Expr& node : nodes) {
      for (const Expr& arg : node.args()) ++uses[arg];
    }
    std::vector<std::string> definitions;
    for (const Expr& node : nodes) {
      Phrase phrase = phrase_of(node);
      if (uses[node] > 1 && phrase.text.size() > kLongestRepeat) {
        const std::string name = fmt::format("t{}", definitions.size());
        definitions.push_back(name + " = " + phrase.text);
        phrase = {name};
      }
      phrases_.emplace(node, std::move(phrase));
    }
    const std::string& text = phrases_.at(root).text;
    return definitions.empty() ? text : fmt::format("{}, where {}", text, fmt::join(definitions, ", "));
  }

 private:
  std::string name_of(const Expr& node, std::string_view prefix) const {
    const auto index = static_cast<size_t>(node.number());
    return index < names_.size() ? names_[index] : fmt::format("{}{}", prefix, index);
  }

  std::string list_of(const Exprs& args) const {
    std::vector<std::string> texts;
    for (const Expr& arg : args) texts.push_back(phrases_.at(arg).text);
    return fmt::format("{}", fmt::join(texts, ", "));
  }

  Phrase infix(const Expr& node, std::string_view symbol, Binding binding) const {
    const auto tighter = static_cast<Binding>(static_cast<int>(binding) + 1);
    const std::string right =
        node.args().size() > 1 ? phrases_.at(node.arg(1)).within(tighter) : size_text(node.size());
    const Binding left = binding == Binding::comparison ? tighter : binding;
    return {fmt::format("{} {} {}", phrases_.at(node.arg(0)).within(left), symbol, right), binding};
  }

  Phrase sum_phrase(const Expr& node) const {
    std::vector<std::string> terms;
    for (size_t i = 0; i < node.args().size(); ++i) {
      const Size factor = node.fields().factors[i];
      const Phrase& term = phrases_.at(node.arg(i));
      terms.push_back(factor == 1 ? term.within(Binding::product)
                                  : fmt::format("{} * {}", size_text(factor), term.within(Binding::atom)));
    }
    if (node.size() != 0 || terms.empty()) terms.push_back(size_text(node.size()));
    return {replace_all(fmt::format("{}", fmt::join(terms, " + ")), "+ -", "- "),
            node.args().empty() ? Binding::atom : Binding::sum};
  }

  Phrase phrase_of(const Expr& node) const {
    // clang-format off
    switch (node.op()) {
      case Op::real: return {fmt::format("{}", static_cast<float>(*node.as_real()))};
      case Op::linear: return sum_phrase(node);
      case Op::axis: return {fmt::format("i{}", node.number())};
      case Op::variable: return {name_of(node, "x")};
      case Op::load: return {fmt::format("v{}[{}]", node.number(), list_of(node.args()))};
      case Op::floor_div: return infix(node, "//", Binding::product);
      case Op::modulo: return infix(node, "%", Binding::product);
      case Op::add: return infix(node, "+", Binding::sum);
      case Op::sub: return infix(node, "-", Binding::sum);
      case Op::mul: return infix(node, "*", Binding::product);
      case Op::div: return infix(node, "/", Binding::product);
      case Op::less: return infix(node, "<", Binding::comparison);
      case Op::less_equal: return infix(node, "<=", Binding::comparison);
      case Op::equal: return infix(node, "==", Binding::comparison);
      case Op::read: break;
      default: return {fmt::format("{}({})", to_string(node.op()), list_of(node.args()))};
    }
    // clang-format on
    const std::string guard = node.arg(1).as_integer() ? "" : " if " + phrases_.at(node.arg(1)).text;
    return {fmt::format("{}[{}{}]", name_of(node, "in"), phrases_.at(node.arg(0)).text, guard)};
  }

  const std::vector<std::string>& names_;
  std::unordered_map<Expr, Phrase> phrases_;
};

bool has_number(Op op) { return op <= Op::read; }
bool has_dtype(Op op) { return op == Op::load || op == Op::read; }
bool has_factors(Op op) { return op == Op::linear || op == Op::axis; }

}  // namespace

std::string to_string(const Expr& expr, const std::vector<std::string>& names) {
  return ExprPrinter(names).print(expr);
}

Json exprs_to_json(const Exprs& roots) {
  Json json = Json::array();
  std::unordered_map<Expr, size_t> places;
  for (const Expr& node : nodes_of(roots)) {
    Json item = Json::array({to_string(node.op())});
    // JSON has no infinity, so a real is text.
    if (has_number(node.op()))
      item.push_back(node.as_real() ? Json(fmt::format("{}", *node.as_real())) : Json(node.size()));
    if (has_dtype(node.op())) item.push_back(to_string(node.fields().dtype));
    if (has_factors(node.op())) item.push_back(node.fields().factors);
    for (const Expr& arg : node.args()) item.push_back(places.at(arg));
    places.emplace(node, json.size());
    json.push_back(std::move(item));
  }
  Json& last = json.emplace_back(Json::array());
  for (const Expr& root : roots) last.push_back(places.at(root));
  return json;
}

Exprs exprs_from_json(const Json& json) {
  const BadInput malformed("a stored expression is malformed");
  if (!json.is_array() || json.empty()) throw BadInput(malformed);
  Exprs nodes;
  const auto nodes_from = [&](const Json& item, size_t first) {
    Exprs found;
    for (size_t i = first; i < item.size(); ++i) {
      if (!item.at(i).is_number_unsigned() || item[i].get<size_t>() >= nodes.size()) throw BadInput(malformed);
      found.push_back(nodes[item[i].get<size_t>()]);
    }
    return found;
  };
  const auto integer_from = [&](const Json& number) {
    if (!number.is_number_integer()) throw BadInput(malformed);
    return number.get<i64>();
  };
  while (nodes.size() + 1 < json.size()) {
    const Json& item = json[nodes.size()];
    const std::optional<Op> op = op_named(item.at(0).get<std::string>());
    if (!op) throw BadInput(malformed);
    if (op == Op::real) {
      const std::optional<double> value = parse_number<double>(item.at(1).get<std::string>());
      if (!value) throw BadInput(malformed);
      nodes.emplace_back(*value);
      continue;
    }
    Expr::Fields fields{.op = *op};
    size_t next = 1;
    if (has_number(*op)) fields.number = integer_from(item.at(next++));
    if (has_dtype(*op)) fields.dtype = data_type_named(item.at(next++).get<std::string>());
    if (has_factors(*op)) {
      for (const Json& factor : item.at(next++)) fields.factors.push_back(integer_from(factor));
    }
    fields.args = nodes_from(item, next);
    nodes.emplace_back(fields);
  }
  return nodes_from(json.back(), 0);
}

}  // namespace convtune
