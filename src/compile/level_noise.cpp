#include "compile/level_noise.hpp"

#include <cmath>

#include "ir/quantisation.hpp"

namespace convtune {
namespace {

// From -1/4 to 1/4. Squaring modulo a prime scatters neighbouring elements.
Expr dither_at(const Shape& shape, ValueId id) {
  constexpr i64 kPrime = 32749;
  const Expr place = modulo(offset_of(axes_of(shape), dense_strides(shape)) + 7919 * static_cast<i64>(id), kPrime);
  return to_real(modulo(modulo(place * place, kPrime) * 12289, kPrime)) / (2.0 * kPrime) - 0.25;
}

}  // namespace

bool quantises_values(const Graph& graph) {
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is_constant && as_quantisation(graph[id])) return true;
  }
  return false;
}

Graph dithered(const Graph& graph) {
  Graph copy;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    copy.set_origin(node.origin);
    const auto* compute = node.as<node::Compute>();
    if (const std::optional<Quantisation> found = node.is_constant ? std::nullopt : as_quantisation(node)) {
      const DataType dtype = node.type.dtype;
      // The levels of a float lie further apart, the larger it is.
      const Expr spacing = dtype == DataType::s8 ? 1.0 : found->steps * (dtype == DataType::e4m3 ? 0x1p-4 : 0x1p-3);
      const Expr steps = found->steps + spacing * dither_at(node.type.shape, id);
      copy.add_compute(node.type, quantise(steps, found->zero_point, dtype));
    } else if (compute != nullptr) {
      copy.add_compute(node.type, compute->value, compute->reduced);
    } else {
      copy.add_copy(node, node.inputs);
    }
  }
  for (const Graph::Output& output : graph.outputs()) copy.add_output(output.name, output.value);
  return copy;
}

double level_spacing(const Graph& graph, ValueId id) {
  if (graph.dtype(id) == DataType::s8 || graph.dtype(id) == DataType::u8) return 1;
  const std::optional<Dequantisation> found = dequantisation_behind(graph, graph.at(id, axes_of(graph.shape(id))));
  return found && !is_real(found->dtype()) ? std::abs(found->scale.as_real().value_or(0)) : 0;
}

}  // namespace convtune
