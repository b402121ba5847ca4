#include "passes/placement.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ranges>

#include "ir/walk.hpp"
#include "passes/views.hpp"

namespace convtune {
namespace {

// Dense strides that rank the axes as `like` does. An axis with 0 there goes where it would in C order.
Strides dense_strides_like(const Shape& shape, Strides like) {
  for (size_t i = like.size(); i-- > 0;) {
    if (like[i] == 0) like[i] = i + 1 < like.size() ? like[i + 1] : Size(1);
  }
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(), [&](size_t i) { return like[i].most(); });
  Strides strides(shape.size());
  Size stride = 1;
  for (const size_t i : std::views::reverse(order)) strides[i] = std::exchange(stride, stride * shape[i]);
  return strides;
}

// How far an offset moves when each axis starts to count, which also ranks axes that it has under a division.
Strides steps_of(const Expr& offset, const Shape& extents) {
  Strides steps(extents.size());
  for (const auto& [term, factor] : Linear(offset).terms) {
    if (term.touches_memory()) continue;
    for (size_t i = 0; i < extents.size(); ++i) {
      const i64 step = std::abs(factor.most());
      if ((term.axes() >> i & 1) != 0 && (steps[i] == 0 || step < steps[i])) steps[i] = step;
    }
  }
  return steps;
}

class Placer {
 public:
  Placer(const Graph& graph, const std::vector<KernelCall>& calls, const std::map<ValueId, FusedLoops>& kernels)
      : graph_(graph), calls_(calls), kernels_(kernels) {
    const std::vector<bool> live = live_nodes(graph);
    for (ValueId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      const auto* call = node.as<node::Call>();
      const bool is_concat = node.as<node::Concat>() != nullptr && !node.is_constant;
      if (kernels.contains(id) || (live[id] && (call != nullptr || is_concat))) stored_.push_back(id);
      if (call == nullptr || !live[id]) continue;
      roles_.emplace(id, Role{call->index, calls[call->index].outputs.at(call->result)});
      for (size_t i = 0; i < node.inputs.size(); ++i)
        roles_.emplace(node.inputs[i], Role{call->index, calls[call->index].inputs[i]});
    }
  }

  Placement run() {
    for (size_t i = 0; i < graph_.inputs().size(); ++i) allocate(graph_.inputs()[i], Binding::Area::input, i);
    for (size_t i = 0; i < graph_.outputs().size(); ++i) allocate(graph_.outputs()[i].value, Binding::Area::output, i);
    choose_orders();
    for (const ValueId id : std::views::reverse(stored_)) hand_place_back(id);
    for (const ValueId id : stored_) {
      for (const ValueId source : sources_of(id)) {
        if (!is_placed(source)) allocate(source, Binding::Area::weight, source);
      }
      if (!is_placed(id) && !share_place_of_source(id)) allocate(id, Binding::Area::workspace, 0);
    }
    return std::move(result_);
  }

 private:
  struct Role {
    size_t call;
    Buffer buffer;
  };

  bool is_placed(ValueId id) const { return result_.places.contains(id); }

  std::vector<ValueId> sources_of(ValueId id) const {
    if (!kernels_.contains(id)) return graph_[id].inputs;
    std::vector<ValueId> sources;
    for (const Expr& load : nodes_of({kernels_.at(id).value}, Op::load)) sources.push_back(load.number());
    return sources;
  }

  Strides order_of(ValueId id) const {
    const auto chosen = orders_.find(id);
    return chosen != orders_.end() ? chosen->second : dense_strides(graph_.shape(id));
  }

  void allocate(ValueId id, Binding::Area area, size_t index) {
    result_.places[id] = {result_.storages.size(), {0, order_of(id)}};
    result_.storages.push_back({area, index, graph_[id].type.bytes()});
  }

  // The load, if the node's kernel would do nothing but copy elements that are all there.
  std::optional<Expr> copied_by(ValueId id) const {
    const auto kernel = kernels_.find(id);
    if (kernel == kernels_.end()) return std::nullopt;
    const Expr& value = kernel->second.value;
    const bool copies = value.op() == Op::load && value.fields().dtype == graph_.dtype(id) &&
                        in_range(value.args(), graph_.shape(value.number())).as_integer() == 1;
    return copies ? std::optional(value) : std::nullopt;
  }

  // The layout that a copy's source must have if the copy is to lie at `layout` without being made.
  std::optional<Strided> layout_behind(ValueId copy, const Expr& load, const Strided& layout) const {
    const Shape& shape = graph_.shape(load.number());
    const std::optional<Exprs> index = inverse_of(load.args(), graph_.shape(copy), shape);
    return index ? as_strided(offset_of(*index, layout.strides) + layout.start, shape.size()) : std::nullopt;
  }

