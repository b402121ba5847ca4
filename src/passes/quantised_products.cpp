#include "passes/quantised_products.hpp"

#include <algorithm>

#include "ir/quantisation.hpp"
#include "ir/walk.hpp"
#include "passes/epilogues.hpp"
#include "problem/product_problem.hpp"

namespace convtune {
namespace {

// A product of levels is at most 2^14, so a longer sum could overflow s32.
constexpr i64 kDeepestIntegerSum = (i64{1} << 17) - 1;

// One of a product's operands as the tensor cores take it: u8 levels and their zero point move down to s8.
struct LevelOperand {
  DataType dtype;
  Expr level;
  i64 zero_point;
  Expr scale;
};

std::optional<LevelOperand> level_operand(const Graph& graph, ValueId id) {
  const std::optional<Dequantisation> found = dequantisation_behind(graph, graph.at(id, axes_of(graph.shape(id))));
  if (!found) return std::nullopt;
  if (found->dtype() != DataType::u8) return {{found->dtype(), found->level, found->zero_point, found->scale}};
  return {{DataType::s8, found->level - kUnsignedOffset, found->zero_point - kUnsignedOffset, found->scale}};
}

class QuantisedProduct {
 public:
  QuantisedProduct(const Graph& old, ValueId id, Rebuilder& rebuilder) : old_(old), id_(id), rebuilder_(rebuilder) {}

  bool is_possible() const {
    if (!a_ || !b_ || a_->dtype != b_->dtype || b_->zero_point != 0 || a_->scale.axes() != 0) return false;
    const bool scatters = convolution_ != nullptr && convolution_->transposed;
    // Grouped transposed weights have no axis that runs over all the filters.
    const std::uint64_t filters = scatters && convolution_->groups > 1 ? 0 : std::uint64_t{1} << filter_axis();
    if ((b_->scale.axes() & ~filters) != 0 || (a_->dtype == DataType::s8 && depth() > kDeepestIntegerSum)) return false;
    // Each output of a transposed convolution meets other taps, and so would need a correction of its own.
    const Range levels = range_of(DataType::s8);
    return a_->zero_point == 0 || (!scatters && old_[product_.inputs[1]].is_constant &&
                                   a_->zero_point >= levels.least && a_->zero_point <= levels.most);
  }

  ValueId build() {
    Node product = product_;
    product.type.dtype = DataType::f32;
    const bool widens = has_few_channels();
    const i64 zero_point = widens ? 0 : a_->zero_point;
    const auto operand = [&](const LevelOperand& levels, const Shape& shape) {
      return rebuilder_.compute(
          {widens ? DataType::f16 : levels.dtype, shape},
          rebuilder_.translate(widens ? dequantise(levels.level, levels.zero_point, 1.0) : levels.level));
    };
    ValueId input = operand(*a_, old_.shape(product_.inputs[0]));
    if (convolution_ != nullptr && zero_point != 0) input = padded(input, std::get<node::Convolution>(product.op));
    const ValueId weights = operand(*b_, b_shape_);
    const Exprs index = axes_of(product_.type.shape);
    const ValueId sums = rebuilder_.traced(graph_.add_copy(product, {input, weights}), id_, index);

    Expr sum = graph_.at(sums, index);
    if (zero_point != 0) sum = sum - filter_totals(weights, index) * zero_point;
    const Expr scale = a_->scale * substitute(b_->scale, Exprs(b_shape_.size(), index[channel_axis_of(product_)]));
    return rebuilder_.compute(product_.type, sum * rebuilder_.translate(scale));
  }

 private:
  size_t filter_axis() const { return convolution_ == nullptr ? 2 : convolution_->transposed ? 1 : 0; }
  i64 depth() const { return convolution_ == nullptr ? b_shape_[1] : elements_of(b_shape_) / b_shape_[filter_axis()]; }

  // An image's few bytes would leave the 8-bit kernels' loads nearly empty. Its levels are exact in f16 too, where the
  // zero point can be taken off first.
  bool has_few_channels() const {
    return convolution_ != nullptr && !convolution_->transposed && convolution_->groups == 1 && b_shape_[1] < 8 &&
           depth() <= kDeepestExactSum;
  }

  // Kernels pad with level 0, and the model with the zero point. So the padding moves from the window to the tensor.
  ValueId padded(ValueId input, node::Convolution& convolution) {
    const TensorType given = graph_[input].type;
    Shape shape = given.shape;
    Exprs index = axes_of({shape[0], shape[1]});
    for (Axis& window : convolution.axes) {
      const size_t along = index.size();
      shape[along] = window.size += window.pad_begin + window.pad_end;
      index.push_back(axis(along, window.size) - window.pad_begin);
      window.pad_begin = window.pad_end = 0;
    }
    return rebuilder_.compute({given.dtype, shape},
                              select(in_range(index, given.shape), rebuilder_.at(input, index), a_->zero_point));
  }

  // The sum of the weights that the product's element at `index` meets.
  Expr filter_totals(ValueId weights, const Exprs& index) {
    if (convolution_ == nullptr) {
      const Exprs at = axes_of({b_shape_[0], b_shape_[2], b_shape_[1]});
      const Expr total = apply(Op::sum, {rebuilder_.at(weights, {at[0], at[2], at[1]})});
      return graph_.at(rebuilder_.compute({DataType::s32, {b_shape_[0], b_shape_[2]}}, total, {b_shape_[1]}),
                       {index[0], index[2]});
    }
    const Expr total = apply(Op::sum, {rebuilder_.at(weights, axes_of(b_shape_))});
    return graph_.at(rebuilder_.compute({DataType::s32, {b_shape_[0]}}, total, {b_shape_.begin() + 1, b_shape_.end()}),
                     {index[1]});
  }

  const Graph& old_;
  ValueId id_;
  Rebuilder& rebuilder_;
  Graph& graph_ = rebuilder_.graph();
  const Node& product_ = old_[id_];
  const node::Convolution* convolution_ = product_.as<node::Convolution>();
  const Shape& b_shape_ = old_.shape(product_.inputs[1]);
  const std::optional<LevelOperand> a_ = level_operand(old_, product_.inputs[0]);
  const std::optional<LevelOperand> b_ = level_operand(old_, product_.inputs[1]);
};

}  // namespace

TracedGraph with_quantised_products(const TracedGraph& old) {
  Rebuilder rebuilder(old);
  rebuilder.for_each_node([&](ValueId id) {
    if (!old.graph[id].is_product() || old.graph[id].is_constant) return rebuilder.copy(id);
    QuantisedProduct product(old.graph, id, rebuilder);
    return product.is_possible() ? product.build() : rebuilder.copy(id);
  });
  return rebuilder.finish();
}

}  // namespace convtune
