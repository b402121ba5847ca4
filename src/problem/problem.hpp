#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/integers.hpp"
#include "support/json.hpp"

namespace convtune {

enum class Operation { fprop };
enum class DataType { f16 };
enum class Layout { nhwc };
enum class Activation { none, relu };

struct Epilogue {
  bool bias = true;
  Activation activation = Activation::relu;

  bool operator==(const Epilogue&) const = default;
};

// One spatial axis of a convolution.
struct Axis {
  i64 size = 1;
  i64 filter = 1;
  i64 stride = 1;
  i64 dilation = 1;
  i64 pad_begin = 0;
  i64 pad_end = 0;

  // How many input cells one window spans.
  i64 reach() const { return (filter - 1) * dilation + 1; }
  i64 output() const { return (size + pad_begin + pad_end - reach()) / stride + 1; }
  bool operator==(const Axis&) const = default;
};

// What to compute: input [batch][axes...][channels], weights [filters][taps...][channels / groups] and
// output [batch][outputs...][filters]. Once check() has passed, none of the products below overflows.
struct Problem {
  Operation operation = Operation::fprop;
  DataType dtype = DataType::f16;
  DataType out_dtype = DataType::f16;
  Layout layout = Layout::nhwc;
  Epilogue epilogue;
  i64 batch = 1;
  i64 channels = 1;
  i64 filters = 1;
  i64 groups = 1;
  std::vector<Axis> axes = std::vector<Axis>(2);  // outermost first

  const Axis& height() const { return axes[axes.size() - 2]; }
  const Axis& width() const { return axes.back(); }
  i64 group_channels() const { return channels / groups; }
  i64 group_filters() const { return filters / groups; }
  i64 taps() const;
  i64 image_pixels() const;  // output pixels of one image
  i64 pixels() const { return batch * image_pixels(); }
  i64 depth() const { return taps() * group_channels(); }  // products summed into each output

  i64 input_elements() const;
  i64 weight_elements() const { return filters * depth(); }
  i64 output_elements() const { return pixels() * filters; }
  i64 tensor_bytes() const;  // all of the problem's tensors together

  double flops() const;
  double least_traffic_bytes() const;  // each value that is needed read once, each output written once

  bool operator==(const Problem&) const = default;
};

i64 size_of(DataType type);

// Throws BadInput unless the problem is well formed. Every single size, padded axes included, is below 2^31.
void check(const Problem& problem);
void check_size(std::string_view name, i64 value, i64 least);

// Equal problems have equal keys, in every release.
std::string canonical_key(const Problem& problem);

// The command-line flags that state the problem, defaults left out.
std::string to_flags(const Problem& problem);

void to_json(Json& json, const Problem& problem);
void from_json(const Json& json, Problem& problem);  // throws BadInput

}  // namespace convtune
