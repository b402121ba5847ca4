#include "passes/chain_ends.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "ir/linear.hpp"
#include "ir/quantisation.hpp"
#include "ir/walk.hpp"
#include "passes/affine.hpp"

namespace convtune {
namespace {

constexpr size_t kMostPrologueNodes = 16;

bool is_in_range(const Graph& graph, const Expr& load) {
  return in_range(load.args(), graph.shape(load.number())).as_integer() == 1;
}

Expr dense_offset(const Shape& shape) { return offset_of(axes_of(shape), dense_strides(shape)); }

// The value as formula(x * scale + shift), where x is its only load that varies from pixel to pixel.
std::optional<FoundPrologue> as_prologue(const Graph& graph, const Expr& value, const TensorType& type) {
  const std::uint64_t table_axes = 1 | std::uint64_t{1} << (type.rank() - 1);
  Exprs inputs = nodes_of({value}, Op::load);
  std::erase_if(inputs, [&](const Expr& load) { return (load.axes() & ~table_axes) == 0; });
  if (inputs.size() != 1 || inputs[0].fields().dtype != type.dtype || !is_in_range(graph, inputs[0]) ||
      inputs[0].axes() != dense_offset(type.shape).axes() ||
      std::ranges::any_of(inputs[0].args(), &Expr::touches_memory)) {
    return std::nullopt;
  }
  const auto replaced = [](const Expr& root, const Expr& part) {
    return rewrite_from_root(
        root, [&](const Expr& node) { return node == part ? std::optional(variable(0)) : std::nullopt; });
  };
  const Expr of_input = replaced(value, inputs[0]);
  const auto forms = affine_forms(of_input, table_axes);
  const Exprs nodes = nodes_of({of_input});
  for (const Expr& node : std::views::reverse(nodes)) {
    const std::optional<Affine>& form = forms.at(node);
    if (!form || !form->scale) continue;
    // The input must reach the formula only through this node.
    const Expr without = rewrite_from_root(
        of_input, [&](const Expr& part) { return part == node ? std::optional(variable(1)) : std::nullopt; });
    if (nodes_of({without}, Op::variable) != Exprs{variable(1)} || without.axes() != 0 || without.touches_memory())
      continue;
    const Expr formula = substitute(without, {variable(0), variable(0)}, Op::variable);
    if (!suits_product_kernel(formula)) return std::nullopt;
    FoundPrologue found{.prologue = {.formula = formula}, .input = inputs[0], .shift = form->bias};
    if (form->scale->as_real() != 1.0) found.scale = form->scale;
    const auto table_for = [](const Expr& table) {
      const bool is_stored = table.op() == Op::load && size_of(table.fields().dtype) == 2;
      return ChainProblem::Prologue::Table{is_stored ? table.fields().dtype : DataType::f32, (table.axes() & 1) != 0};
    };
    if (found.scale) found.prologue.scale = table_for(*found.scale);
    if (found.shift) found.prologue.shift = table_for(*found.shift);
    return found.prologue != ChainProblem::Prologue() ? std::optional(found) : std::nullopt;
  }
  return std::nullopt;
}

struct QuantisedLoad {
  Expr load;
  ChainProblem::Levels levels;
};

// If the value is a level less its zero point, what was quantised to give it.
std::optional<QuantisedLoad> quantised_load(const Graph& graph, const Expr& value) {
  const std::optional<Dequantisation> level = dequantisation_behind(graph, value);
  if (!level || level->scale.as_real() != 1.0 || !is_in_range(graph, level->level)) return std::nullopt;
  const std::optional<Quantisation> found = as_quantisation(graph[level->level.number()]);
  if (!found || found->zero_point != level->zero_point) return std::nullopt;
  const auto [load, scale] = value_and_scale(graph, substitute(found->steps, level->level.args()));
  if (load.op() != Op::load) return std::nullopt;
  return {{load, {level->dtype(), static_cast<float>(scale), found->zero_point}}};
}

// A reduction over `planes` whole channels in a row, of which the first is `first_plane` among those of all images.
struct PlaneRun {
  Expr first_plane;
  i64 planes = 1;
};

// The sum over so many pixels, from their mean, times a factor. That of a mean cancels, so that no kernel is left for
// it.
Expr scaled_sum(const Expr& mean, Size pixels, const Expr& factor) {
  const bool divides = factor.op() == Op::div && factor.arg(0).as_real() && factor.arg(1).op() == Op::to_real;
  const std::optional<Size> divisor = divides ? factor.arg(1).arg(0).as_size() : std::nullopt;
  const std::optional<Size> ratio = divisor ? exact_quotient(*divisor, pixels) : std::nullopt;
  const Expr times = ratio ? factor.arg(0) / to_real(*ratio) : factor * to_real(pixels);
  return std::abs(times.as_real().value_or(0) - 1) < 0x1p-40 ? mean : mean * times;
}

std::optional<PlaneRun> planes_reduced_by(const Graph& graph, ValueId id) {
  const auto* compute = graph[id].as<node::Compute>();
  if (compute == nullptr || compute->reduced.empty()) return std::nullopt;
  const Exprs loads = nodes_of({compute->value}, Op::load);
  if (loads.size() != 1 || !is_in_range(graph, loads[0])) return std::nullopt;
  for (const Expr& node : nodes_of({compute->value})) {
    const bool is_moment = node.op() == Op::sum || node.op() == Op::variance;
    if (is_reduction(node.op()) || std::ranges::count(node.args(), loads[0]) > 0) {
      if (!is_moment || node.arg(0) != loads[0]) return std::nullopt;
    }
  }
  const Shape& source = graph.shape(loads[0].number());
  const Size pixels = elements_of(source) / source.front() / source.back();
  const size_t rank = graph.shape(id).size();
  const std::optional<Strided> walk =
      as_strided(offset_of(loads[0].args(), planar_strides(source)), rank + compute->reduced.size());
  if (!walk) return std::nullopt;
  std::multimap<i64, size_t> by_stride;
  for (size_t i = 0; i < compute->reduced.size(); ++i) {
    if (compute->reduced[i] != 1) by_stride.emplace(walk->strides[rank + i].most(), i);
  }
  Size length = 1;
  for (const auto& [unused, i] : by_stride) {
    if (walk->strides[rank + i] != std::exchange(length, length * compute->reduced[i])) return std::nullopt;
  }
  Strides strides(walk->strides.begin(), walk->strides.begin() + static_cast<std::ptrdiff_t>(rank));
  const auto is_whole = [&](Size elements) { return exact_quotient(elements, pixels).has_value(); };
  if (pixels == 1 || !is_whole(length) || (length / pixels).varies() || !is_whole(walk->start) ||
      !std::ranges::all_of(strides, is_whole))
    return std::nullopt;
  for (Size& stride : strides) stride /= pixels;
  return PlaneRun{offset_of(axes_of(graph.shape(id)), strides) + walk->start / pixels, length / pixels};
}

std::optional<std::vector<Axis>> max_pool_windows(const Graph& graph, ValueId id, ValueId call) {
  const auto* compute = graph[id].as<node::Compute>();
  const Shape& shape = graph.shape(id);
  const Shape& source = graph.shape(call);
  if (compute == nullptr || compute->reduced.size() != 2 || shape.size() != 4 || source.size() != 4 ||
      shape[0] != source[0] || shape[1] != source[3] || graph.dtype(id) != graph.dtype(call)) {
    return std::nullopt;
  }
  const Exprs loads = nodes_of({compute->value}, Op::load);
  if (loads.size() != 1) return std::nullopt;
  std::vector<Axis> windows;
  Exprs index = {axis(0, shape[0])};
  for (size_t i = 0; i < 2; ++i) {
    const Linear place(loads[0].arg(1 + i));
    const Expr output = axis(2 + i, shape[2 + i]);
    const Size filter = compute->reduced[i];
    if (filter.varies() || place.constant.varies() || place.factor_of(output).varies()) return std::nullopt;
    Axis& window = windows.emplace_back(Axis{.size = source[1 + i],
                                             .filter = filter,
                                             .stride = shape[2 + i] != 1 ? place.factor_of(output) : filter,
                                             .pad_begin = -place.constant});
    if (window.stride < 1) return std::nullopt;
    window.pad_end =
        std::max<i64>(0, ((shape[2 + i] - 1) * window.stride + filter - window.size - window.pad_begin).most());
    if (window.output() != shape[2 + i]) return std::nullopt;
    index.push_back(output * window.stride + axis(4 + i, filter) - window.pad_begin);
  }
  index.push_back(axis(1, shape[1]));
  const Expr inside = in_range(index, source);
  const auto is_maximum_of = [&](const Expr& value) {
    return compute->value == apply(Op::maximum, {select(inside, value, lowest_value(graph.dtype(call)))});
  };
  const Expr element = graph.at(call, index);
  return is_maximum_of(element) || is_maximum_of(select(inside, element, 0)) ? std::optional(windows) : std::nullopt;
}

}  // namespace

std::optional<FoundPlanarInput> find_planar_input(const CallSurvey& survey, ValueId call) {
  const Graph& graph = survey.graph();
  const ValueId operand = *survey.operand(call, Buffer::a);
  if (!graph[operand].is_view() || survey.users(operand).size() != 1 || survey.whole_source(operand) != operand)
    return std::nullopt;
  const std::optional<QuantisedLoad> quantised = quantised_load(graph, graph.element(operand));
  const Expr element = quantised ? quantised->load : graph.element(operand);
  const Node& source = graph[element.number()];
  const Shape& shape = graph.shape(operand);
  const bool is_planar =
      source.as<node::Input>() != nullptr && source.type.elements() == elements_of(shape) &&
      is_in_range(graph, element) &&
      offset_of(element.args(), dense_strides(source.type.shape)) == offset_of(axes_of(shape), planar_strides(shape));
  if (!is_planar) return std::nullopt;
  return {{static_cast<ValueId>(element.number()), quantised ? std::optional(quantised->levels) : std::nullopt}};
}

bool has_planar_output(const CallSurvey& survey, ValueId call) {
  const Graph& graph = survey.graph();
  const ValueId view = survey.users(call).front();
  if (survey.users(call).size() != 1 || view == graph.size() || survey.users(view) != std::vector{graph.size()} ||
      !graph[view].is_view() || survey.whole_source(view) != view) {
    return false;
  }
  const Expr element = graph.element(view);
  return graph[view].type.bytes() == graph[call].type.bytes() && graph.dtype(view) == graph.dtype(call) &&
         is_in_range(graph, element) &&
         offset_of(element.args(), planar_strides(graph.shape(call))) == dense_offset(graph.shape(view));
}

// It takes in the maps before the call one by one, as long as nothing else uses them. What is then left must be stored
// anyway; otherwise the map that computes it could do the rest at no cost.
std::optional<FoundPrologue> find_prologue(const CallSurvey& survey, ValueId call) {
  const Graph& graph = survey.graph();
  const ValueId operand = *survey.operand(call, Buffer::a);
  const TensorType& type = graph[operand].type;
  std::set<ValueId> inside = {call};
  const auto can_take = [&](ValueId id) {
    const auto* compute = graph[id].as<node::Compute>();
    return compute != nullptr && compute->reduced.empty() && !graph[id].is_constant &&
           graph[id].type.elements() == type.elements() &&
           std::ranges::all_of(survey.users(id), [&](ValueId user) { return inside.contains(user); });
  };
  if (std::ranges::count(graph[call].inputs, operand) != 1) return std::nullopt;
  Expr value = graph.at(operand, axes_of(type.shape));
  while (inside.size() <= kMostPrologueNodes) {
    const Exprs loads = nodes_of({value}, Op::load);
    const auto next = std::ranges::find_if(
        loads, [&](const Expr& load) { return can_take(load.number()) && is_in_range(graph, load); });
    if (next == loads.end()) return as_prologue(graph, value, type);
    inside.insert(next->number());
    value = rewrite(value, [&](const Expr& node) {
      return node == *next ? std::optional(substitute(graph.element(node.number()), node.args())) : std::nullopt;
    });
  }
  return std::nullopt;
}

std::optional<FoundPool> find_pool(const CallSurvey& survey, ValueId call) {
  for (const ValueId user : survey.users(call)) {
    if (user == survey.graph().size()) continue;
    if (auto windows = max_pool_windows(survey.graph(), user, call)) return FoundPool{user, std::move(*windows)};
  }
  return std::nullopt;
}

std::optional<FoundMoments> find_moments(const CallSurvey& survey, ValueId call) {
  const Graph& graph = survey.graph();
  FoundMoments found;
  bool needs_mean = false;
  bool is_only_rounded = true;  // the mean of each channel is used as it is, in the call's type
  for (const ValueId user : survey.users(call)) {
    const std::optional<PlaneRun> run = user < graph.size() ? planes_reduced_by(graph, user) : std::nullopt;
    if (!run) continue;
    found.nodes.push_back(user);
    const Expr value = graph.element(user);
    found.moments.with_variance |= !nodes_of({value}, Op::variance).empty();
    needs_mean |= run->planes > 1 || !nodes_of({value}, Op::sum).empty();
    const auto rounds = [&](ValueId id) {
      return id < graph.size() && graph[id].is_view() && graph.dtype(id) == graph.dtype(call);
    };
    is_only_rounded &= run->planes == 1 && std::ranges::all_of(survey.users(user), rounds);
  }
  // A chain stores its output beside the moments, so something else must read that.
  if (!needs_mean || found.nodes.size() == survey.users(call).size()) return std::nullopt;
  if (is_only_rounded && !found.moments.with_variance) found.moments.dtype = graph.dtype(call);
  return found;
}

ValueId rebuild_from_moments(const Graph& old, ValueId node, ValueId mean, std::optional<ValueId> variance,
                             Rebuilder& rebuilder) {
  const Graph& graph = rebuilder.graph();
  const auto [first_plane, planes] = planes_reduced_by(old, node).value();
  const Size pixels = elements_of(old[node].as<node::Compute>()->reduced) / planes;
  const Exprs index = index_at(first_plane + axis(old.shape(node).size(), planes), graph.shape(mean));
  const auto over_planes = [count = planes](Op op, const Expr& value) {
    return count > 1 ? apply(op, {value}) : op == Op::sum ? value : 0.0;
  };
  const auto sum_times = [&](const Expr& factor) {
    return scaled_sum(over_planes(Op::sum, graph.at(mean, index)), pixels, factor);
  };
  const Expr value = rewrite_from_root(old.element(node), [&, count = planes](const Expr& part) -> std::optional<Expr> {
    if ((part.op() == Op::mul || part.op() == Op::div) && part.arg(0).op() == Op::sum &&
        !part.arg(1).touches_memory() && part.arg(1).axes() == 0) {
      return sum_times(part.op() == Op::mul ? part.arg(1) : 1.0 / part.arg(1));
    }
    if (part.op() == Op::sum) return sum_times(1.0);
    if (part.op() != Op::variance) return std::nullopt;
    // The variance within the channels, and that between them.
    return over_planes(Op::sum, graph.at(variance.value(), index)) / static_cast<double>(count) +
           over_planes(Op::variance, graph.at(mean, index));
  });
  return rebuilder.compute(old[node].type, value, planes > 1 ? Shape{planes} : Shape{});
}

}  // namespace convtune