  // Whether every call that reads or writes the node could do so at this layout.
  bool suits_calls(ValueId id, const Strided& layout) const {
    const auto [first, last] = roles_.equal_range(id);
    const TensorType& type = graph_[id].type;
    return std::all_of(first, last, [&](const auto& entry) {
      return layout.start * size_of(type.dtype) % kTensorAlignment == 0 &&
             with_strides(calls_[entry.second.call].problem, entry.second.buffer, type, layout.strides).has_value();
    });
  }

  bool has_free_order(ValueId id) const { return !is_placed(id) && !roles_.contains(id) && !graph_[id].is_constant; }

  void choose_orders() {
    // Backwards, what calls and outputs want of the tensors that they copy.
    for (const ValueId id : std::views::reverse(stored_)) {
      if (has_free_order(id) && !orders_.contains(id)) continue;
      if (graph_[id].as<node::Concat>() != nullptr) {
        for (const ValueId piece : graph_[id].inputs)
          orders_[piece] = dense_strides_like(graph_.shape(piece), order_of(id));
      } else if (const std::optional<Expr> load = copied_by(id); load && has_free_order(load->number())) {
        const std::optional<Strided> wanted = layout_behind(id, *load, {0, order_of(id)});
        if (wanted) orders_.emplace(load->number(), dense_strides_like(graph_.shape(load->number()), wanted->strides));
      }
    }
    for (const ValueId id : stored_) {
      if (has_free_order(id) && !orders_.contains(id)) orders_[id] = order_of_largest_source(id);
    }
  }

  Strides order_of_largest_source(ValueId id) const {
    const Shape& shape = graph_.shape(id);
    if (!kernels_.contains(id)) return dense_strides_like(shape, order_of(graph_[id].inputs[0]));
    const Exprs loads = nodes_of({kernels_.at(id).value}, Op::load);
    if (loads.empty()) return dense_strides(shape);
    const Expr largest =
        std::ranges::max(loads, {}, [&](const Expr& load) { return graph_[load.number()].type.elements().most(); });
    return dense_strides_like(shape, steps_of(offset_of(largest.args(), order_of(largest.number())), shape));
  }

  // A concatenation gives its pieces their slots, and a copy that has a place passes it on to its source.
  void hand_place_back(ValueId id) {
    if (const auto* concat = graph_[id].as<node::Concat>()) {
      if (!is_placed(id)) allocate(id, Binding::Area::workspace, 0);
      Place slot = result_.places.at(id);
      for (const ValueId piece : graph_[id].inputs) {
        result_.places[piece] = slot;
        slot.layout.start += graph_.shape(piece)[concat->axis] * slot.layout.strides[concat->axis];
      }
      return;
    }
    const std::optional<Expr> load = is_placed(id) ? copied_by(id) : std::nullopt;
    if (!load || is_placed(load->number()) || graph_[load->number()].is_constant) return;
    const ValueId source = load->number();
    const Place& place = result_.places.at(id);
    const std::optional<Strided> layout = layout_behind(id, *load, place.layout);
    if (!layout || !suits_calls(source, *layout)) return;
    // In another order than its own, a tensor would be slow for its other readers, or need copies for them.
    const Shape& shape = graph_.shape(source);
    const auto offsets = [&](const Strides& like) {
      return offset_of(axes_of(shape), dense_strides_like(shape, like));
    };
    if (offsets(layout->strides) != offsets(order_of(source))) return;
    result_.places[source] = {place.storage, *layout};
    result_.free_copies.insert(id);
  }

  bool share_place_of_source(ValueId id) {
    const std::optional<Expr> load = copied_by(id);
    if (!load) return false;
    const Place& source = result_.places.at(load->number());
    const std::optional<Strided> layout =
        as_strided(offset_of(load->args(), source.layout.strides) + source.layout.start, graph_.shape(id).size());
    if (!layout || std::ranges::any_of(layout->strides, [](Size stride) { return stride.least() < 0; }) ||
        !suits_calls(id, *layout)) {
      return false;
    }
    result_.places[id] = {source.storage, *layout};
    result_.free_copies.insert(id);
    return true;
  }

  const Graph& graph_;
  const std::vector<KernelCall>& calls_;
  const std::map<ValueId, FusedLoops>& kernels_;
  std::vector<ValueId> stored_;  // in order
  std::multimap<ValueId, Role> roles_;
  std::map<ValueId, Strides> orders_;  // where it is not C order
  Placement result_;
};

}  // namespace

Placement place_tensors(const Graph& graph, const std::vector<KernelCall>& calls,
                        const std::map<ValueId, FusedLoops>& kernels) {
  return Placer(graph, calls, kernels).run();
}

}  // namespace convtune
