#pragma once

#include <string>
#include <vector>

namespace convtune {

struct Gpus;

// What --device asks for. An empty list takes the first GPU, or lets a search go offline if there is none.
struct GpuList {
  std::vector<int> indices{};  // distinct, in the user's order
  bool all = false;

  bool empty() const { return indices.empty() && !all; }
};

// Reads "1", "0,2" or "all". Throws BadInput.
GpuList parse_gpu_list(const std::string& text);
// For commands that use one GPU.
int parse_one_gpu(const std::string& text);

// The index of each GPU that is asked for. Throws GpuUnusable if one is absent or too old, and BadInput if they are of
// different models, whose times cannot be compared.
std::vector<int> choose_gpus(const Gpus& gpus, const GpuList& list);

}  // namespace convtune
