#include "passes/epilogues.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/quantisation.hpp"
#include "ir/values.hpp"
#include "ir/walk.hpp"
#include "passes/affine.hpp"
#include "passes/level_formula.hpp"
#include "passes/rebuilder.hpp"
#include "passes/views.hpp"
#include "problem/activation.hpp"

namespace convtune {
namespace {

constexpr size_t kMostFoldedNodes = 24;

// Follows the elementwise nodes after one product, with variable(0) for its sum and variable(1) for the residual.
class EpilogueSearch {
 public:
  EpilogueSearch(const Graph& graph, const std::vector<std::vector<ValueId>>& users, const std::vector<bool>& taken,
                 ValueId product, Folding folding)
      : graph_(graph), users_(users), taken_(taken), product_(product), folding_(folding) {
    region_[product] = {variable(0), axes_of(shape_), axes_of(shape_)};
  }

  FusedProduct run() {
    best_ = {.product = product_, .result_index = axes_of(shape_), .source_index = axes_of(shape_)};
    std::set<ValueId> frontier(users_[product_].begin(), users_[product_].end());
    while (!frontier.empty() && region_.size() <= kMostFoldedNodes) {
      const ValueId next = frontier.extract(frontier.begin()).value();
      if (next == graph_.size() || taken_[next] || !absorb(next)) break;
      // With no other user left waiting, the epilogue could end here.
      if (frontier.empty()) consider_ending_at(next);
      frontier.insert(users_[next].begin(), users_[next].end());
    }
    return best_;
  }

 private:
  struct Member {
    Expr value;
    Exprs index, source_index;                   // as in FusedProduct
    std::optional<Quantisation> quantisation{};  // if it holds levels; `value` is then the level, as a real
  };

  std::uint64_t channel_axis() const { return std::uint64_t{1} << channel_axis_of(graph_[product_]); }
  bool is_per_channel(const Expr& expr) const { return (expr.axes() & ~channel_axis()) == 0; }

  DataType operand_type() const { return graph_.dtype(graph_[product_].inputs[0]); }

  Size depth() const {
    return graph_[graph_[product_].inputs[1]].type.elements() / shape_[channel_axis_of(graph_[product_])];
  }

  bool is_own(ValueId id) const { return graph_[id].origin == graph_[product_].origin; }

  bool has_only_constants(const Expr& expr) const {
    return std::ranges::all_of(nodes_of({expr}, Op::load),
                               [&](const Expr& load) { return graph_[load.number()].is_constant; });
  }

  bool absorb(ValueId id) {
    const auto* compute = graph_[id].as<node::Compute>();
    const DataType dtype = graph_.dtype(id);
    std::optional<Quantisation> quantisation = folding_ == Folding::any ? as_quantisation(graph_[id]) : std::nullopt;
    if (compute == nullptr || !compute->reduced.empty() || (!quantisation && (!is_real(dtype) || is_float8(dtype))))
      return false;
    const Exprs loads = nodes_of({compute->value}, Op::load);
    const auto inner = std::ranges::find_if(loads, [&](const Expr& load) { return region_.contains(load.number()); });
    const std::optional<Exprs> inverse = inverse_of(inner->args(), graph_.shape(id), graph_.shape(inner->number()));
    if (!inverse) return false;
    const Exprs index = substitute(*inverse, region_.at(inner->number()).index);
    const bool keeps_order =
        offset_of(index, dense_strides(graph_.shape(id))) == offset_of(axes_of(shape_), dense_strides(shape_));
    if (folding_ == Folding::named && !keeps_order) return false;

    const Member& source_member = region_.at(inner->number());
    Expr own = quantisation ? quantisation->steps : compute->value;
    std::optional<Dequantisation> dequantisation;
    if (source_member.quantisation) {
      // Only a dequantisation may read levels, since a formula has no integers.
      dequantisation = as_dequantisation(own);
      if (!dequantisation || dequantisation->level != *inner || !dequantisation->scale.as_real()) return false;
      own = 0.0;
    }

    bool fits = true;
    Expr value = rewrite(substitute(own, index), [&](const Expr& load) -> std::optional<Expr> {
      if (load.op() != Op::load) return std::nullopt;
      if (const auto member = region_.find(load.number()); member != region_.end()) {
        fits &= load.args() == member->second.index && !member->second.quantisation;
        return fits ? std::optional(member->second.value) : std::nullopt;
      }
      const Node& source = graph_[load.number()];
      const bool is_whole = load.is_real() && always_at_most(elements_of(shape_), source.type.elements()) &&
                            load.axes() == offset_of(axes_of(shape_), dense_strides(shape_)).axes();
      // Where the output has one row or pixel, the product's own bias is as large as a residual.
      const bool is_own_bias = is_own(id) && source.type.rank() == 1;
      if (is_per_channel(load) && (source.is_constant || !is_whole || is_own_bias)) return std::nullopt;
      fits &= is_whole && residual_.value_or(load) == load && nodes_of(load.args(), Op::variable).empty();
      if (!fits) return std::nullopt;  // a real could not stand in for an integer
      residual_ = load;
      return variable(1);
    });
    if (!fits) return false;
    if (dequantisation) value = dequantise(source_member.value, dequantisation->zero_point, dequantisation->scale);
    if (quantisation) {
      quantisation->steps = value;
      first_steps_ = first_steps_.value_or(value);
      value = is_real(dtype) ? quantise(value, 0, dtype)
                             : clamp(apply(Op::round, {value}) + quantisation->zero_point, range_of(dtype).least,
                                     range_of(dtype).most);
    }
    region_[id] = {value, index, substitute(source_member.source_index, inner->args()), quantisation};
    return true;
  }

