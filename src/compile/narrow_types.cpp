#include "compile/narrow_types.hpp"

#include <fmt/core.h>

#include "ir/values.hpp"

namespace convtune {
namespace {

// Other inputs than the sample may give larger values.
constexpr double kOverflowMargin = 4;
// Below 2^-14, f16 loses a bit with each halving. At this size it has lost two.
constexpr double kSmallestRms = 0x1p-16;

}  // namespace

std::set<ValueId> nodes_needing_f32(const Graph& imported, const Precision& precision,
                                    const std::vector<std::optional<NodeStatistics>>& statistics) {
  std::set<ValueId> wide;
  std::vector<bool> is_f16_already(imported.size());
  for (ValueId id = 0; id < imported.size(); ++id) {
    const Node& node = imported[id];
    const DataType own = node.type.dtype;
    is_f16_already[id] = node.is_view() ? is_f16_already[node.inputs[0]] : node.inputs.empty() && own == DataType::f16;
    const std::optional<NodeStatistics>& found = statistics.at(id);
    if (!found || precision.inner.value_or(own) != DataType::f16 || is_f16_already[id]) continue;
    const double limit = largest_value(DataType::f16) / (node.is_constant ? 1 : kOverflowMargin);
    if (found->largest > limit || (found->rms > 0 && found->rms < kSmallestRms)) wide.insert(id);
  }
  return wide;
}

std::string describe_widened(const Graph& imported, const LoweredModel& model, const Precision& precision) {
  const std::vector<DataType> otherwise = storage_types(imported, {.inner = precision.inner});
  std::set<ValueId> stored;
  for (const auto& [id, place] : model.placement.places) {
    const std::optional<Trace>& trace = model.traced.traces[id];
    if (trace && !trace->is_levels && precision.wide.contains(trace->value) && otherwise[trace->value] == DataType::f16)
      stored.insert(trace->value);
  }
  if (stored.empty()) return "";
  const Node& first = imported[*stored.begin()];
  return fmt::format(
      "{} would overflow or vanish in f16, and stay{} in f32. The first is {}.",
      stored.size() == 1 ? "One tensor" : fmt::format("{} tensors", stored.size()), stored.size() == 1 ? "s" : "",
      first.origin.empty() ? fmt::format("'{}'", first.name) : fmt::format("in node '{}'", first.origin));
}

}  // namespace convtune
