#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "plan/model_plan.hpp"
#include "support/json.hpp"

namespace convtune {

// How an engine's weights follow from its model's tensors.
class WeightRecipe {
 public:
  // One of the model's tensors, or a table that the compiler made.
  struct Source {
    std::string name;
    TensorType type;
    std::vector<size_t> uses;           // places in Outline::uses
    std::optional<std::string> stored;  // the bytes of a table
  };

  // Throws BadInput if the engine has none.
  explicit WeightRecipe(const ModelPlan& plan);

  const std::vector<std::string>& outline() const { return outline_; }  // the model's Outline::hashes
  const std::vector<Source>& sources() const { return sources_; }
  const std::vector<size_t>& sources_of(size_t weight) const { return weights_.at(weight).sources; }

  // `bytes_of` gives the values of each of sources_of(weight), in C order. Throws BadInput, naming a node, if a value
  // is too large for the weight's type.
  HostTensor pack(size_t weight, const std::function<std::string(size_t source)>& bytes_of) const;

 private:
  struct Weight {
    TensorType type;
    std::vector<size_t> sources;
    std::shared_ptr<const Json> nodes;
  };

  std::vector<std::string> outline_;
  std::vector<Source> sources_;
  std::vector<Weight> weights_;
};

}  // namespace convtune
