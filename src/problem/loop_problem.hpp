#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/loop_nest.hpp"

namespace convtune {

enum class Reduction { none, sum, mean, max, min };

// A map or a reduction as a user states it, with --map, --reduce, --axes and --shapes.
struct LoopStatement {
  struct Input {
    std::string name;
    Shape shape;

    bool operator==(const Input&) const = default;
  };

  std::string expression;     // with standard spacing
  std::vector<Input> inputs;  // in the order in which the expression first names them
  Reduction reduction = Reduction::none;
  std::vector<i64> axes{};  // that are reduced, ascending, of the shape that the inputs broadcast to
  DataType dtype = DataType::f16;
  DataType out_dtype = DataType::f16;

  bool operator==(const LoopStatement&) const = default;
};

// A map, a reduction, a pool, a norm or a softmax. Its buffers are tensor_buffer(0), tensor_buffer(1), ...: the nest's
// inputs, then its outputs.
struct LoopProblem {
  LoopNest nest;
  std::optional<LoopStatement> statement{};  // that the nest was built from; a model's kernels have none

  bool reduces() const { return !nest.reduced.empty(); }
  std::vector<DataType> types() const;  // of each buffer
  Size tensor_bytes() const;
  double flops() const { return nest.flops(); }
  double least_traffic_bytes() const { return nest.least_traffic_bytes(); }

  bool operator==(const LoopProblem&) const = default;
};

// As for any Problem.
void check(const LoopProblem& problem);
std::string canonical_key(const LoopProblem& problem);
std::string to_flags(const LoopProblem& problem);
void to_json(Json& json, const LoopProblem& problem);
void from_json(const Json& json, LoopProblem& problem);

}  // namespace convtune
