#include "problem/loop_problem.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "plan/launch_plan.hpp"
#include "problem/loop_statement.hpp"
#include "support/error.hpp"
#include "support/hash.hpp"

namespace convtune {
namespace {

// "reduce f16 6272 over 768"
std::string outline_of(const LoopProblem& problem) {
  const LoopNest& nest = problem.nest;
  const std::string rows = nest.parallel.empty() ? "1" : fmt::format("{}", fmt::join(nest.parallel, "x"));
  return fmt::format("{} {} {}{}", problem.reduces() ? "reduce" : "map", to_string(nest.outputs.at(0).dtype), rows,
                     problem.reduces() ? fmt::format(" over {}", fmt::join(nest.reduced, "x")) : "");
}

}  // namespace

std::vector<DataType> LoopProblem::types() const {
  std::vector<DataType> all;
  for (const LoopNest::Input& input : nest.inputs) all.push_back(input.dtype);
  for (const LoopNest::Output& output : nest.outputs) all.push_back(output.dtype);
  return all;
}

Size LoopProblem::tensor_bytes() const {
  Size bytes = 0;
  for (const LoopNest::Input& input : nest.inputs) bytes += input.elements * size_of(input.dtype);
  for (const LoopNest::Output& output : nest.outputs) bytes += output.elements * size_of(output.dtype);
  return bytes;
}

void check(const LoopProblem& problem) {
  check(problem.nest);
  if (problem.types().size() > kMostTensors) {
    throw BadInput(fmt::format("a kernel may have {} tensors, and this has {}", kMostTensors, problem.types().size()));
  }
}

std::string canonical_key(const LoopProblem& problem) {
  // Not from the nest, whose normal form a later release may improve.
  if (problem.statement) return Json(*problem.statement).dump();
  return fmt::format("{} {}", outline_of(problem), hash_hex(Json(problem.nest).dump()));
}

std::string to_flags(const LoopProblem& problem) {
  if (problem.statement) return to_flags(*problem.statement);
  return fmt::format("{} (#{:.8})", outline_of(problem), hash_hex(Json(problem.nest).dump()));
}

void to_json(Json& json, const LoopProblem& problem) {
  if (problem.statement) return to_json(json, *problem.statement);
  json = {{"op", problem.reduces() ? "reduce" : "map"}, {"loops", problem.nest}};
}

void from_json(const Json& json, LoopProblem& problem) {
  problem = json.contains("loops") ? LoopProblem{json["loops"].get<LoopNest>()} : stated_loops_from(json);
  check(problem);
}

}  // namespace convtune
