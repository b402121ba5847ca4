// The walk goes from the outputs back, so all of a node's readers are known kernels by the time that it is reached.
#include "passes/fusion.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "ir/quantisation.hpp"
#include "ir/walk.hpp"
#include "passes/rebuilder.hpp"
#include "plan/launch_plan.hpp"

namespace convtune {
namespace {

constexpr size_t kLargestKernel = 250;  // nodes of its expression
constexpr size_t kMostKernelInputs = kMostTensors - 6;
constexpr size_t kMostReductions = 6;
// A node is fused if its reader would compute at most this many times its elements, as when it pads them.
constexpr double kMostRecomputed = 1.25;
// A row stays in one block. Long ones would leave most of the GPU idle unless there are many, and those over several
// axes are seldom contiguous.
constexpr i64 kLongestRow = 32768;
constexpr i64 kLongestScatteredRow = 1024;
constexpr i64 kEnoughRows = 128;

Size points_along(std::uint64_t axes, const Shape& extents) {
  Size points = 1;
  for (size_t i = 0; i < extents.size(); ++i) points *= (axes >> i & 1) != 0 ? extents[i] : Size(1);
  return points;
}

// It only picks among other nodes' elements.
bool only_moves(const Expr& value) {
  return std::ranges::all_of(nodes_of({value}), [](const Expr& node) {
    return node.op() == Op::load || node.op() == Op::select || node.op() == Op::real ||
           (!node.is_real() && !node.touches_memory());
  });
}

// Where a reduction's axes would lie in a kernel.
struct RowShape {
  Shape further_axes;
  std::uint64_t own_axes = 0;
};

class Fusion {
 public:
  explicit Fusion(const Graph& graph) : graph_(graph), readers_(graph.size()), row_source_(graph.size()) {
    for (const Graph::Output& output : graph.outputs()) must_store_.insert(output.value);
    const std::vector<bool> live = live_nodes(graph);
    for (ValueId id = 0; id < graph.size(); ++id) {
      if (live[id] && !graph[id].is_constant) survey(id);
    }
  }

  std::map<ValueId, FusedLoops> run() {
    for (ValueId id = graph_.size(); id-- > 0;) {
      const auto* compute = graph_[id].as<node::Compute>();
      if (compute == nullptr || graph_[id].type.elements() == 0) continue;
      if (must_store_.contains(id) || (!graph_[id].is_constant && !fuse_into_readers(id))) {
        set_kernel(id, {compute->value, compute->reduced});
      }
    }
    for (auto& [root, kernel] : kernels_) requantise_at_the_source(root, kernel);
    return std::move(kernels_);
  }

 private:
  void survey(ValueId id) {
    const Node& node = graph_[id];
    const auto* compute = node.as<node::Compute>();
    for (const ValueId input : node.inputs) {
      const bool is_weight = node.as<node::Call>() != nullptr && graph_[input].is_constant;
      if (compute == nullptr && !is_weight) must_store_.insert(input);
      if (compute != nullptr && row_source_[input] && graph_[input].type.elements() == node.type.elements()) {
        row_source_[id] = row_source_[input];
      }
    }
    if (compute != nullptr && !compute->reduced.empty()) row_source_[id] = id;
  }

  void set_kernel(ValueId root, FusedLoops kernel) {
    for (const Expr& load : nodes_of({kernel.value}, Op::load)) readers_[load.number()].insert(root);
    kernels_[root] = std::move(kernel);
  }

  Shape extents_of(ValueId root, const FusedLoops& kernel) const {
    Shape extents = graph_.shape(root);
    extents.insert(extents.end(), kernel.further_axes.begin(), kernel.further_axes.end());
    return extents;
  }

  // How the kernel would run the reduction `source`, if it reads one of its results for each of its rows.
  std::optional<RowShape> rows_for(ValueId root, const Expr& load, ValueId source) const {
    const FusedLoops& kernel = kernels_.at(root);
    const Shape extents = extents_of(root, kernel);
    const Shape& reduced = graph_[source].as<node::Compute>()->reduced;
    const std::uint64_t all = offset_of(axes_of(extents), Strides(extents.size(), 1)).axes();
    const std::uint64_t across = all & ~load.axes();
    const Size rows = points_along(load.axes(), extents);
    const Size length = elements_of(reduced);
    if (!always_at_most(rows, graph_[source].type.elements()) ||
        std::ranges::any_of(load.args(), &Expr::touches_memory) ||
        in_range(load.args(), graph_.shape(load.number())).as_integer() != 1) {
      return std::nullopt;
    }
    const bool has_rows = !kernel.further_axes.empty() || kernel.own_axes_reduced != 0;
    if (across == 0 && !has_rows) return RowShape{reduced};
    const std::uint64_t further = all >> graph_.shape(root).size() << graph_.shape(root).size();
    if (points_along(across, extents) != length || (has_rows && across != (further | kernel.own_axes_reduced))) {
      return std::nullopt;
    }
    const bool fits_block = std::has_single_bit(across) && std::ranges::count(reduced, length) > 0
                                ? length.typical() <= kLongestRow || rows.typical() >= kEnoughRows
                                : length.typical() <= kLongestScatteredRow;
    if (!fits_block) return std::nullopt;
    return RowShape{kernel.further_axes, further != 0 ? 0 : across};
  }

