#include "problem/problem.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/error.hpp"

namespace convtune {
namespace {

struct SizeChange {
  const SizeValues& values;

  void operator()(Size& size) const { size = substitute(size, values); }
  void operator()(Axis& axis) const { (*this)(axis.size); }
  void operator()(LoopProblem& problem) const { problem.nest = with_sizes(problem.nest, values); }

  void operator()(ProductProblem& problem) const {
    for (Size* size : {&problem.batch, &problem.channels, &problem.filters, &problem.gemm_batch}) (*this)(*size);
    std::ranges::for_each(problem.axes, *this);
  }

  void operator()(ChainProblem& problem) const {
    std::ranges::for_each(problem.layers, *this);
    if (problem.shortcut) (*this)(*problem.shortcut);
    std::ranges::for_each(problem.pool, *this);
  }

  void operator()(AttentionProblem& problem) const {
    for (Size* size : {&problem.batch, &problem.heads, &problem.queries, &problem.keys}) (*this)(*size);
    for (RowStrides* strides : {&problem.query_strides, &problem.key_strides, &problem.value_strides,
                                &problem.output_strides, &problem.mask_strides}) {
      for (Size* stride : {&strides->batch, &strides->head, &strides->row}) (*this)(*stride);
    }
  }
};

}  // namespace

const ProductProblem& Problem::product() const {
  if (const auto* found = as<ProductProblem>()) return *found;
  throw BadInput(fmt::format("this applies only to a convolution or a GEMM, not to {}", to_flags(*this)));
}

ProductProblem& Problem::product() { return const_cast<ProductProblem&>(std::as_const(*this).product()); }

i64 Problem::batch() const { return as<ProductProblem>() != nullptr ? i64{product().batch} : 1; }

Problem Problem::with_batch(i64 batch) const {
  Problem resized = *this;
  if (as<ProductProblem>() != nullptr) resized.product().batch = batch;
  return resized;
}

bool Problem::varies() const {
  const auto* loops = as<LoopProblem>();
  return tensor_bytes().varies() || (loops != nullptr && (convtune::varies(loops->nest.extents()) ||
                                                          std::ranges::any_of(loops->nest.roots(), &Expr::varies)));
}

std::vector<DataType> Problem::types() const {
  return visit([](const auto& kind) { return kind.types(); });
}

DataType Problem::arithmetic_type() const { return as<LoopProblem>() != nullptr ? DataType::f32 : types().front(); }

Size Problem::tensor_bytes() const {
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

Problem with_sizes(const Problem& problem, const SizeValues& values) {
  return problem.visit([&](auto kind) {
    SizeChange{values}(kind);
    return Problem(std::move(kind));
  });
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
