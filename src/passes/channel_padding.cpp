#include "passes/channel_padding.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ir/quantisation.hpp"
#include "ir/walk.hpp"
#include "passes/call_survey.hpp"
#include "passes/placement.hpp"
#include "passes/views.hpp"

namespace convtune {
namespace {

// One axis of a tensor, and its size with padding.
struct Widening {
  size_t axis = 0;
  i64 size = 0;

  bool operator==(const Widening&) const = default;
};

// Fewer channels than one vector's stay as they are, since padding would more than double them.
i64 padded_size(i64 channels, DataType dtype) {
  const i64 vector = kTensorAlignment / size_of(dtype);
  return channels < vector ? channels : round_up(channels, vector);
}

class ChannelPadding {
 public:
  explicit ChannelPadding(const GraphWithCalls& given) : survey_(given), rebuilder_(given.traced), calls_(given.calls) {
    for (const ValueId id : survey_.products()) plan_layer(id);
    for (ValueId id = old_.size(); id-- > 0;) {
      if (wanted_.contains(id) && old_[id].as<node::Call>() == nullptr) plan_sources(id);
    }
  }

  GraphWithCalls run() {
    rebuilder_.for_each_node([&](ValueId id) {
      if (layers_.contains(id)) return rebuild_layer(id);
      const bool changes = wanted_.contains(id) && (grows(id) || is_ragged_concat(id));
      return changes ? rebuild_map(id) : rebuilder_.copy(id);
    });
    return {rebuilder_.finish(), std::move(calls_)};
  }

 private:
  bool grows(ValueId id) const { return wanted_.at(id).size > old_.shape(id)[wanted_.at(id).axis]; }

  // Layers cannot write its pieces in place, so one map had better gather them all.
  bool is_ragged_concat(ValueId id) const {
    const auto* concat = old_[id].as<node::Concat>();
    const auto is_ragged = [&](ValueId piece) {
      return old_.shape(piece)[concat->axis] * size_of(old_.dtype(id)) % kTensorAlignment != 0;
    };
    return concat != nullptr && concat->axis == wanted_.at(id).axis && std::ranges::any_of(old_[id].inputs, is_ragged);
  }

  void want(ValueId id, const Widening& widening) {
    const Node& node = old_[id];
    const bool is_map = node.as<node::Compute>() != nullptr ||
                        (node.as<node::Concat>() != nullptr && node.inputs.size() <= kMostChosenPieces);
    if (is_map && !node.is_constant) wanted_.emplace(id, widening);
  }

  // The model's own inputs and outputs keep their widths.
  void plan_layer(ValueId id) {
    const ProductProblem& old = survey_.call(id).problem.product();
    const ValueId input = *survey_.operand(id, Buffer::a);
    const bool reads_input = old_[old_[input].is_view() ? old_[input].inputs[0] : input].as<node::Input>() != nullptr;
    const bool writes_output = std::ranges::count(survey_.readers(id), old_.size()) > 0;
    ProductProblem layer = old;
    if (!reads_input) layer.channels = padded_size(old.channels, old_.dtype(input));
    if (!writes_output) layer.filters = padded_size(old.filters, old.out_dtype);
    if (old.groups > 1) {
      if (!is_depthwise(old) || layer.channels != layer.filters) return;
      layer.groups = layer.channels;
    }
    const size_t last = old_.shape(id).size() - 1;
    want(input, {last, layer.channels});
    if (layer == old) return;
    layers_.emplace(id, layer);
    wanted_[id] = {last, layer.filters};
    if (const std::optional<ValueId> residual = survey_.operand(id, Buffer::residual))
      want(*residual, {last, layer.filters});
  }

  // The same widening for the load's source, if one of its axes is the node's own and no other depends on that.
  std::optional<Widening> widening_behind(ValueId id, const Expr& load) const {
    const auto [own, size] = wanted_.at(id);
    const Exprs& index = load.args();
    const auto mentions = [bit = own](const Expr& part) { return (part.axes() >> bit & 1) != 0; };
    const size_t place = std::ranges::find(index, axis(own, old_.shape(id)[own])) - index.begin();
    const bool is_same = place < index.size() && std::ranges::count_if(index, mentions) == 1 &&
                         old_.shape(load.number())[place] == old_.shape(id)[own];
    return is_same ? std::optional(Widening{place, size}) : std::nullopt;
  }

  void plan_sources(ValueId id) {
    for (const Expr& load : nodes_of({old_.element(id)}, Op::load)) {
      if (const std::optional<Widening> widening = widening_behind(id, load)) want(load.number(), *widening);
    }
  }

