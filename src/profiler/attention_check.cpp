#include "profiler/attention_check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "support/resources.hpp"

namespace convtune {
namespace {

constexpr i64 kMostNaiveAttentionBlocks = 1 << 16;

// A `Rows` of templates/check/attention.cuh.
std::string rows_text(const AttentionTensor& tensor) {
  std::array<i64, 3> strides = {tensor.strides.batch, tensor.strides.head, tensor.strides.row};
  std::array<i64, 3> sizes = {tensor.batch, tensor.heads, tensor.rows};
  std::array<std::array<i64, 2>, 3> axes{};
  for (size_t i = 0; i < axes.size(); ++i) axes.at(i) = {strides.at(i), sizes.at(i)};
  std::ranges::sort(axes, std::greater());
  std::string nesting;
  for (const auto& [stride, size] : axes) nesting += fmt::format("{{{}, {}}}, ", stride, size);
  return fmt::format("{{{}, {}, {}, {{{}}}}}", fmt::join(strides, ", "), tensor.columns, tensor.has_separate_rows(),
                     nesting);
}

}  // namespace

std::string portable_attention_check_source(const AttentionProblem& problem) {
  std::vector<std::string> rows;
  for (const AttentionTensor& tensor : problem.tensors()) rows.push_back(rows_text(tensor));
  std::string source;
  for (const char* file : {"types", "values", "tally", "nest/allowed", "nest/arrays"}) {
    source += resource(fmt::format("templates/check/{}.cuh", file));
  }
  source += fmt::format(
      "constexpr Type kType = Type::{};\n"
      "constexpr i64 kBatch = {}, kHeads = {}, kQueries = {}, kKeys = {}, kHeadSize = {}, kValueSize = {};\n"
      "constexpr float kScale = {:#}f;\nconstexpr bool kCausal = {}, kAdditive = {};\n"
      "template <class Rows>\n__device__ Rows rows_of(int tensor) {{\n  const Rows all[] = {{{}}};\n  return "
      "all[tensor];\n}}\n",
      to_string(problem.dtype), problem.batch, problem.heads, problem.queries, problem.keys, problem.head_size,
      problem.value_size, problem.scale, problem.mask == AttentionMask::causal, problem.mask == AttentionMask::additive,
      fmt::join(rows, ", "));
  return source.append(resource("templates/check/attention.cuh"));
}

std::string attention_check_source(const AttentionProblem& problem) {
  return std::string(resource("templates/check/hardware.cuh")) + portable_attention_check_source(problem);
}

CheckedCall checked_call_of(const AttentionProblem& problem) {
  CheckedCall call{
      .inputs = {},
      .outputs = {},
      .naive_blocks = std::min<i64>(problem.batch * problem.heads * problem.queries, kMostNaiveAttentionBlocks),
      .roundings = [](TestData /*data*/) { return 0.0; }};
  for (const AttentionTensor& tensor : problem.tensors()) {
    const reference::Array array(problem.dtype, tensor.extent(), 0);
    if (tensor.name == "output") {
      call.outputs.push_back(array);
    } else {
      call.inputs.at.at(call.inputs.count++).array = array;
    }
  }
  return call;
}

}  // namespace convtune
