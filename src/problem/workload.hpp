#pragma once

#include <string>
#include <vector>

#include "problem/problem.hpp"

namespace convtune {

struct Layer {
  std::string name;  // "layer1", "layer2", ... where the file gives none; empty for a stored problem that has none
  Problem problem;
  i64 count = 1;  // how often it runs

  bool operator==(const Layer&) const = default;
};

// A row, a command or a node that is not among a workload's layers.
struct Omission {
  std::string name;
  std::string reason;
};

struct Workload {
  std::vector<Layer> layers;  // in the file's order; several may have one problem
  std::vector<Omission> left_out{};
  std::vector<std::string> notices{};  // what was assumed
};

struct WorkloadRow {
  Problem problem;
  std::vector<std::string> layers;  // at least one
  i64 count = 0;
};

// One row for each problem, in the order of its first layer.
std::vector<WorkloadRow> distinct_problems(const std::vector<Layer>& layers);

}  // namespace convtune
