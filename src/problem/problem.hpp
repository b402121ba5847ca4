#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "problem/attention.hpp"
#include "problem/chain.hpp"
#include "problem/loop_problem.hpp"
#include "problem/product_problem.hpp"

namespace convtune {

// One kernel's job: what is tuned, stored and exported.
class Problem {
 public:
  using Kinds = std::variant<ProductProblem, LoopProblem, AttentionProblem, ChainProblem>;

  Problem() = default;
  template <class Kind>
  requires std::is_constructible_v<Kinds, Kind> Problem(Kind kind)  // NOLINT(google-explicit-constructor)
      : kind_(std::move(kind)) {}

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind_);
  }
  template <class Visitor>
  auto visit(const Visitor& visitor) const {
    return std::visit(visitor, kind_);
  }

  // For code that only a convolution or a GEMM can use. These throw BadInput for any other problem.
  const ProductProblem& product() const;
  ProductProblem& product();

  // N, or a GEMM's M. Other problems have no batch that can change, and count as having 1.
  i64 batch() const;
  Problem with_batch(i64 batch) const;

  // Whether some of its sizes are known only at run time. Only compiling a model for a range makes such problems.
  bool varies() const;

  std::vector<DataType> types() const;  // that its kernels must be able to read and write
  DataType arithmetic_type() const;     // whose rate bounds its flops
  Size tensor_bytes() const;            // all of them together
  double flops() const;
  double least_traffic_bytes() const;  // each value that is needed read once, each output written once

  friend bool operator==(const Problem& a, const Problem& b) { return a.kind_ == b.kind_; }

 private:
  Kinds kind_;
};

// With other sizes in place of those that vary. A loop nest keeps its form.
Problem with_sizes(const Problem& problem, const SizeValues& values);

// Throws BadInput unless the problem is well formed.
void check(const Problem& problem);

// Equal problems have equal keys, in every release.
std::string canonical_key(const Problem& problem);

// The command-line flags that state the problem, defaults left out. What no flag can state is described in brackets.
std::string to_flags(const Problem& problem);

// Whether to_flags gives something that can be typed.
bool flags_can_state(const Problem& problem);

void to_json(Json& json, const Problem& problem);
void from_json(const Json& json, Problem& problem);  // throws BadInput

}  // namespace convtune
