#include "ir/dim.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>

#include "ir/size_formula.hpp"
#include "support/error.hpp"

namespace convtune {

struct Dim::Node {
  Kind kind;
  std::string name;
  Dim left, right;

  bool operator==(const Node&) const = default;
};

namespace {

// In the order of Dim::Kind.
constexpr std::array<const char*, 6> kDimKindNames = {"number", "name", "sum", "product", "ceil_div", "min"};

i64 combine_sizes(Dim::Kind kind, i64 a, i64 b) {
  if (kind == Dim::Kind::min) return std::min(a, b);
  if (kind == Dim::Kind::ceil_div) {
    if (b < 1) throw BadInput("a size's divisor is not positive");
    return a / b + (a % b > 0 ? 1 : 0);
  }
  i64 result = 0;
  if (kind == Dim::Kind::sum ? __builtin_add_overflow(a, b, &result) : __builtin_mul_overflow(a, b, &result)) {
    throw BadInput("a size is too large");
  }
  return result;
}

// If the last operation is of this kind and has a number on its right, takes it off and gives the number.
std::optional<i64> take_last(Dim& dim, Dim::Kind kind) {
  const std::optional<i64> number = dim.kind() == kind ? dim.right().as_number() : std::nullopt;
  if (number) dim = Dim(dim.left());
  return number;
}

// Every operation has its extremes where each operand is at one of its own.
std::pair<i64, i64> interval_of(const Dim& dim, std::span<const NamedSize> least, std::span<const NamedSize> most) {
  if (dim.kind() <= Dim::Kind::name) return {dim.at(least), dim.at(most)};
  const auto [a, b] = interval_of(dim.left(), least, most);
  const auto [c, d] = interval_of(dim.right(), least, most);
  const auto of = [&](i64 x, i64 y) {
    return combine_sizes(dim.kind(), x, dim.kind() == Dim::Kind::ceil_div ? std::max<i64>(y, 1) : y);
  };
  return std::minmax({of(a, c), of(a, d), of(b, c), of(b, d)});
}

// min(ceil(per_batch * batch / divisor) * multiplier + constant, limit), if it has that form.
std::optional<Json> as_function_of_batch(Dim dim) {
  const std::optional<i64> limit = take_last(dim, Dim::Kind::min);
  const i64 constant = take_last(dim, Dim::Kind::sum).value_or(0);
  const bool is_divided = (dim.kind() == Dim::Kind::product ? dim.left() : dim).kind() == Dim::Kind::ceil_div;
  const i64 multiplier = is_divided ? take_last(dim, Dim::Kind::product).value_or(1) : 1;
  const i64 divisor = take_last(dim, Dim::Kind::ceil_div).value_or(1);
  const i64 per_batch = take_last(dim, Dim::Kind::product).value_or(1);
  if (dim != Dim::batch() || limit.value_or(1) < 1) return std::nullopt;
  return Json{{"per_batch", per_batch},
              {"divisor", divisor},
              {"multiplier", multiplier},
              {"constant", constant},
              {"limit", limit.value_or(0)}};
}

Dim function_of_batch(const Json& json) {
  const auto field = [&](const char* name) { return json.at(name).get<i64>(); };
  Dim dim = Dim::batch() * field("per_batch");
  if (field("divisor") != 1 || field("multiplier") != 1) dim = ceil_div(dim, field("divisor")) * field("multiplier");
  dim = dim + field("constant");
  return field("limit") > 0 ? min(dim, field("limit")) : dim;
}

}  // namespace

Dim::Dim(Size size) : number_(size.typical()) {
  if (!size.varies()) return;
  Dim sum;
  for (const auto& [atoms, factor] : size.formula()->terms) {
    Dim product = 1;
    for (const SizeAtom* atom : atoms) {
      if (atom->kind == SizeAtom::Kind::floor_quotient) {
        product = product * ceil_div(Dim(atom->left + 1) + Dim(atom->right) * -1, Dim(atom->right));
      } else {
        product =
            product * (atom->kind == SizeAtom::Kind::name ? named(atom->name) : min(Dim(atom->left), Dim(atom->right)));
      }
    }
    sum = sum + product * factor;
  }
  *this = sum;
}

Dim Dim::named(std::string_view name) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0 ||
      !std::ranges::all_of(name, is_allowed)) {
    throw BadInput("a size's name must be letters, digits and _");
  }
  Dim dim;
  dim.node_ = std::make_shared<const Node>(Node{Kind::name, std::string(name), {}, {}});
  return dim;
}