  // Whether the scale can be had, and where it goes.
  bool take_scale(const Affine& affine, ValueId id, FusedProduct& fused) {
    const Node& product = graph_[product_];
    const std::optional<double> number = affine.scale->as_real();
    const bool has_constant_weights = graph_[product.inputs[1]].is_constant;
    if (number && !std::isfinite(static_cast<float>(*number))) return false;
    // A Gemm's own alpha stays one. Any other factor is as good as a part of constant weights.
    // The scales of levels differ from layer to layer, and in a table they let equal layers share a kernel.
    if (product.as<node::MatMul>() != nullptr && number && !holds_levels(operand_type()) &&
        (is_own(id) || folding_ == Folding::any)) {
      alpha_ = *number;
    } else if (folding_ == Folding::any) {
      alpha_ = 1;
    }
    fused.epilogue.alpha = static_cast<float>(alpha_);
    if (number == alpha_) return true;
    fused.scale = *affine.scale / alpha_;
    return folding_ == Folding::any || (has_constant_weights && alpha_ != 0 && has_only_constants(*fused.scale));
  }

  // Whether a caller can pass the bias and the residual as the model has them, or else compute the bias in advance.
  bool has_plain_arguments(const Affine& affine, ValueId id) const {
    const double beta = *affine.residual_factor.value_or(0.0).as_real();
    if (!is_own(id) && beta != prefix_residual_factor_ && (prefix_residual_factor_ != 0 || beta != 1)) return false;
    if (!affine.bias || affine.bias == prefix_.bias || has_only_constants(*affine.bias)) return true;
    return is_own(id) && affine.bias->op() == Op::load &&
           graph_[affine.bias->number()].type.elements() == shape_[channel_axis_of(graph_[product_])];
  }

  // `after` is what follows the affine part, by variable(0) for that part and variable(1) for the residual.
  bool take_formula(const Expr& after, double residual_factor, Epilogue& epilogue) const {
    const bool is_gemm = graph_[product_].as<node::MatMul>() != nullptr;
    const Exprs variables = nodes_of({after}, Op::variable);
    const bool reads_residual = std::ranges::count(variables, variable(1)) > 0;
    epilogue.residual = reads_residual || residual_factor != 0;
    const std::optional<NamedActivation> named =
        reads_residual ? std::nullopt : recognise_activation(after, rounding());
    if (named && (residual_factor == 0 || residual_factor == 1 || is_gemm)) {
      epilogue.activation = named->activation;
      epilogue.slope = named->slope;
      if (epilogue.residual) epilogue.beta = static_cast<float>(residual_factor);
      return true;
    }
    const Expr sum = residual_factor == 0 ? variable(0) : variable(0) + variable(1) * residual_factor;
    epilogue.formula =
        named ? activate(named->activation, sum, named->slope) : substitute(after, {sum, variable(1)}, Op::variable);
    return folding_ == Folding::any && suits_product_kernel(*epilogue.formula);
  }

  // How far the model's constants may be from what they stand for.
  double rounding() const {
    const DataType dtype = graph_.dtype(product_);
    return dtype == DataType::bf16 ? 0x1p-8 : dtype == DataType::f16 ? 0x1p-11 : 0x1p-14;
  }

  // The value by variable(0) for the affine part.
  Expr after_prefix(const Expr& value) const {
    return rewrite_from_root(
        value, [&](const Expr& node) { return node == prefix_value_ ? std::optional(variable(0)) : std::nullopt; });
  }

