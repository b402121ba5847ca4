#include "passes/chain_search.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "support/error.hpp"

namespace convtune {
namespace {

// A pointwise layer over the pixels of a channels-last tensor of this shape.
ProductProblem over_pixels(ProductProblem layer, const Shape& shape) {
  layer.batch = shape.front();
  layer.axes.clear();
  for (size_t i = 1; i + 1 < shape.size(); ++i) layer.axes.push_back({.size = shape[i]});
  return layer;
}

// The problem as a chain's layer. A GEMM is a pointwise convolution of one row.
std::optional<ProductProblem> as_layer(ProductProblem problem) {
  if (size_of(problem.dtype) > 2 || problem.epilogue.alpha != 1 || problem.epilogue.beta != 1) return std::nullopt;
  problem.constant_weights = false;
  if (!problem.is_gemm()) return problem;
  problem.operation = Operation::fprop;
  problem.trans_b = false;
  return over_pixels(problem, {1, problem.batch, problem.channels});
}

class ChainSearch {
 public:
  ChainSearch(const CallSurvey& survey, const FusionPolicy& policy, std::vector<MadeFusion>& made)
      : survey_(survey), policy_(policy), made_(made) {
    for (const ValueId id : survey.products()) {
      if (const auto layer = as_layer(survey.call(id).problem.product()))
        chains_[id] = {.problem = {{*layer}}, .calls = {id}};
    }
  }

  std::vector<FoundChain> run() {
    for (const ValueId id : survey_.products()) take_shortcut(id);
    link_layers();
    std::vector<FoundChain> found;
    for (auto& [id, chain] : chains_) {
      take_ends(chain);
      if (chain.calls.size() > 1 || chain.problem != ChainProblem{chain.problem.layers})
        found.push_back(std::move(chain));
    }
    return found;
  }

 private:
  ValueId place_of(ValueId call) const { return survey_.call(call).covers.front(); }

  bool can_run(const ChainProblem& problem) const {
    try {
      check(problem);
    } catch (const BadInput&) {
      return false;
    }
    return policy_.can_run(problem);
  }

  // Whether the fusion is to be made, which it then notes. `nodes` are those that it concerns besides the call.
  bool accept(FusionRule rule, ValueId call, const ChainProblem& problem, const std::vector<ValueId>& nodes = {}) {
    const FusionSite site{rule, place_of(call)};
    if (!policy_.allows(site) || !can_run(problem)) return false;
    made_.push_back({site, {site.second}});
    for (const ValueId node : nodes) {
      if (const std::optional<ValueId> value = survey_.imported(node)) made_.back().values.push_back(*value);
    }
    return true;
  }

  // The chain whose whole output is this operand of the call.
  const FoundChain* source_of(ValueId call, Buffer buffer) const {
    const std::optional<ValueId> operand = survey_.operand(call, buffer);
    const auto found = operand ? chains_.find(survey_.whole_source(*operand)) : chains_.end();
    return found != chains_.end() ? &found->second : nullptr;
  }

  bool has_one_reader(ValueId call) const { return survey_.readers(call).size() == 1; }

  void take_shortcut(ValueId sum) {
    const FoundChain* other = chains_.contains(sum) ? source_of(sum, Buffer::residual) : nullptr;
    if (other == nullptr || other->shortcut || !has_one_reader(other->calls[0])) return;
    const ValueId term = other->calls[0];
    ProductProblem layer = chains_.at(sum).problem.layers[0];
    ProductProblem shortcut = other->problem.layers[0];
    Epilogue epilogue = layer.epilogue;
    if (epilogue.formula || shortcut.epilogue.output() != variable(0)) return;
    epilogue.residual = false;
    epilogue.scale |= shortcut.epilogue.scale;
    epilogue.bias |= shortcut.epilogue.bias;
    // The shortcut is the one of one tap. Of two such, it is the one with a stride, or else the earlier.
    const bool swaps = !has_one_tap(shortcut) || (has_one_tap(layer) && !is_pointwise(layer));
    if (swaps) std::swap(layer, shortcut);
    layer.epilogue = epilogue;
    shortcut.epilogue = kNoEpilogue;
    FoundChain chain{.problem = {.layers = {layer}, .shortcut = shortcut},
                     .calls = {swaps ? term : sum},
                     .shortcut = swaps ? sum : term,
                     .sum = sum};
    if (!accept(FusionRule::shortcut, sum, chain.problem, {term})) return;
    chains_.erase(term);
    chains_[sum] = std::move(chain);
  }

  // Whether a chain could run where `first` does, and still have this call's residual.
  bool has_early_residual(ValueId call, ValueId first) const {
    std::optional<ValueId> residual = survey_.operand(call, Buffer::residual);
    if (residual && survey_.graph()[*residual].is_view()) residual = survey_.graph()[*residual].inputs[0];
    return !residual || *residual < first || survey_.graph()[*residual].is_constant;
  }

