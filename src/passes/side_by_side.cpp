#include "passes/side_by_side.hpp"

#include <algorithm>
#include <set>

#include "problem/tensors.hpp"

namespace convtune {
namespace {

constexpr size_t kMostSideBySide = 4;
constexpr size_t kFurthestMove = 32;  // in steps. A step that moves far keeps its output alive for long.

// Whether the step reads one of these storages. It then adds those that it writes.
bool reads_any_then_add(const LoweredModel::Step& step, std::set<size_t>& written) {
  bool reads = false;
  for (const bool is_output : {false, true}) {
    for (const TensorInfo& tensor : tensors_of(step.problem)) {
      if (tensor.is_output != is_output) continue;
      const size_t storage = step.buffers.at(buffer_named(tensor.argument)).storage;
      if (is_output) written.insert(storage);
      reads |= !is_output && written.contains(storage);
    }
  }
  return reads;
}

}  // namespace

void run_branches_side_by_side(std::vector<LoweredModel::Step>& steps) {
  for (size_t first = 0, end = 1; first < steps.size(); first = end++) {
    if (!is_short(steps[first].problem)) continue;
    std::set<size_t> written;
    reads_any_then_add(steps[first], written);
    for (size_t next = end; next < std::min(steps.size(), first + kFurthestMove) && end - first < kMostSideBySide;
         ++next) {
      if (reads_any_then_add(steps[next], written) || !is_short(steps[next].problem)) continue;
      const auto place = [&](size_t index) { return steps.begin() + static_cast<std::ptrdiff_t>(index); };
      std::rotate(place(end), place(next), place(next + 1));
      steps[end++].beside_previous = true;
    }
  }
}

}  // namespace convtune
