#include "refit/node_json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ir/expr_text.hpp"
#include "ir/walk.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

// Building the expression again with other numbers would also simplify it again, so its stored form is edited.
template <class Renumber>
Json with_loads_renumbered(Json exprs, const Renumber& renumber) {
  for (Json& item : exprs) {
    if (item.at(0) == to_string(Op::load)) item.at(1) = renumber(item.at(1).get<size_t>());
  }
  return exprs;
}

ValueId add_compute_from_json(Graph& graph, const Json& json, const std::vector<ValueId>& inputs) {
  const Json stored = with_loads_renumbered(json.at("value"), [&](size_t place) { return inputs.at(place); });
  const Expr value = exprs_from_json(stored).at(0);
  for (const Expr& load : nodes_of({value}, Op::load)) {
    const TensorType& type = graph[load.number()].type;
    if (load.args().size() != type.rank()) throw BadInput("a stored expression does not fit its tensors");
  }
  return graph.add_compute(type_from_json(json), value, json.at("reduced").get<Shape>());
}

}  // namespace

Json type_json(const TensorType& type) { return {{"dtype", to_string(type.dtype)}, {"shape", type.shape}}; }

TensorType type_from_json(const Json& json) {
  TensorType type{data_type_named(json.at("dtype").get<std::string>()), json.at("shape").get<Shape>()};
  check_shape(type.shape);
  return type;
}

Json node_json(const Node& node) {
  Json json = type_json(node.type);
  if (const auto* compute = node.as<node::Compute>()) {
    json["op"] = "compute";
    json["reduced"] = compute->reduced;
    json["value"] = with_loads_renumbered(exprs_to_json({compute->value}), [&](ValueId input) {
      return std::ranges::find(node.inputs, input) - node.inputs.begin();
    });
  } else if (const auto* concat = node.as<node::Concat>()) {
    json["op"] = "concat";
    json["axis"] = concat->axis;
  } else if (const auto* convolution = node.as<node::Convolution>()) {
    json["op"] = "convolution";
    json["groups"] = convolution->groups;
    json["transposed"] = convolution->transposed;
    for (const Axis& axis : convolution->axes) {
      json["axes"].push_back({axis.stride, axis.dilation, axis.pad_begin, axis.pad_end, axis.output_pad});
    }
  } else if (node.as<node::MatMul>() != nullptr) {
    json["op"] = "matmul";
  }
  return json;
}

ValueId add_from_json(Graph& graph, const Json& json, const std::vector<ValueId>& inputs) {
  const auto op = json.at("op").get<std::string>();
  if (op == "compute") return add_compute_from_json(graph, json, inputs);
  if (op == "concat") return graph.add_concat(inputs, json.at("axis").get<size_t>());
  if (op == "matmul") return graph.add_matmul(inputs.at(0), inputs.at(1));
  node::Convolution convolution{{}, json.at("groups").get<i64>(), json.at("transposed").get<bool>()};
  for (const Json& axis : json.at("axes")) {
    convolution.axes.push_back({.stride = axis.at(0),
                                .dilation = axis.at(1),
                                .pad_begin = axis.at(2),
                                .pad_end = axis.at(3),
                                .output_pad = axis.at(4)});
  }
  return graph.add_convolution(inputs.at(0), inputs.at(1), std::move(convolution));
}

}  // namespace convtune
