#include "passes/calls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "ir/linear.hpp"
#include "ir/quantisation.hpp"
#include "ir/values.hpp"
#include "ir/walk.hpp"
#include "passes/attention.hpp"
#include "passes/epilogues.hpp"
#include "passes/packed_operand.hpp"
#include "reference/interpreter.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

// A scale that is further than this from 1 could push 16-bit weights out of their range, so it stays in f32.
constexpr double kLargestFoldedScale = 64;

// About four microseconds on the largest GPUs.
constexpr double kShortFlops = 1.5e9;
constexpr double kShortBytes = 10e6;

using AxisOrder = std::vector<size_t>;

AxisOrder channels_last_order(size_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

AxisOrder matrix_order(bool transposed) { return transposed ? AxisOrder{0, 2, 1} : AxisOrder{0, 1, 2}; }

// A tensor with its axes in another order.
struct Reordered {
  Reordered(const Shape& logical, const AxisOrder& order) : index(order.size()) {
    for (const size_t from : order) {
      index[from] = axis(shape.size(), logical[from]);
      shape.push_back(logical[from]);
    }
  }

  Shape shape;
  Exprs index;  // into the tensor as it was, by the new axes
};

// Turns one fused product of the old graph into a Call of the new one.
class CallBuilder {
 public:
  CallBuilder(const Graph& old, const FusedProduct& fused, const Precision& precision, Rebuilder& rebuilder)
      : old_(old), fused_(fused), rebuilder_(rebuilder) {
    const bool is_exact =
        product_.as<node::MatMul>() != nullptr ? precision.exact_matmuls : precision.exact_convolutions;
    problem_.dtype =
        operand_type_ == DataType::f32 && precision.tf32_products && !is_exact ? DataType::tf32 : operand_type_;
    problem_.out_dtype = old.dtype(fused.result());
    problem_.epilogue = fused.epilogue;
    product_.as<node::MatMul>() != nullptr ? describe_matmul() : describe_convolution();
  }

  // Returns the view that stands for the epilogue's result.
  ValueId build(std::vector<KernelCall>& calls) {
    const Reordered a(old_.shape(product_.inputs[0]), a_order_);
    const Reordered b(old_.shape(product_.inputs[1]), b_order_);
    const Reordered out(product_.type.shape, out_order_);
    const ValueId input = add_operand(Buffer::a, {operand_type_, a.shape}, operand_at(0, a.index));
    rebuilder_.traced(input, product_.inputs[0], a.index);
    Expr weight = operand_at(1, b.index);
    if (const std::optional<PackedOperand> packed = packed_operand(problem_, weight, rebuilder_)) {
      problem_.packed = packed->format;
      buffers_.push_back(Buffer::b);
      operands_.push_back(packed->bytes);
    } else {
      if (can_fold_scale(weight)) {
        weight = weight * per_channel(*fused_.scale, channel_of_weight(b.index));
        problem_.epilogue.scale = false;
      }
      add_operand(Buffer::b, {operand_type_, b.shape}, weight);
    }
    if (problem_.bias_elements() != 0) add_scale_and_bias();
    if (fused_.residual) {
      add_operand(Buffer::residual, {problem_.out_dtype, out.shape},
                  rebuilder_.translate(substitute(*fused_.residual, out.index)));
    }
    const auto is_constant = [&](Buffer buffer) {
      const auto found = std::ranges::find(buffers_, buffer);
      return found == buffers_.end() || rebuilder_.graph()[operands_[found - buffers_.begin()]].is_constant;
    };
    at_place(fmt::format("node '{}'", product_.origin), [&] { check(problem_); });
    // A long kernel would gain nothing, and no longer share its trials with the same layer on the command line.
    problem_.constant_weights = is_constant(Buffer::b) && is_constant(Buffer::bias) && is_short(problem_);

    Graph& graph = rebuilder_.graph();
    graph.set_origin(product_.origin);
    const ValueId call = graph.add_call({problem_.out_dtype, out.shape}, operands_, calls.size());
    calls.push_back({problem_, buffers_});
    const Exprs result_index = substitute(fused_.result_index, out.index);
    rebuilder_.traced(call, fused_.result(), result_index);
    for (const ValueId part : {fused_.product, fused_.result()}) {
      if (const std::optional<Trace>& trace = rebuilder_.old_trace(part)) calls.back().covers.push_back(trace->value);
    }
    const Exprs& source = fused_.source_index;
    Exprs index;
    for (const size_t from : out_order_) index.push_back(source[from]);
    return rebuilder_.compute(old_[fused_.result()].type, graph.at(call, index));
  }

 private:
  Expr operand_at(size_t which, const Exprs& index) const {
    return rebuilder_.at(rebuilder_.new_id(product_.inputs[which]), index);
  }

  void describe_convolution() {
    const auto& convolution = *product_.as<node::Convolution>();
    problem_.operation = convolution.transposed ? Operation::transposed : Operation::fprop;
    problem_.batch = product_.type.shape[0];
    problem_.channels = old_.shape(product_.inputs[0])[1];
    problem_.filters = product_.type.shape[1];
    problem_.groups = convolution.groups;
    problem_.axes = convolution.axes;
    a_order_ = b_order_ = out_order_ = channels_last_order(product_.type.rank());
  }

  // Whether a matrix is a view in which neighbours in memory lie down its columns.
  bool lies_by_columns(size_t which) const {
    const Expr element = operand_at(which, axes_of(old_.shape(product_.inputs[which])));
    if (element.op() != Op::load) return false;
    const Expr offset = offset_of(element.args(), dense_strides(rebuilder_.graph().shape(element.number())));
    const Node& source = rebuilder_.graph()[element.number()];
    // The layouts of other nodes are still open, and a map can write its result in the order that is best.
    const bool is_laid_out = source.as<node::Input>() != nullptr || source.as<node::Call>() != nullptr;
    return is_laid_out && Linear(offset).factor_of(axis(1, old_.shape(product_.inputs[which])[1])) == 1;
  }

  void describe_matmul() {
    problem_.operation = Operation::gemm;
    problem_.axes.clear();
    problem_.gemm_batch = product_.type.shape[0];
    problem_.batch = product_.type.shape[1];
    problem_.filters = product_.type.shape[2];
    problem_.channels = old_.shape(product_.inputs[0])[2];
    problem_.trans_a = lies_by_columns(0);
    // Every family reads [N][K] at full speed, in every type.
    problem_.trans_b = old_[product_.inputs[1]].is_constant || lies_by_columns(1);
    a_order_ = matrix_order(problem_.trans_a);
    b_order_ = matrix_order(problem_.trans_b);
    out_order_ = matrix_order(false);
  }

  Expr per_channel(const Expr& old_value, const Expr& channel) const {
    return rebuilder_.translate(substitute(old_value, Exprs(product_.type.rank(), channel)));
  }

  Expr channel_of_weight(const Exprs& index) const {
    if (problem_.is_gemm()) return index[2];
    if (problem_.operation == Operation::fprop) return index[0];
    return floor_div(index[0], problem_.group_channels()) * problem_.group_filters() + index[1];
  }

  // Weights are rounded only once, so a scale goes into them only while they are wider than the kernel's type.
  bool can_fold_scale(const Expr& weight) const {
    // Without a scale, the bias would have the output's type, which must then be wider than a level.
    if (!fused_.scale || !old_[product_.inputs[1]].is_constant || holds_levels(problem_.out_dtype)) return false;
    Graph& graph = rebuilder_.graph();
    const i64 channels = problem_.out_channels();
    const ValueId scale = graph.add_compute({DataType::f32, {channels}}, per_channel(*fused_.scale, axis(0, channels)));
    if (!graph[scale].is_constant || weight.op() != Op::load || size_of(weight.fields().dtype) < 4) return false;
    const std::shared_ptr<const HostTensor> values = ConstantFolder(graph).value(scale);
    double largest = 0;
    for (i64 i = 0; i < channels; ++i) largest = std::max(largest, std::abs(real_at(*values, i)));
    return largest <= kLargestFoldedScale && largest >= 1 / kLargestFoldedScale;
  }

  void add_scale_and_bias() {
    const Epilogue& epilogue = problem_.epilogue;
    const Shape shape = {epilogue.bias_tables(), problem_.out_channels()};
    const Exprs index = axes_of(shape);
    const Expr first = per_channel(epilogue.scale ? *fused_.scale : *fused_.bias, index[1]);
    const Expr last = per_channel(epilogue.bias ? *fused_.bias : *fused_.scale, index[1]);
    Expr value = select(less(index[0], 1), first, last);
    // Where the two are the rows of one table already, no kernel need copy them.
    if (const Graph& graph = rebuilder_.graph(); first.op() == Op::load && graph.shape(first.number()) == shape) {
      const auto row = [&](const Expr& which) { return graph.at(first.number(), {which, index[1]}); };
      if (first == row(0) && last == row(1)) value = row(index[0]);
    }
    add_operand(Buffer::bias, {problem_.bias_dtype(), shape}, value);
  }

  ValueId add_operand(Buffer buffer, const TensorType& type, const Expr& value) {
    buffers_.push_back(buffer);
    return operands_.emplace_back(rebuilder_.compute(type, value));
  }

  const Graph& old_;
  const FusedProduct& fused_;
  Rebuilder& rebuilder_;
  const Node& product_ = old_[fused_.product];
  const DataType operand_type_ = old_.dtype(product_.inputs[0]);
  ProductProblem problem_;
  AxisOrder a_order_, b_order_, out_order_;
  std::vector<ValueId> operands_;
  std::vector<Buffer> buffers_;
};

// The distance between the runs along the last axis, if they are evenly spaced.
std::optional<Size> pitch_of(const Shape& shape, const Strides& strides) {
  if (shape.back() != 1 && strides.back() != 1) return std::nullopt;
  std::optional<Size> pitch;
  Size runs = 1;
  for (size_t i = shape.size() - 1; i-- > 0; runs *= shape[i]) {
    if (shape[i] == 1) continue;
    pitch = pitch.value_or(strides[i]);
    if (strides[i] != *pitch * runs || !always_at_most(shape.back(), *pitch)) return std::nullopt;
  }
  return pitch.value_or(shape.back());
}

std::optional<Problem> chain_with_pitch(ChainProblem chain, Buffer buffer, i64 pitch) {
  using enum ChainTensor::Role;
  const std::vector<ChainTensor> tensors = chain.tensors();
  const ChainTensor& tensor = *std::ranges::find(
      tensors, buffer, [&](const ChainTensor& each) { return chain.buffer_of(each.role, each.layer); });
  ProductProblem& layer = tensor.role == shortcut_input ? *chain.shortcut : chain.layers[tensor.layer];
  if (tensor.role == shortcut_input || (tensor.role == input && !chain.planar_input && chain.pool.empty())) {
    layer.pitch.a = pitch;
  } else if (tensor.role == residual) {
    layer.pitch.residual = pitch;
  } else if (tensor.role == output && !chain.planar_output) {
    layer.pitch.out = pitch;
  } else {
    return std::nullopt;
  }
  return pitch_refusal(layer).empty() ? std::optional<Problem>(chain) : std::nullopt;
}

}  // namespace

