#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/types.hpp"
#include "support/integers.hpp"
#include "support/json.hpp"

namespace convtune {

// Under a causal mask, query i sees keys 0 to i. An additive one is a tensor, which may hold -infinity.
enum class AttentionMask { none, causal, additive };

std::string_view to_string(AttentionMask mask);

// Where the rows of a tensor [batch][heads][rows][columns] lie, in elements. The columns of a row are adjacent.
struct RowStrides {
  Size batch = 0, head = 0, row = 0;

  bool operator==(const RowStrides&) const = default;
};

// One of the tensors of an attention problem.
struct AttentionTensor {
  std::string_view name;  // "query", "key", "value", "mask" or "output"
  Size batch = 1, heads = 1, rows = 1, columns = 1;
  RowStrides strides;  // 0 along an axis of one element

  Size offset(Size image, Size head, Size row) const {
    return image * strides.batch + head * strides.head + row * strides.row;
  }
  // The elements from its first to its last, with the gaps between its rows.
  Size extent() const { return offset(batch - 1, heads - 1, rows - 1) + columns; }
  // Whether each stride, unless it is 0, steps over all that the smaller ones span.
  bool has_separate_rows() const;
};

// output = softmax(scale * Q K^T + mask) V for each head, with f32 accumulators and statistics. A row whose keys are
// all masked with -infinity is NaN, as the formula has it. What lies between the rows of a tensor is never read or
// written. Each tensor starts on a multiple of 16 bytes.
struct AttentionProblem {
  DataType dtype = DataType::f16;  // of every tensor: f16 or bf16
  Size batch = 1;
  Size heads = 1;
  Size queries = 1;
  Size keys = 1;
  i64 head_size = 64;   // the columns of Q and K
  i64 value_size = 64;  // the columns of V and of the output
  float scale = 1;      // positive
  AttentionMask mask = AttentionMask::none;
  // Multiples of 16 bytes. Those of an input may be 0.
  RowStrides query_strides{}, key_strides{}, value_strides{}, output_strides{};
  // Of an additive mask [batch][heads][queries][keys]: any, or 0 to broadcast.
  RowStrides mask_strides{};

  // In the order of their buffers: Q, K, V, an additive mask if there is one, and the output.
  std::vector<AttentionTensor> tensors() const;

  std::vector<DataType> types() const { return {dtype}; }
  Size tensor_bytes() const;           // with the gaps between rows
  double flops() const;                // of the two products, over the keys that a causal mask leaves
  double least_traffic_bytes() const;  // each value that is needed read once, each output written once

  // The stride of an axis of one element does not count.
  bool operator==(const AttentionProblem& other) const;
};

inline constexpr i64 kSmallestHead = 32, kLargestHead = 512;

// The problem with every tensor contiguous, as [batch][heads][rows][columns]. Throws BadInput for a bad size.
AttentionProblem with_dense_strides(AttentionProblem problem);

// As for any Problem.
void check(const AttentionProblem& problem);
std::string canonical_key(const AttentionProblem& problem);
std::string to_flags(const AttentionProblem& problem);

// When reading, only "queries" and "head_size" are required. The tensors are contiguous by default, and the scale is
// 1 / sqrt(head_size).
void to_json(Json& json, const AttentionProblem& problem);
void from_json(const Json& json, AttentionProblem& problem);  // throws BadInput

}  // namespace convtune