  // Makes `fused`, which has the affine part so far, store the levels of a quantisation.
  bool take_levels(const Quantisation& quantisation, DataType dtype, FusedProduct& fused) const {
    Expr steps = after_prefix(quantisation.steps);
    if (steps.op() == Op::div && nodes_of({steps}, Op::variable) == Exprs{variable(0)}) {
      if (const std::optional<NamedActivation> named = recognise_activation(steps.arg(0), rounding()))
        steps = activate(named->activation, variable(0), named->slope) / steps.arg(1);
    }
    // Added before the rounding, an odd zero point would tip a tie the other way.
    if (quantisation.zero_point % 2 != 0) steps = apply(Op::round, {steps});

    // The sum is counted in the first quantisation's steps. The residual must be levels of the output's type.
    const Expr first = after_prefix(*first_steps_);
    const double unit = first.op() == Op::div ? first.arg(1).as_real().value_or(1) : 1;
    const std::optional<Dequantisation> other = residual_ ? dequantisation_behind(graph_, *residual_) : std::nullopt;
    if (residual_ && (!other || other->dtype() != dtype || !other->scale.as_real())) return false;
    const Expr residual = other ? dequantise(variable(1), other->zero_point, other->scale) : 0.0;
    const Expr sum = variable(0) * unit + (prefix_residual_factor_ == 0 ? 0.0 : residual * prefix_residual_factor_);
    const Expr level = substitute(steps, {sum, residual}, Op::variable) + quantisation.zero_point;
    if (level.touches_memory()) return false;
    const auto [formula, offset] = simplified_for_store(level, dtype);

    fused.scale = fused.scale.value_or(1.0) * (fused.epilogue.alpha / unit);
    if (fused.bias || offset != 0) fused.bias = fused.bias.value_or(0.0) / unit + offset;
    fused.epilogue = {.bias = fused.bias.has_value(), .activation = Activation::none, .scale = true};
    const bool is_smooth = take_formula(formula, 0, fused.epilogue);
    if (fused.epilogue.residual) fused.residual = other->level;
    return is_smooth || suits_product_kernel(fused.epilogue.smooth_formula(operand_type(), dtype, depth()));
  }

  void consider_ending_at(ValueId id) {
    const Member& member = region_.at(id);
    // After a quantisation, only another keeps the output as small.
    if (first_steps_ && !member.quantisation) return;
    FusedProduct fused{.product = product_, .result_index = member.index, .source_index = member.source_index};
    for (const auto& [folded, unused] : region_) {
      if (folded != product_) fused.folded.push_back(folded);
    }
    const std::optional<Affine> affine = affine_forms(member.value, channel_axis()).at(member.value);
    const auto factor_of = [](const Affine& form) { return form.residual_factor.value_or(0.0).as_real(); };
    const auto is_usable = [](std::optional<double> factor) {
      return factor && std::isfinite(static_cast<float>(*factor));
    };
    if (affine && affine->scale && is_usable(factor_of(*affine)) &&
        (folding_ == Folding::any || has_plain_arguments(*affine, id)) && take_scale(*affine, id, fused)) {
      prefix_ = fused;
      prefix_.bias = affine->bias;
      prefix_value_ = member.value;
      prefix_residual_factor_ = *factor_of(*affine);
    }
    fused.scale = prefix_.scale;
    fused.bias = prefix_.bias;
    fused.epilogue = {.bias = fused.bias.has_value(),
                      .activation = Activation::none,
                      .scale = fused.scale.has_value(),
                      .alpha = prefix_.epilogue.alpha};
    if (member.quantisation) {
      if (!take_levels(*member.quantisation, graph_.dtype(id), fused)) return;
    } else {
      if (!take_formula(after_prefix(member.value), prefix_residual_factor_, fused.epilogue)) return;
      if (fused.epilogue.residual) fused.residual = residual_;
    }
    best_ = std::move(fused);
  }

  const Graph& graph_;
  const std::vector<std::vector<ValueId>>& users_;
  const std::vector<bool>& taken_;
  ValueId product_;
  Folding folding_;
  const Shape& shape_ = graph_.shape(product_);
  std::map<ValueId, Member> region_;
  std::optional<Expr> residual_;
  std::optional<Expr> first_steps_;  // of the first quantisation in the region
  // The longest start of the epilogue that is affine in the sum.
  FusedProduct prefix_;
  Expr prefix_value_ = variable(0);
  double prefix_residual_factor_ = 0;
  double alpha_ = 1;
  FusedProduct best_;
};

// Two layers of levels cannot share their sums. The one without a stride should add them, as it can join a chain.
bool chooses_late(const Graph& graph, ValueId product) {
  const auto* convolution = graph[product].as<node::Convolution>();
  return convolution != nullptr && holds_levels(graph.dtype(graph[product].inputs[0])) &&
         std::ranges::any_of(convolution->axes, [](const Axis& axis) { return axis.stride > 1; });
}

}  // namespace

std::vector<FusedProduct> fuse_epilogues(const Graph& graph, Folding folding, std::vector<bool> kept) {
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  std::vector<bool> taken = std::move(kept);
  taken.resize(graph.size());
  std::vector<FusedProduct> products;
  for (const bool is_late : {false, true}) {
    for (ValueId id = 0; id < graph.size(); ++id) {
      if (!graph[id].is_product() || graph[id].is_constant || users[id].empty() || chooses_late(graph, id) != is_late)
        continue;
      products.push_back(EpilogueSearch(graph, users, taken, id, folding).run());
      for (const ValueId folded : products.back().folded) taken[folded] = true;
    }
  }
  std::ranges::sort(products, {}, &FusedProduct::product);
  return products;
}

size_t channel_axis_of(const Node& product) { return product.as<node::MatMul>() != nullptr ? 2 : 1; }

}  // namespace convtune