Dim Dim::at_place(size_t place) {
  Dim dim;
  dim.node_ = std::make_shared<const Node>(Node{Kind::place, "", place, {}});
  return dim;
}

Dim Dim::of(Kind kind, const Dim& left, const Dim& right) {
  if (!left.node_ && !right.node_) return combine_sizes(kind, left.number_, right.number_);
  if (!left.node_ && kind != Kind::ceil_div) return of(kind, right, left);
  if (!right.node_) {
    if ((kind == Kind::sum && right.number_ == 0) || (kind == Kind::product && right.number_ == 1)) return left;
    if (kind == Kind::product && right.number_ == 0) return 0;
    // Two steps of one kind are one: x / 2 / 3 is x / 6.
    Dim rest = left;
    if (const std::optional<i64> earlier = take_last(rest, kind)) {
      return of(kind, rest, combine_sizes(kind == Kind::ceil_div ? Kind::product : kind, *earlier, right.number_));
    }
  }
  Dim dim;
  dim.node_ = std::make_shared<const Node>(Node{kind, "", left, right});
  return dim;
}

Dim::Kind Dim::kind() const { return node_ ? node_->kind : Kind::number; }
const std::string& Dim::name() const { return node_->name; }
const Dim& Dim::left() const { return node_->left; }
const Dim& Dim::right() const { return node_->right; }

i64 Dim::at(std::span<const NamedSize> sizes) const {
  if (!node_) return number_;
  if (kind() == Kind::place) return sizes[left().number_].value;
  if (kind() != Kind::name) return combine_sizes(kind(), left().at(sizes), right().at(sizes));
  const auto found = std::ranges::find(sizes, name(), &NamedSize::name);
  if (found == sizes.end()) throw BadInput("the size '" + name() + "' is not given");
  return found->value;
}

i64 Dim::at(i64 batch) const { return at(std::array{NamedSize{kBatchName, batch}}); }

i64 most_of(const Dim& dim, const std::vector<SizeRange>& ranges) {
  std::vector<NamedSize> least, most;
  for (const SizeRange& range : ranges) {
    least.push_back({range.name, range.least});
    most.push_back({range.name, range.most});
  }
  return interval_of(dim, least, most).second;
}

Dim Dim::with(std::string_view name, const Dim& value) const {
  if (!node_) return *this;
  if (kind() == Kind::name) return this->name() == name ? value : *this;
  return of(kind(), left().with(name, value), right().with(name, value));
}

bool Dim::operator==(const Dim& other) const {
  // A divisor of 1 is kept only because it decides how a multiplier after it is stored.
  if (kind() == Kind::ceil_div && right() == 1) return left() == other;
  if (other.kind() == Kind::ceil_div && other.right() == 1) return *this == other.left();
  return node_ && other.node_ ? *node_ == *other.node_ : node_ == other.node_ && number_ == other.number_;
}

void to_json(Json& json, const Dim& dim) {
  if (const std::optional<i64> number = dim.as_number()) {
    json = *number;
  } else if (std::optional<Json> of_batch = as_function_of_batch(dim)) {
    json = std::move(*of_batch);
  } else if (dim.kind() == Dim::Kind::name) {
    json = dim.name();
  } else {
    json = Json::array({kDimKindNames.at(static_cast<size_t>(dim.kind())), dim.left(), dim.right()});
  }
}

void from_json(const Json& json, Dim& dim) {
  if (json.is_object()) {
    dim = function_of_batch(json);
  } else if (json.is_string()) {
    dim = Dim::named(json.get<std::string>());
  } else if (json.is_array()) {
    const auto* kind = std::find(kDimKindNames.begin() + 2, kDimKindNames.end(), json.at(0).get<std::string>());
    if (kind == kDimKindNames.end()) throw BadInput("a size has an unknown operation");
    dim = Dim::of(static_cast<Dim::Kind>(kind - kDimKindNames.begin()), json.at(1).get<Dim>(), json.at(2).get<Dim>());
  } else {
    dim = json.get<i64>();
  }
}

}  // namespace convtune