  // The chain with one more layer, which reads its output.
  std::optional<FoundChain> followed_by(FoundChain chain, const FoundChain& next) const {
    const bool keeps = !has_one_reader(chain.last_result());
    if (next.shortcut || (keeps && (chain.calls.size() > 1 || !has_early_residual(next.calls[0], chain.last_result()))))
      return std::nullopt;
    std::vector<ProductProblem>& layers = chain.problem.layers;
    ProductProblem layer = next.problem.layers[0];
    if (layer.channels != layers.back().filters) return std::nullopt;
    if (is_pointwise(layer)) {
      layer = over_pixels(layer, layers.back().out_shape());
    } else if (layers.size() == 1 && is_pointwise(layers[0]) && !chain.shortcut) {
      layers[0] = over_pixels(layers[0], layer.a_shape());
    }
    layers.push_back(layer);
    chain.problem.keeps_first |= keeps;
    chain.calls.push_back(next.calls[0]);
    return chain;
  }

  // Every run of two or three layers that some kernel can compute, by the bytes that it keeps from DRAM.
  std::multimap<i64, FoundChain, std::greater<>> possible_links() const {
    std::multimap<i64, FoundChain, std::greater<>> links;
    const auto offer = [&](const std::optional<FoundChain>& chain) {
      if (!chain || !can_run(chain->problem)) return;
      i64 saved = 0;
      for (size_t i = 0; i + 1 < chain->calls.size(); ++i)
        saved += chain->problem.layers[i].out_elements().typical() * (chain->problem.stores(i) ? 1 : 2);
      links.emplace(saved, *chain);
    };
    for (const auto& [id, last] : chains_) {
      const FoundChain* middle = source_of(last.calls[0], Buffer::a);
      if (middle == nullptr) continue;
      offer(followed_by(*middle, last));
      const FoundChain* first = source_of(middle->calls[0], Buffer::a);
      const std::optional<FoundChain> pair = first != nullptr ? followed_by(*first, *middle) : std::nullopt;
      if (pair && !pair->problem.keeps_first) offer(followed_by(*pair, last));
    }
    return links;
  }

  // A link that is declined still claims its layers, so that no other, which was never measured, takes its place.
  void link_layers() {
    std::set<ValueId> claimed;
    for (const auto& [saved, chain] : possible_links()) {
      std::vector<ValueId> results;
      for (size_t i = 0; i < chain.calls.size(); ++i) results.push_back(chain.result(i));
      if (std::ranges::any_of(results, [&](ValueId id) { return claimed.contains(id); })) continue;
      claimed.insert(results.begin(), results.end());
      if (!accept(FusionRule::chain, results[0], chain.problem, results)) continue;
      for (const ValueId id : results) chains_.erase(id);
      chains_[results[0]] = chain;
    }
  }

  void take_ends(FoundChain& chain) {
    const ValueId first = chain.calls.front();
    const ValueId last = chain.last_result();
    const auto extend = [&](FusionRule rule, ValueId call, const std::vector<ValueId>& nodes, const auto& change) {
      ChainProblem problem = chain.problem;
      change(problem);
      if (!accept(rule, call, problem, nodes)) return false;
      chain.problem = std::move(problem);
      return true;
    };
    // A GEMM that follows a convolution takes that one's shape, which its readers know nothing of.
    const Shape& result_shape = survey_.graph().shape(last);
    if (result_shape == chain.problem.layers.back().out_shape()) {
      if (has_planar_output(survey_, last))
        extend(FusionRule::planar_output, last, {}, [](ChainProblem& problem) { problem.planar_output = true; });
      if (const std::optional<FoundPool> pool = find_pool(survey_, last)) {
        const auto add = [&](ChainProblem& problem) {
          problem.pool = pool->windows;
          problem.keeps_last = survey_.users(last).size() > 1;
        };
        if (extend(FusionRule::pool, last, {pool->node}, add)) chain.pool = pool;
      }
      if (const std::optional<FoundMoments> found = chain.pool ? std::nullopt : find_moments(survey_, last)) {
        if (extend(FusionRule::moments, last, found->nodes,
                   [&](ChainProblem& problem) { problem.moments = found->moments; }))
          chain.moments = found;
      }
    }
    if (survey_.graph().shape(*survey_.operand(first, Buffer::a)) != chain.problem.layers[0].a_shape()) return;
    if (const std::optional<FoundPlanarInput> input = find_planar_input(survey_, first)) {
      const auto add = [&](ChainProblem& problem) {
        problem.planar_input = survey_.graph().dtype(input->node);
        problem.input_levels = input->levels;
      };
      if (extend(FusionRule::planar_input, first, {}, add)) chain.planar_input = input->node;
    } else if (const std::optional<FoundPrologue> found = find_prologue(survey_, first)) {
      if (extend(FusionRule::prologue, first, {}, [&](ChainProblem& problem) { problem.prologue = found->prologue; }))
        chain.prologue = found;
    }
  }

  const CallSurvey& survey_;
  const FusionPolicy& policy_;
  std::vector<MadeFusion>& made_;
  std::map<ValueId, FoundChain> chains_;  // by the result of the first layer
};

}  // namespace

std::vector<FoundChain> find_chains(const CallSurvey& survey, const FusionPolicy& policy,
                                    std::vector<MadeFusion>& made) {
  return policy.can_run ? ChainSearch(survey, policy, made).run() : std::vector<FoundChain>();
}

}  // namespace convtune
