#pragma once

#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "refit/outline.hpp"
#include "support/json.hpp"

namespace convtune {

// Makes ModelPlan::recipe. A pass must derive a weight from the imported constants by nodes: a constant that it adds
// itself is stored as it is, and no refit changes it.
class RecipeWriter {
 public:
  explicit RecipeWriter(const Graph& imported);

  // Takes a constant node of a lowered graph, and gives its number among the weights. Nodes that follow in the same
  // way from the same tensors get the same number.
  size_t add_weight(const Graph& lowered, ValueId weight);
  std::string text() const;

 private:
  // Passes copy a constant node but share its tensor, which therefore identifies it.
  using Tensor = std::shared_ptr<const HostTensor>;

  size_t source_number(const Node& node);

  Outline outline_;
  std::map<Tensor, std::vector<size_t>> uses_;
  std::map<Tensor, size_t> source_numbers_;
  std::map<std::string, size_t> weight_numbers_;
  Json sources_ = Json::array();
  Json weights_ = Json::array();
};

}  // namespace convtune
