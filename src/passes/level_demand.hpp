#pragma once

#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace convtune {

// How real values become levels.
struct QuantisationParameters {
  DataType dtype;
  double scale;
  i64 zero_point;

  auto operator<=>(const QuantisationParameters&) const = default;
};

// Finds the tensors that are only needed as levels. Views, concatenations and max pools pass a quantisation on to their
// inputs, since quantising before them gives the same levels.
class LevelDemand {
 public:
  explicit LevelDemand(const Graph& graph);

  // The quantisation that all that this node reads ends up in, if there is one.
  const std::optional<QuantisationParameters>& of_reader(ValueId id) const { return of_reader_.at(id); }
  // The one that all the tensor's readers share. Inputs and constants have none.
  const std::optional<QuantisationParameters>& of_tensor(ValueId id) const { return of_tensor_.at(id); }
  const std::vector<ValueId>& readers(ValueId id) const { return readers_.at(id); }

 private:
  std::vector<std::vector<ValueId>> readers_;
  std::vector<std::optional<QuantisationParameters>> of_reader_, of_tensor_;
};

// Whether the value is a load that never leaves its tensor.
bool is_plain_load(const Graph& graph, const Expr& value);

// If the node is a max pool, the load of its window's elements.
std::optional<Expr> max_pool_load(const Graph& graph, const Node& node);

}  // namespace convtune
