#pragma once

#include "ir/size.hpp"

namespace convtune {

// One spatial axis of a convolution.
struct Axis {
  Size size = 1;
  i64 filter = 1;
  i64 stride = 1;
  i64 dilation = 1;
  i64 pad_begin = 0;
  i64 pad_end = 0;
  i64 output_pad = 0;  // of a transposed convolution; otherwise 0

  // How many elements one window spans.
  i64 reach() const { return (filter - 1) * dilation + 1; }
  Size output() const { return (size + pad_begin + pad_end - reach()) / stride + 1; }
  Size transposed_output() const { return (size - 1) * stride + reach() - pad_begin - pad_end + output_pad; }
  bool operator==(const Axis&) const = default;
};

}  // namespace convtune
