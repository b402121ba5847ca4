#include "passes/call_survey.hpp"

#include <algorithm>

namespace convtune {

CallSurvey::CallSurvey(const GraphWithCalls& given) : given_(given), users_(users_of(given.traced.graph)) {
  for (ValueId id = 0; id < graph().size(); ++id) {
    if (graph()[id].as<node::Call>() == nullptr || users_[id].empty() || call(id).covers.empty()) continue;
    const auto* product = call(id).problem.as<ProductProblem>();
    if (product == nullptr || product->trans_a || product->gemm_batch != 1 || product->packed) continue;
    const std::optional<ValueId> bias = operand(id, Buffer::bias);
    if (product->operation != Operation::transposed && graph()[*operand(id, Buffer::b)].is_constant &&
        (!bias || graph()[*bias].is_constant)) {
      products_.push_back(id);
    }
  }
}

std::optional<ValueId> CallSurvey::imported(ValueId id) const {
  const std::optional<Trace>& trace = given_.traced.traces.at(id);
  return trace ? std::optional(trace->value) : std::nullopt;
}

std::optional<ValueId> CallSurvey::operand(ValueId call, Buffer buffer) const {
  const std::vector<Buffer>& buffers = this->call(call).inputs;
  const auto found = std::ranges::find(buffers, buffer);
  return found == buffers.end() ? std::nullopt : std::optional(graph()[call].inputs.at(found - buffers.begin()));
}

std::vector<ValueId> CallSurvey::readers(ValueId id) const {
  std::vector<ValueId> found;
  for (std::vector<ValueId> pending = users(id); !pending.empty();) {
    const ValueId user = pending.back();
    pending.pop_back();
    if (user < graph().size() && graph()[user].is_view()) {
      pending.insert(pending.end(), users(user).begin(), users(user).end());
    } else {
      found.push_back(user);
    }
  }
  return found;
}

ValueId CallSurvey::whole_source(ValueId id) const {
  if (!graph()[id].is_view()) return id;
  const Expr element = graph().element(id);
  const TensorType& own = graph()[id].type;
  const TensorType& source = graph()[element.number()].type;
  const bool is_whole =
      source.dtype == own.dtype && source.elements() == own.elements() &&
      in_range(element.args(), source.shape).as_integer() == 1 &&
      offset_of(element.args(), dense_strides(source.shape)) == offset_of(axes_of(own.shape), dense_strides(own.shape));
  return is_whole ? element.number() : id;
}

Strides planar_strides(const Shape& channels_last) {
  Shape planar = channels_last;
  std::rotate(planar.begin() + 1, planar.end() - 1, planar.end());
  Strides strides = dense_strides(planar);
  std::rotate(strides.begin() + 1, strides.begin() + 2, strides.end());
  return strides;
}

}  // namespace convtune
