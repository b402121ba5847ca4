#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "problem/parse.hpp"
#include "problem/problem.hpp"

namespace convtune {

struct Layer {
  std::string name;  // "layer1", "layer2", ... where the file gives none
  Problem problem;
  i64 count = 1;  // how often it runs

  bool operator==(const Layer&) const = default;
};

// One layer for each row of a workload CSV, in order; there is at least one. Flags that are given override the file,
// and a shape among them is refused. Throws BadInput, naming the file and the line.
std::vector<Layer> read_workload(const std::filesystem::path& path, const ProblemFlags& overrides = {});

}  // namespace convtune
