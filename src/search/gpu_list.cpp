#include "search/gpu_list.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "gpu/devices.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {

GpuList parse_gpu_list(const std::string& text) {
  if (lowercase(trimmed(text)) == "all") return {.all = true};
  GpuList list;
  for (const std::string& word : split(text, ',')) {
    const i64 index = parse_integer(word).value_or(-1);
    if (index < 0 || index > std::numeric_limits<int>::max()) {
      throw BadInput(fmt::format(
          "--device '{}' is not a GPU's index, a list such as 0,1, or all. `convtune devices` gives the indices.",
          text));
    }
    if (std::ranges::count(list.indices, index) > 0) {
      throw BadInput(fmt::format("--device '{}' names GPU {} twice. Name each GPU once.", text, index));
    }
    list.indices.push_back(static_cast<int>(index));
  }
  return list;
}

int parse_one_gpu(const std::string& text) {
  const GpuList list = parse_gpu_list(text);
  if (list.indices.size() == 1) return list.indices.front();
  throw BadInput(fmt::format("--device '{}': only search takes several GPUs. Give one index, such as 0.", text));
}

std::vector<int> choose_gpus(const Gpus& gpus, const GpuList& list) {
  std::vector<int> indices = list.empty() ? std::vector{0} : list.indices;
  if (list.all) {
    if (gpus.devices.empty()) throw GpuUnusable(fmt::format("--device all: {}; check nvidia-smi", gpus.absence));
    indices.resize(gpus.devices.size());
    std::iota(indices.begin(), indices.end(), 0);
  }
  std::map<std::string, std::vector<int>> by_model;
  for (const int index : indices) by_model[choose_gpu(gpus, index).name].push_back(index);
  if (by_model.size() == 1) return indices;

  std::vector<std::string> cures;
  cures.reserve(by_model.size());
  for (const auto& [model, its] : by_model)
    cures.push_back(fmt::format("--device {} ({})", fmt::join(its, ","), model));
  throw BadInput(fmt::format(
      "--device {} has GPUs of different models, and a result belongs to one model.\nRun a search for each: {}.",
      list.all ? "all" : fmt::to_string(fmt::join(indices, ",")), fmt::join(cures, "; ")));
}

}  // namespace convtune
