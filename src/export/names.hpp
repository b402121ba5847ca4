#pragma once

#include <string>
#include <string_view>

#include "problem/problem.hpp"

namespace convtune {

// Throws BadInput unless `name` can name a function in both C and CUDA C++.
void check_name(const std::string& name);

// PREFIX_LAYER_HASH: the same in every search, and different for each problem and layer. `layer` may be empty.
// An empty prefix means conv or gemm.
std::string default_name(const Problem& problem, std::string_view layer, std::string_view prefix = "");

// PREFIX_LAYER, which unlike layers may share. Empty if the layer has no letter or digit.
std::string short_name(std::string_view layer, std::string_view prefix);

// A layer's name as one harmless component of a path.
std::string folder_name(std::string_view layer);

}  // namespace convtune
