#include "space/families/attention_tiling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "space/cost.hpp"

namespace convtune::attention {
namespace {

// Half of a thread's registers. Each tile of a wider V computes the scores again.
constexpr i64 kWidestValueTile = 256;

// A scheduler computes four exponentials in a cycle, and that hides most of the other work on a score.
constexpr double kCyclesPerScore = 9;
constexpr double kCyclesPerMaskElement = 8;

Size visible_keys(const AttentionProblem& problem) {
  return problem.mask == AttentionMask::causal ? min(problem.keys, problem.queries) : problem.keys;
}

}  // namespace

Tiling::Tiling(const AttentionProblem& problem, i64 tile_queries, i64 most_keys, i64 value_step)
    : head_size(problem.head_size),
      query_tile(tile_queries),
      key_tile(round_up(even_tile(visible_keys(problem), most_keys), kStepDepth)),
      value_tile(round_up(even_tile(problem.value_size, kWidestValueTile), value_step)),
      key_tiles(ceil_div(visible_keys(problem).typical(), key_tile)),
      most_key_tiles(ceil_div(visible_keys(problem).most(), key_tile)),
      mean_key_tiles(real(key_tiles)),
      all_output_tiles(problem.batch * problem.heads * ceil_div(problem.queries, query_tile) *
                       ceil_div(problem.value_size, value_tile)) {
  if (problem.mask != AttentionMask::causal) return;
  const double skipped = real(key_tiles - std::min(key_tiles, ceil_div(query_tile, key_tile))) / 2;
  mean_key_tiles -= skipped * real(visible_keys(problem)) / real(problem.queries);
}

double softmax_cycles(const AttentionProblem& problem, const Tiling& tiling) {
  const double each = kCyclesPerScore + (problem.mask == AttentionMask::additive ? kCyclesPerMaskElement : 0);
  return (each * real(tiling.key_tile) + real(tiling.value_tile)) / 2;
}

double dram_cycles(const AttentionProblem& problem, const Device& device) {
  return traffic_us(problem.least_traffic_bytes(), device) * device.clock_ghz * 1e3;
}

Pointer pointer_to(const AttentionProblem& problem, std::string_view name) {
  const std::vector<AttentionTensor> tensors = problem.tensors();
  return {
      tensor_buffer(static_cast<size_t>(std::ranges::find(tensors, name, &AttentionTensor::name) - tensors.begin()))};
}

Kernel kernel_for(const AttentionProblem& problem, const Tiling& tiling) {
  const std::string format = fmt::format("Format::{}", to_string(problem.dtype));
  Kernel kernel;
  kernel.add_constants({{"Element", "using", "unsigned short"},

                        {"Out", "using", "unsigned short"},
                        {"Bias", "using", "unsigned short"},  // unused, but declared with the others
                        {"Sum", "using", "float"},
                        {"format", "Format", format},

                        {"batch", problem.batch},
                        {"heads", problem.heads},
                        {"queries", problem.queries},
                        {"keys", problem.keys},
                        {"head_size", problem.head_size},
                        {"value_size", problem.value_size},
                        {"scale", problem.scale},
                        {"causal", problem.mask == AttentionMask::causal},
                        {"additive_mask", problem.mask == AttentionMask::additive},
                        {"output_tiles", tiling.all_output_tiles},
                        {"whole_key_tiles", problem.keys % tiling.key_tile == 0},
                        {"whole_query_tiles", problem.queries % tiling.query_tile == 0},
                        {"query_tile", tiling.query_tile},
                        {"key_tile", tiling.key_tile},
                        {"value_tile", tiling.value_tile}});
  const auto add_strides = [&](std::string_view name, const RowStrides& strides) {
    kernel.add_constants({{fmt::format("{}_batch_stride", name), strides.batch},
                          {fmt::format("{}_head_stride", name), strides.head},
                          {fmt::format("{}_row_stride", name), strides.row}});
  };
  add_strides("mask", {});
  kernel.add_constants({{"mask_in_pairs", false}});
  for (const AttentionTensor& tensor : problem.tensors()) {
    add_strides(tensor.name, tensor.strides);
    if (tensor.name != "mask") continue;
    const Shape steps = {tensor.strides.batch, tensor.strides.head, tensor.strides.row, problem.keys};
    kernel.add_constants({{"mask_in_pairs", std::ranges::all_of(steps, [](Size step) { return step % 2 == 0; })}});
  }
  return kernel;
}

DirectFamily::Assessor AttentionFamily::assessor(const Problem& problem, const Device& device) const {
  return [this, &problem, &device](const Config& config) {
    return assess(*problem.as<AttentionProblem>(), device, config);
  };
}

Recipe AttentionFamily::build(const Problem& problem, const Device& device, const Config& config) const {
  const AttentionProblem& attention = *problem.as<AttentionProblem>();
  Kernel kernel = build_kernel(attention, device, config);
  if (attention.mask == AttentionMask::additive) {
    kernel.add_argument("mask", "const Element", pointer_to(attention, "mask"));
  }
  kernel.add_argument("output", "Element", pointer_to(attention, "output"));
  return {.kernels = {kernel}};
}

}  // namespace convtune::attention
