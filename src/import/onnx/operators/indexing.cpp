// Operators that pick elements by a tensor of indices, or by their place.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "import/onnx/operators.hpp"
#include "ir/values.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

// Negative indices count from the end.
i64 checked_index(i64 index, i64 size) {
  if (index < -size || index >= size) throw BadInput(fmt::format("the index {} is outside a size of {}", index, size));
  return index < 0 ? index + size : index;
}

// The same for an index that is known only at run time. One that is out of range loads zero.
Expr index_from_start(const Expr& index, Size size) {
  if (index.is_real()) throw BadInput("its indices must be integers");
  return select(less(index, 0), index + size, index);
}

// Gives the position that input 1 holds at an index, on an axis of this size.
Formula positions_of(OnnxNode& node, Size size) {
  const Graph& graph = node.graph();
  const ValueId indices = node.input(1);
  if (node.is_constant(1) && elements_of(node.shape(1)) <= kMostTableEntries) {
    Integers table = node.constant_integers(1);
    const bool counts_from_end = std::ranges::any_of(table, [](i64 index) { return index < 0; });
    for (i64& index : table) index = checked_index(index, size.least());
    const auto steps = counts_from_end && size.varies() ? std::nullopt : as_progression(table, node.shape(1));
    if (steps) return [=](const Exprs& i) { return steps->at(i); };
    if (!counts_from_end) return [&graph, indices](const Exprs& i) { return graph.at(indices, i); };
  }
  return [&graph, indices, size](const Exprs& i) { return index_from_start(graph.at(indices, i), size); };
}

ValueId gather(OnnxNode& node) {
  const size_t along = node.axis(0);
  const size_t end = along + node.rank(1);
  const Shape data = node.shape();
  node.refuse_indices_into_batch(along, 1);
  const Formula position = positions_of(node, data[along]);
  const Shape shape = joined(joined(part_of(data, 0, along), node.shape(1)), part_of(data, along + 1));
  return view(node.graph(), node.input(0), shape, [&](const Exprs& i) {
    return joined(joined(part_of(i, 0, along), {position(part_of(i, along, end))}), part_of(i, end));
  });
}

BadInput indices_misfit(const OnnxNode& node) {
  return BadInput(fmt::format("indices of shape {} do not fit data of shape {}", node.shape(1), node.shape()));
}

ValueId gather_elements(OnnxNode& node) {
  const size_t along = node.axis(0);
  if (node.rank(1) != node.rank()) throw indices_misfit(node);
  for (size_t i = 0; i < node.rank(); ++i) {
    if (i != along && !always_at_most(node.shape(1)[i], node.shape()[i])) throw indices_misfit(node);
    if (node.shape(1)[i] != node.shape()[i]) node.refuse_indices_into_batch(i, 1);
  }
  node.refuse_indices_into_batch(along, 1);
  const Formula position = positions_of(node, node.shape()[along]);
  return view(node.graph(), node.input(0), node.shape(1), [&](Exprs index) {
    index[along] = position(index);
    return index;
  });
}

// For GatherND and ScatterND, whose last axis of indices lists coordinates on the data's axes from `first` on.
size_t coordinate_count(const OnnxNode& node, size_t first) {
  if (first >= node.rank(1) || first + node.shape(1).back() > node.rank() ||
      part_of(node.shape(), 0, first) != part_of(node.shape(1), 0, first)) {
    throw indices_misfit(node);
  }
  return node.shape(1).back();
}

ValueId gather_nd(OnnxNode& node) {
  const auto first = static_cast<size_t>(node.integer("batch_dims", 0));
  const size_t count = coordinate_count(node, first);
  node.refuse_indices_into_batch(first, count);
  const size_t outer = node.rank(1) - 1;
  const Shape data = node.shape();
  const Shape shape = joined(part_of(node.shape(1), 0, outer), part_of(data, first + count));
  return view(node.graph(), node.input(0), shape, [&](const Exprs& index) {
    Exprs source = part_of(index, 0, first);
    for (size_t i = 0; i < count; ++i) {
      const Expr given = node.graph().at(node.input(1), joined(part_of(index, 0, outer), {i}));
      source.push_back(index_from_start(given, data[first + i]));
    }
    return joined(source, part_of(index, outer));
  });
}

// For a place in the data: whether an update lands there, and if so, its index.
struct Landing {
  Expr happens = 1;
  Exprs update{};
};

// A slice assignment, in which each axis of the updates moves one coordinate by a fixed step.
std::optional<Landing> landing_of_slice(const std::vector<Integers>& coordinates, const Shape& listed,
                                        const Exprs& index) {
  Landing landing{.update = Exprs(listed.size())};
  std::vector<bool> is_used(listed.size());
  for (size_t i = 0; i < coordinates.size(); ++i) {
    const std::optional<Progression> progression = as_progression(coordinates[i], listed);
    if (!progression) return std::nullopt;
    const Strides& steps = progression->steps;
    const size_t moving = std::ranges::find_if(steps, std::identity()) - steps.begin();
    const Expr distance = index[i] - progression->start;
    if (moving == steps.size()) {
      landing.happens = both(landing.happens, in_range(distance, 1));
      continue;
    }
    if (is_used[moving] || std::ranges::count_if(steps, std::identity()) > 1 || steps[moving] < 0) return std::nullopt;
    is_used[moving] = true;
    landing.update[moving] = floor_div(distance, steps[moving]);
    const Expr is_on_step = equal(modulo(distance, steps[moving]), 0);
    landing.happens = both(landing.happens, both(is_on_step, in_range(landing.update[moving], listed[moving])));
  }
  for (size_t i = 0; i < listed.size(); ++i) {
    if (!is_used[i] && listed[i] != 1) return std::nullopt;
  }
  return landing;
}