bool is_short(const Problem& problem) {
  return problem.flops() < kShortFlops && problem.least_traffic_bytes() < kShortBytes;
}

GraphWithCalls with_products(GraphWithCalls given, const Precision& precision) {
  const TracedGraph& old = given.traced;
  const std::vector<FusedProduct> products = fuse_epilogues(old.graph, Folding::any);
  std::map<ValueId, const FusedProduct*> part_of;
  for (const FusedProduct& fused : products) {
    part_of[fused.product] = &fused;
    for (const ValueId folded : fused.folded) part_of[folded] = &fused;
  }
  Rebuilder rebuilder(old);
  rebuilder.for_each_node([&](ValueId id) -> std::optional<ValueId> {
    const auto found = part_of.find(id);
    if (found == part_of.end()) return rebuilder.copy(id);
    if (found->second->result() != id) return std::nullopt;
    return CallBuilder(old.graph, *found->second, precision, rebuilder).build(given.calls);
  });
  return {rebuilder.finish(), std::move(given.calls)};
}

std::optional<Problem> with_strides(Problem problem, Buffer buffer, const TensorType& type, const Strides& strides) {
  if (const auto* attention = problem.as<AttentionProblem>())
    return attention_with_strides(*attention, buffer, type.shape, strides);
  const std::optional<Size> pitch = pitch_of(type.shape, strides);
  if (!pitch) return std::nullopt;
  if (pitch == type.shape.back()) return problem;
  if (pitch->varies() || type.shape.back().varies()) return std::nullopt;
  if (const auto* chain = problem.as<ChainProblem>()) return chain_with_pitch(*chain, buffer, *pitch);
  ProductProblem product = *problem.as<ProductProblem>();
  if (buffer == Buffer::b || buffer == Buffer::bias) return std::nullopt;
  (buffer == Buffer::a ? product.pitch.a : buffer == Buffer::out ? product.pitch.out : product.pitch.residual) = *pitch;
  return pitch_refusal(product).empty() ? std::optional<Problem>(product) : std::nullopt;
}

}  // namespace convtune