  // The index along a node's reduced axes, by the kernel's.
  Exprs reduced_index(ValueId root, const FusedLoops& kernel, const Shape& reduced) const {
    const Shape extents = extents_of(root, kernel);
    Expr place = 0;
    for (size_t i = 0; i < extents.size(); ++i) {
      if (i >= graph_.shape(root).size() || (kernel.own_axes_reduced >> i & 1) != 0) {
        place = place * extents[i] + axis(i, extents[i]);
      }
    }
    return index_at(place, reduced);
  }

  bool repeats_work(ValueId root, const Expr& load) const {
    const FusedLoops& kernel = kernels_.at(root);
    const Shape extents = extents_of(root, kernel);
    // What does not vary along a row is computed once for it.
    const std::uint64_t along_rows = ~std::uint64_t{0} << graph_.shape(root).size() | kernel.own_axes_reduced;
    const Size points = points_along((load.axes() & along_rows) != 0 ? ~std::uint64_t{0} : ~along_rows, extents);
    if (real(points) <= kMostRecomputed * real(graph_[load.number()].type.elements())) return false;
    const std::optional<ValueId> source = row_source_[load.number()];
    return !source || !rows_for(root, load, *source);
  }

  // The kernel with the node computed in place of its loads, or nothing if it had better stay a load.
  std::optional<FusedLoops> with_node(ValueId root, ValueId id, bool is_cheap) const {
    const auto& compute = *graph_[id].as<node::Compute>();
    FusedLoops kernel = kernels_.at(root);
    Exprs loads = nodes_of({kernel.value}, Op::load);
    std::erase_if(loads, [&](const Expr& load) { return static_cast<ValueId>(load.number()) != id; });
    if (loads.empty()) return kernel;
    if (!is_cheap && loads.size() > 1) return std::nullopt;
    Exprs along_row;
    if (!compute.reduced.empty()) {
      const std::optional<RowShape> rows = rows_for(root, loads[0], id);
      if (!rows) return std::nullopt;
      kernel.further_axes = rows->further_axes;
      kernel.own_axes_reduced = rows->own_axes;
      along_row = reduced_index(root, kernel, compute.reduced);
    } else if (!is_cheap && repeats_work(root, loads[0])) {
      return std::nullopt;
    }
    kernel.value = rewrite(kernel.value, [&](const Expr& load) -> std::optional<Expr> {
      if (load.op() != Op::load || static_cast<ValueId>(load.number()) != id) return std::nullopt;
      Exprs index = load.args();
      index.insert(index.end(), along_row.begin(), along_row.end());
      return select(in_range(load.args(), graph_.shape(id)), substitute(compute.value, index), 0);
    });
    return is_small_enough(kernel) ? std::optional(kernel) : std::nullopt;
  }

  static bool is_small_enough(const FusedLoops& kernel) {
    const Exprs nodes = nodes_of({kernel.value});
    std::set<i64> inputs;
    size_t reductions = 0;
    for (const Expr& node : nodes) {
      if (node.op() == Op::load) inputs.insert(node.number());
      reductions += is_reduction(node.op()) ? 1 : 0;
    }
    return nodes.size() <= kLargestKernel && inputs.size() <= kMostKernelInputs && reductions <= kMostReductions;
  }

  // A kernel that only changes the levels that another has stored computes those again. They then read the same
  // tensors, and become one kernel.
  void requantise_at_the_source(ValueId root, FusedLoops& kernel) const {
    const auto is_map = [](const FusedLoops& loops) {
      return loops.further_axes.empty() && loops.own_axes_reduced == 0;
    };
    const Exprs loads = nodes_of({kernel.value}, Op::load);
    // A mere copy may yet be made free, by where its source is placed.
    if (loads.size() != 1 || kernel.value == loads[0] || !is_map(kernel)) return;
    const auto source = kernels_.find(loads[0].number());
    if (source == kernels_.end() || graph_.dtype(source->first) != DataType::s8 || !is_map(source->second) ||
        graph_.shape(source->first) != graph_.shape(root) || loads[0].args() != axes_of(graph_.shape(root)))
      return;
    FusedLoops joined = kernel;
    joined.value = rewrite(kernel.value, [&](const Expr& part) {
      return part == loads[0] ? std::optional(source->second.value) : std::nullopt;
    });
    if (is_small_enough(joined)) kernel = joined;
  }

  // Into all of them or none.
  bool fuse_into_readers(ValueId id) {
    // Levels are a half or a quarter of the bytes, so every reader had better widen them for itself.
    const Expr element = graph_.element(id);
    const bool is_cheap = only_moves(element) || as_dequantisation(element) || is_unsigned_level(element);
    if (!is_cheap && readers_[id].size() > 1) return false;
    std::map<ValueId, FusedLoops> changed;
    for (const ValueId root : readers_[id]) {
      std::optional<FusedLoops> kernel = with_node(root, id, is_cheap);
      if (!kernel) return false;
      changed.emplace(root, std::move(*kernel));
    }
    for (auto& [root, kernel] : changed) set_kernel(root, std::move(kernel));
    return true;
  }

  const Graph& graph_;
  std::set<ValueId> must_store_;
  std::vector<std::set<ValueId>> readers_;          // the kernels that load each node
  std::vector<std::optional<ValueId>> row_source_;  // the reduction of which a node is an elementwise function
  std::map<ValueId, FusedLoops> kernels_;
};

}  // namespace

std::map<ValueId, FusedLoops> fuse_loops(const Graph& graph) { return Fusion(graph).run(); }

}  // namespace convtune
