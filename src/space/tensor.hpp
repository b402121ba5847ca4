#pragma once

#include <array>

#include "plan/launch_plan.hpp"

namespace convtune {

// Every tensor has these four axes. In activations a row is an image; in weights it is a filter, and a cell is a tap.
// A matrix has one cell, and a stack of matrices is so many groups.
enum class TensorAxis { group, row, cell, channel };

// Outermost first.
using Order = std::array<TensorAxis, 4>;
inline constexpr Order kChannelsLast = {TensorAxis::row, TensorAxis::cell, TensorAxis::group, TensorAxis::channel};
inline constexpr Order kChannelsFirst = {TensorAxis::row, TensorAxis::group, TensorAxis::channel, TensorAxis::cell};
inline constexpr Order kByRows = {TensorAxis::group, TensorAxis::row, TensorAxis::cell, TensorAxis::channel};
inline constexpr Order kByRowsCellsLast = {TensorAxis::group, TensorAxis::row, TensorAxis::channel, TensorAxis::cell};
inline constexpr Order kByChannels = {TensorAxis::group, TensorAxis::channel, TensorAxis::cell, TensorAxis::row};
inline constexpr Order kByChannelsCellsLast = {TensorAxis::group, TensorAxis::channel, TensorAxis::row,
                                               TensorAxis::cell};

// A tensor in memory. It is dense, but for some unused values that may follow each run along its innermost axis, or
// each pixel of a depthwise layer.
struct Tensor {
  Pointer at{};
  i64 element_bytes = 2;
  Size groups = 1, rows = 1, cells = 1, channels = 1;
  Order order = kByRows;
  i64 slack = 0;

  Size size(TensorAxis dim) const;
  Size stored_size(TensorAxis dim) const { return size(dim) + (dim == slack_axis() ? slack : 0); }
  Size stride(TensorAxis dim) const;  // in elements
  TensorAxis inner() const { return order.back(); }
  TensorAxis slack_axis() const {
    return order == kChannelsLast && channels == 1 && groups > 1 ? TensorAxis::group : inner();
  }
  Size elements() const { return groups * rows * cells * channels; }
  Size bytes() const { return element_bytes * stride(order.front()) * size(order.front()); }

  // The widest aligned access along an axis, in elements and of at most 16 bytes.
  i64 vector_along(TensorAxis dim) const;
  // Whether the values would lie just where they do in `other` order too.
  bool is_also(const Order& other) const;

  bool operator==(const Tensor&) const = default;
};

}  // namespace convtune
