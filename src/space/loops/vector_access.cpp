#include "space/loops/vector_access.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "ir/linear.hpp"
#include "ir/walk.hpp"

namespace convtune::loops {
namespace {

constexpr i64 kWidestAccess = 16;

// Accesses to one array, under one guard, whose offsets differ by constants.
struct Neighbours {
  size_t array = 0;
  Expr base, guard;
  std::map<i64, Expr> elements;  // by that constant: a read, or a value to store

  // The most elements from `first` on that one aligned access can take.
  i64 width_at(i64 first, DataType dtype) const {
    i64 width = alignment_of(base + first, kWidestAccess / size_of(dtype));
    while (std::distance(elements.find(first), elements.lower_bound(first + width)) < width) width /= 2;
    return width;
  }
};

// In the order of their first accesses.
class Grouping {
 public:
  void add(size_t array, const Expr& offset, const Expr& guard, const Expr& element) {
    const i64 constant = offset.range().is_bounded() ? number_in(Linear(offset).constant) : 0;
    const Expr base = offset - constant;
    auto group = std::ranges::find_if(groups_, [&](const Neighbours& each) {
      return std::tie(each.array, each.base, each.guard) == std::tie(array, base, guard);
    });
    if (group == groups_.end()) group = groups_.insert(group, {array, base, guard, {}});
    group->elements.emplace(constant, element);
  }

  const std::vector<Neighbours>& groups() const { return groups_; }

 private:
  std::vector<Neighbours> groups_;
};

// Calls `write(call, elements)` for each wide access. `call` has the template's arguments and the first four others.
template <class Write>
void for_each_run(ScalarCode& code, const Neighbours& group, std::string_view side, DataType dtype, Write write) {
  const std::string base = code.value(group.base);
  const std::string guard = code.value(group.guard);
  const std::string_view type = is_real(dtype) ? "float" : dtype == DataType::s64 ? "long long" : "int";
  for (auto element = group.elements.begin(); element != group.elements.end();) {
    const i64 first = element->first;
    const i64 width = group.width_at(first, dtype);
    Exprs run;
    for (; std::ssize(run) < width; ++element) run.push_back(element->second);
    write(fmt::format("<Format::{}, {}, {}>(tensors.{}{}, {}, {}, {}",
                      dtype == DataType::boolean ? "boolean" : to_string(dtype), type, width, side, group.array, base,
                      first, guard),
          run);
  }
}

}  // namespace

void write_loads(ScalarCode& code, const LoopNest& nest, const Exprs& roots) {
  // A read that an index depends on comes before that index's own read, so its group does too.
  Grouping grouping;
  for (const Expr& node : nodes_of(roots, Op::read)) {
    const bool is_input = node.number() < std::ssize(nest.inputs);  // or else it stands for a reduction's result
    if (is_input && !code.knows(node)) grouping.add(node.number(), node.arg(0), node.arg(1), node);
  }
  for (const Neighbours& group : grouping.groups()) {
    for_each_run(code, group, "in", nest.inputs.at(group.array).dtype, [&](const std::string& call, const Exprs& run) {
      const std::string name = code.new_name('v');
      code.line(fmt::format("const auto {} = load_run{});", name, call));
      for (size_t i = 0; i < run.size(); ++i) code.define(run[i], fmt::format("{}.at[{}]", name, i));
    });
  }
}

void write_stores(ScalarCode& code, const LoopNest& nest, const std::vector<ElementStore>& stores) {
  Grouping grouping;
  Exprs values;
  for (const ElementStore& store : stores) {
    grouping.add(store.output, store.offset, store.guard, store.value);
    values.push_back(store.value);
  }
  write_loads(code, nest, values);
  for (const Neighbours& group : grouping.groups()) {
    const DataType dtype = nest.outputs.at(group.array).dtype;
    for_each_run(code, group, "out", dtype, [&](const std::string& call, const Exprs& run) {
      std::vector<std::string> names;
      for (const Expr& value : run) {
        const bool narrows = dtype != DataType::s64 && ScalarCode::type_of(value) == "long long";
        names.push_back(narrows ? fmt::format("int({})", code.value(value)) : code.value(value));
      }
      code.line(fmt::format("store_run{}, {{{{{}}}}});", call, fmt::join(names, ", ")));
    });
  }
}

}  // namespace convtune::loops