  // The node's shape with padding, and for each element of that, the index of the one that it repeats.
  std::pair<TensorType, Exprs> widened(ValueId id, const std::vector<Widening>& widenings) const {
    TensorType type = old_[id].type;
    for (const auto& [along, size] : widenings) type.shape[along] = size;
    Exprs index = axes_of(type.shape);
    for (const auto& [along, size] : widenings) index[along] = modulo(index[along], old_.shape(id)[along]);
    return {type, index};
  }

  bool is_built(ValueId id, const Widening& widening) const { return wide_.contains(id) && wanted_.at(id) == widening; }

  ValueId wide_operand(ValueId id, const std::vector<Widening>& widenings) {
    if (is_built(id, widenings[0])) return wide_.at(id);
    const auto [type, index] = widened(id, widenings);
    return rebuilder_.traced(rebuilder_.compute(type, rebuilder_.at(rebuilder_.new_id(id), index)), id, index);
  }

  ValueId wide_weights(ValueId id, const ProductProblem& layer) {
    const Shape& shape = old_.shape(id);
    const size_t last = shape.size() - 1;
    const auto [type, index] =
        widened(id, {{layer.is_gemm() ? 1U : 0U, layer.filters}, {last, layer.group_channels()}});
    const Expr weight = rebuilder_.at(rebuilder_.new_id(id), index);
    if (holds_levels(type.dtype))
      return rebuilder_.compute(type, select(less(axis(last, type.shape[last]), shape[last]), weight, 0));
    return rebuilder_.compute(type, select(less(index[last], type.shape[last] - shape[last]), weight * 0.5, weight));
  }

  // Readers that take no padding get a slice.
  ValueId sliced(ValueId id, ValueId wide) {
    wide_[id] = rebuilder_.traced(wide, id, widened(id, {wanted_.at(id)}).second);
    return rebuilder_.compute(old_[id].type, rebuilder_.at(wide, axes_of(old_.shape(id))));
  }

  ValueId rebuild_layer(ValueId id) {
    const ProductProblem& layer = layers_.at(id);
    const size_t index = old_[id].as<node::Call>()->index;
    calls_[index].problem = layer;
    std::vector<ValueId> operands;
    for (const Buffer buffer : calls_[index].inputs) {
      const ValueId operand = *survey_.operand(id, buffer);
      const Widening last{old_.shape(operand).size() - 1, buffer == Buffer::a ? layer.channels : layer.filters};
      operands.push_back(buffer == Buffer::b ? wide_weights(operand, layer) : wide_operand(operand, {last}));
    }
    return sliced(id, rebuilder_.graph().add_call(widened(id, {wanted_.at(id)}).first, operands, index));
  }

  ValueId rebuild_map(ValueId id) {
    const auto* compute = old_[id].as<node::Compute>();
    const Shape reduced = compute != nullptr ? compute->reduced : Shape();
    const Widening& own = wanted_.at(id);
    auto [type, index] = widened(id, {own});
    std::ranges::copy(axes_of(reduced, index.size()), std::back_inserter(index));
    const Expr channel = axis(own.axis, own.size);
    const Expr repeated = index[own.axis];
    // A source that is as wide is read straight through, so that its loads can be vectors.
    const Expr value = rewrite(substitute(old_.element(id), index), [&](const Expr& load) -> std::optional<Expr> {
      if (load.op() != Op::load) return std::nullopt;
      const ValueId source = load.number();
      Exprs place = load.args();
      const size_t along = std::ranges::find(place, repeated) - place.begin();
      if (!is_built(source, {along, own.size}) || old_.shape(source)[along] != old_.shape(id)[own.axis])
        return rebuilder_.at(rebuilder_.new_id(source), place);
      place[along] = channel;
      return rebuilder_.at(wide_.at(source), place);
    });
    return sliced(id, rebuilder_.compute(type, value, reduced));
  }

  const CallSurvey survey_;
  const Graph& old_ = survey_.graph();
  Rebuilder rebuilder_;
  std::vector<KernelCall> calls_;
  std::map<ValueId, ProductProblem> layers_;  // those that change, with their new sizes
  std::map<ValueId, Widening> wanted_;        // by old node; it may keep its size
  std::map<ValueId, ValueId> wide_;           // the new node with that padding
};

}  // namespace

GraphWithCalls with_channels_padded(const GraphWithCalls& given) { return ChannelPadding(given).run(); }

}  // namespace convtune
