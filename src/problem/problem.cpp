#include "problem/problem.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "support/error.hpp"

namespace convtune {

const ProductProblem& Problem::product() const {
  if (const auto* found = as<ProductProblem>()) return *found;
  throw BadInput(fmt::format("this applies only to a convolution or a GEMM, not to {}", to_flags(*this)));
}

ProductProblem& Problem::product() { return const_cast<ProductProblem&>(std::as_const(*this).product()); }

i64 Problem::batch() const { return as<ProductProblem>() != nullptr ? product().batch : 1; }

Problem Problem::with_batch(i64 batch) const {
  Problem resized = *this;
  if (as<ProductProblem>() != nullptr) resized.product().batch = batch;
  return resized;
}

std::vector<DataType> Problem::types() const {
  return visit([](const auto& kind) { return kind.types(); });
}

DataType Problem::arithmetic_type() const { return as<LoopProblem>() != nullptr ? DataType::f32 : types().front(); }

i64 Problem::tensor_bytes() const {
  return visit([](const auto& kind) { return kind.tensor_bytes(); });
}

double Problem::flops() const {
  return visit([](const auto& kind) { return kind.flops(); });
}

double Problem::least_traffic_bytes() const {
  return visit([](const auto& kind) { return kind.least_traffic_bytes(); });
}

void check(const Problem& problem) {
  problem.visit([](const auto& kind) { check(kind); });
}

std::string canonical_key(const Problem& problem) {
  return problem.visit([](const auto& kind) { return canonical_key(kind); });
}

std::string to_flags(const Problem& problem) {
  return problem.visit([](const auto& kind) { return to_flags(kind); });
}

bool flags_can_state(const Problem& problem) {
  if (const auto* loops = problem.as<LoopProblem>()) return loops->statement.has_value();
  return problem.as<ProductProblem>() != nullptr && !problem.product().is_fused_in_model();
}

void to_json(Json& json, const Problem& problem) {
  problem.visit([&](const auto& kind) { to_json(json, kind); });
}

void from_json(const Json& json, Problem& problem) {
  try {
    const std::string op = json.at("op").get<std::string>();
    if (op == "attention") {
      problem = json.get<AttentionProblem>();
    } else if (op == "chain") {
      problem = json.get<ChainProblem>();
    } else {
      problem = op == "map" || op == "reduce" ? Problem(json.get<LoopProblem>()) : Problem(json.get<ProductProblem>());
    }
  } catch (const Json::exception& error) {
    throw BadInput(fmt::format("this JSON does not describe a problem: {}", error.what()));
  }
}

}  // namespace convtune