// Any other scatter looks its updates up in a table. Several updates of one place take a table each.
std::vector<Landing> landings_from_tables(Graph& graph, const std::vector<Integers>& coordinates, const Shape& listed,
                                          const Shape& places, const Exprs& index, bool last_wins) {
  constexpr size_t kMostRounds = 64;
  const Strides strides = dense_strides(places);
  std::vector<Integers> tables;
  for (i64 update = 0; update < elements_of(listed); ++update) {
    i64 place = 0;
    for (size_t i = 0; i < coordinates.size(); ++i) place += coordinates[i][update] * strides[i];
    size_t round = 0;
    while (!last_wins && round < tables.size() && tables[round][place] >= 0) ++round;
    if (round == kMostRounds) throw BadInput(fmt::format("it updates one element more than {} times", kMostRounds));
    if (round == tables.size()) {
      check_table_size(elements_of(places) * static_cast<i64>(round + 1));
      tables.emplace_back(elements_of(places), -1);
    }
    tables[round][place] = update;
  }
  std::vector<Landing> landings;
  for (const Integers& table : tables) {
    const Expr update = graph.at(graph.add_constant(integer_tensor(places, DataType::s32, table)), index);
    landings.push_back({less(-1, update), index_at(update, listed)});
  }
  return landings;
}

ValueId scatter_nd(OnnxNode& node) {
  Graph& graph = node.graph();
  const std::optional<Op> reduction = op_named(node.choice("reduction", {"none", "add", "mul", "max", "min"}));
  const size_t count = coordinate_count(node, 0);
  const Shape data = node.shape();
  const Shape listed = part_of(node.shape(1), 0, node.rank(1) - 1);
  const Shape written = joined(listed, part_of(data, count));
  // A slice assignment to the model's whole batch is one to the whole new batch.
  const Shape assigned = listed.size() == count ? node.sizes_for_batch(written) : written;
  const size_t batch = std::ranges::mismatch(written, assigned).in1 - written.begin();
  const ValueId updates = node.fitted_to_batch({node.input(0), node.input(2)}, {}, /*broadcasts=*/false)[1];
  if (count == 0 || graph.shape(updates) != assigned) {
    throw BadInput(fmt::format("updates of shape {} do not fit indices of shape {} and data of shape {}", node.shape(2),
                               node.shape(1), data));
  }
  const Integers indices = node.constant_integers(1);
  std::vector<Integers> coordinates(count);
  Shape limits = data;
  if (batch < count) limits[batch] = max(data[batch], written[batch]);  // the new batch may be the smaller
  for (size_t i = 0; i < indices.size(); ++i)
    coordinates[i % count].push_back(checked_index(indices[i], limits[i % count]));

  const Exprs index = axes_of(data);
  Exprs own_index = index;
  if (batch < count) own_index[batch] = 0;
  std::optional<Landing> sliced = landing_of_slice(coordinates, listed, own_index);
  const bool covers_batch = batch < count && sliced && coordinates[batch].front() == 0 &&
                            coordinates[batch][dense_strides(listed)[batch] * (listed[batch] - 1)] == listed[batch] - 1;
  if (covers_batch) {
    sliced->update[batch] = index[batch];
  } else {
    node.refuse_indices_into_batch(0, count);
  }
  Expr value = graph.at(node.input(0), index);
  for (const Landing& landing : sliced ? std::vector{*sliced}
                                       : landings_from_tables(graph, coordinates, listed, part_of(data, 0, count),
                                                              part_of(index, 0, count), !reduction)) {
    const Expr update = graph.at(updates, joined(landing.update, part_of(index, count)));
    value = select(landing.happens, reduction ? apply(*reduction, {value, update}) : update, value);
  }
  return graph.add_compute({node.common_dtype({node.input(0), node.input(2)}), data}, value);
}

ValueId triangle(OnnxNode& node) {
  node.require_rank(2);
  const bool is_upper = node.flag("upper", true);
  const Expr diagonal = node.has_input(1) ? node.scalar(1) : 0;
  return compute(node.graph(), {node.dtype(), node.shape()}, [&](const Exprs& index) {
    const Expr own = index.back() - index[index.size() - 2];
    return select(is_upper ? less(own, diagonal) : less(diagonal, own), 0, node.graph().at(node.input(0), index));
  });
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", {2, gather}},      {"GatherElements", {2, gather_elements}},
      {"GatherND", {2, gather_nd}}, {"ScatterND", {3, scatter_nd}},
      {"Trilu", {2, triangle}},
  };
}

}  // namespace convtune::onnx_import
