#include "passes/filter_split.hpp"

#include <algorithm>
#include <map>

#include "ir/quantisation.hpp"
#include "ir/walk.hpp"
#include "passes/epilogues.hpp"
#include "passes/level_demand.hpp"

namespace convtune {
namespace {

// Each part reads the layer's whole input again.
constexpr size_t kMostParts = 4;

// A run of a layer's filters.
struct Part {
  i64 first, end;
  QuantisationParameters parameters;
  std::vector<ValueId> readers;
  std::map<ValueId, ValueId> copies{};  // of the layer's nodes, with these filters alone
};

// A product and its epilogue.
struct Layer {
  std::map<ValueId, size_t> channel_axes;  // of each node
  std::vector<Part> parts{};
};

bool can_be_split(const Graph& graph, const Node& product) {
  const auto* convolution = product.as<node::Convolution>();
  return (convolution == nullptr || (convolution->groups == 1 && !convolution->transposed)) &&
         graph[product.inputs[1]].is_constant && std::ranges::all_of(product.inputs, [&](ValueId input) {
           return dequantisation_behind(graph, graph.at(input, axes_of(graph.shape(input)))).has_value();
         });
}

// Nothing, if the epilogue mixes the channels with another axis.
std::optional<Layer> layer_of(const Graph& graph, const FusedProduct& fused) {
  Layer layer{{{fused.product, channel_axis_of(graph[fused.product])}}};
  for (const ValueId id : fused.folded) {
    const Exprs own = axes_of(graph.shape(id));
    for (const Expr& load : nodes_of({graph.element(id)}, Op::load)) {
      const auto source = layer.channel_axes.find(load.number());
      if (source == layer.channel_axes.end()) continue;
      const size_t place = std::ranges::find(own, load.arg(source->second)) - own.begin();
      if (place == own.size() || layer.channel_axes.try_emplace(id, place).first->second != place) return std::nullopt;
    }
  }
  return layer;
}

// Empty, if a channel is needed in floating point or with two scales.
std::vector<Part> parts_of(const Graph& graph, const LevelDemand& demand, ValueId result, size_t channel_axis) {
  std::vector<Part> reads;
  for (const ValueId reader : demand.readers(result)) {
    const std::optional<QuantisationParameters>& parameters = demand.of_reader(reader);
    if (!parameters || graph[reader].as<node::Compute>() == nullptr) return {};
    for (const Expr& load : nodes_of({graph.element(reader)}, Op::load)) {
      const Range channels = load.arg(channel_axis).range();
      if (channels.least < 0 || channels.most >= graph.shape(result)[channel_axis]) return {};
      reads.push_back({channels.least, channels.most + 1, *parameters, {reader}});
    }
  }
  std::ranges::sort(reads, {}, &Part::first);
  std::vector<Part> parts;
  for (const Part& read : reads) {
    if (!parts.empty() && read.first <= parts.back().end && read.parameters == parts.back().parameters) {
      parts.back().end = std::max(parts.back().end, read.end);
      parts.back().readers.push_back(read.readers[0]);
    } else if (parts.empty() || read.first >= parts.back().end) {
      parts.push_back(read);
    } else {
      return {};
    }
  }
  return parts;
}

class PartBuilder {
 public:
  PartBuilder(const Graph& old, Rebuilder& rebuilder, const Layer& layer, Part& part)
      : old_(old), rebuilder_(rebuilder), layer_(layer), part_(part) {}

  void copy_layer() {
    for (const auto& [id, channel_axis] : layer_.channel_axes) {
      Node node = old_[id];
      const Exprs index = narrow(node.type.shape, channel_axis);
      rebuilder_.graph().set_origin(node.origin);
      const ValueId copy =
          node.is_product() ? rebuilder_.graph().add_copy(node, {rebuilder_.new_id(node.inputs[0]), weights_of(node)})
                            : rebuilder_.compute(node.type, translate(substitute(old_.element(id), index)));
      part_.copies[id] = rebuilder_.traced(copy, id, index);
    }
  }

  // As Rebuilder::translate, but the layer's nodes are read from this part.
  Expr translate(const Expr& value) const {
    return rewrite(value, [&](const Expr& load) -> std::optional<Expr> {
      if (load.op() != Op::load) return std::nullopt;
      Exprs index = load.args();
      const auto copy = part_.copies.find(load.number());
      if (copy == part_.copies.end()) return rebuilder_.at(rebuilder_.new_id(load.number()), index);
      Expr& channel = index[layer_.channel_axes.at(copy->first)];
      channel = channel - part_.first;
      return rebuilder_.at(copy->second, index);
    });
  }

 private:
  // Cuts the shape down to the part, and gives each remaining element's former index.
  Exprs narrow(Shape& shape, size_t along) const {
    shape[along] = part_.end - part_.first;
    Exprs index = axes_of(shape);
    index[along] = index[along] + part_.first;
    return index;
  }

  ValueId weights_of(const Node& product) {
    TensorType type = old_[product.inputs[1]].type;
    const Exprs index = narrow(type.shape, product.as<node::MatMul>() != nullptr ? 2 : 0);
    return rebuilder_.compute(type, rebuilder_.at(rebuilder_.new_id(product.inputs[1]), index));
  }

  const Graph& old_;
  Rebuilder& rebuilder_;
  const Layer& layer_;
  Part& part_;
};

}  // namespace

TracedGraph with_filters_split(const TracedGraph& old, const FusionPolicy& policy, std::vector<MadeFusion>& made) {
  const Graph& graph = old.graph;
  const LevelDemand demand(graph);
  std::map<ValueId, Layer> layers;  // by result
  for (const FusedProduct& fused : fuse_epilogues(graph, Folding::any)) {
    std::optional<Layer> layer = can_be_split(graph, graph[fused.product]) ? layer_of(graph, fused) : std::nullopt;
    const std::optional<Trace>& trace = old.traces[fused.product];
    if (!layer || !trace || !policy.allows({FusionRule::filter_split, trace->value})) continue;
    layer->parts = parts_of(graph, demand, fused.result(), layer->channel_axes.at(fused.result()));
    if (layer->parts.size() < 2 || layer->parts.size() > kMostParts) continue;
    made.push_back({{FusionRule::filter_split, trace->value}, {trace->value}});
    layers.emplace(fused.result(), std::move(*layer));
  }
  if (layers.empty()) return old;

  Rebuilder rebuilder(old);
  std::map<ValueId, PartBuilder> part_read_by;
  rebuilder.for_each_node([&](ValueId id) -> std::optional<ValueId> {
    if (const auto part = part_read_by.find(id); part != part_read_by.end()) {
      const node::Compute& reader = *graph[id].as<node::Compute>();
      return rebuilder.compute(graph[id].type, part->second.translate(reader.value), reader.reduced);
    }
    const auto layer = layers.find(id);
    if (layer == layers.end()) return rebuilder.copy(id);
    for (Part& part : layer->second.parts) {
      PartBuilder builder(graph, rebuilder, layer->second, part);
      builder.copy_layer();
      for (const ValueId reader : part.readers) part_read_by.emplace(reader, builder);
    }
    return std::nullopt;
  });
  return rebuilder.finish();
}

}  // namespace convtune
