#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/quantisation.hpp"
#include "plan/launch_plan.hpp"
#include "problem/product_problem.hpp"

namespace convtune {

// One of the tensors of a ChainProblem.
struct ChainTensor {
  // Inputs, then outputs.
  enum class Role : std::uint8_t {
    input,
    scale,  // of the prologue
    shift,
    shortcut_input,
    shortcut_weights,
    weights,
    bias,
    residual,
    output,
    pooled,
    mean,
    variance,
  };

  Role role = Role::input;
  size_t layer = 0;  // for weights, bias, residual and output; otherwise 0
  TensorType type;
  i64 pitch = 0;  // as in Pitches

  bool is_output() const { return role >= Role::output; }
  // Kernels may read these while the kernel before them still runs.
  bool is_constant() const { return role >= Role::shortcut_weights && role <= Role::bias; }
  Size span() const { return span_of(type.shape, pitch); }
};

// Convolutions in a row, with the work before and after them, as one kernel. For example, MobileNet's inverted residual
// is three layers, and ResNet's first kernel is one layer and a pool. Only compiling a model makes these.
//
// What passes from one part to the next is rounded to the layers' type, as it would be between kernels.
struct ChainProblem {
  // The first layer reads formula(x * scale + shift) in place of its input x. Its padding stays zero.
  struct Prologue {
    // A value for each channel, and perhaps for each image.
    struct Table {
      DataType dtype = DataType::f32;
      bool per_image = false;

      bool operator==(const Table&) const = default;
    };

    std::optional<Table> scale{}, shift{};
    Expr formula = variable(0);

    bool operator==(const Prologue&) const = default;
  };

  // The first layer reads its input x quantised: as the level of x / scale, less the zero point.
  struct Levels {
    DataType dtype = DataType::s8;
    float scale = 1;
    i64 zero_point = 0;

    bool operator==(const Levels&) const = default;
  };

  // Of each channel of each image of the last layer's output.
  struct Moments {
    DataType dtype = DataType::f32;
    bool with_variance = false;

    bool operator==(const Moments&) const = default;
  };

  // Forward and channels-last, in a type of 8 or 16 bits. Each reads the output of the one before.
  std::vector<ProductProblem> layers;
  std::optional<DataType> planar_input{};  // the input has this type, and is [N][C][sizes...]
  std::optional<Levels> input_levels{};    // only for a planar input
  std::optional<Prologue> prologue{};
  // A 1x1 convolution of another input, without an epilogue. Its sums are added to the first layer's.
  std::optional<ProductProblem> shortcut{};
  bool keeps_first = false;    // of several layers, the first one's output is stored too
  bool keeps_last = true;      // false if only the pool reads it
  bool planar_output = false;  // the last layer's output is [N][F][sizes...], and may have another type
  std::vector<Axis> pool{};    // the windows of a max pool over the last layer's output, if there is one
  std::optional<Moments> moments{};

  DataType dtype() const { return layers.front().dtype; }
  bool has_levels() const { return holds_levels(dtype()) || holds_levels(layers.back().out_dtype); }
  bool stores(size_t layer) const { return layer + 1 == layers.size() ? keeps_last : layer == 0 && keeps_first; }
  // Its buffers are tensor_buffer(0), tensor_buffer(1), ... in this order.
  std::vector<ChainTensor> tensors() const;
  std::optional<size_t> place_of(ChainTensor::Role role, size_t layer = 0) const;
  bool has(ChainTensor::Role role, size_t layer = 0) const { return place_of(role, layer).has_value(); }
  // Throws std::bad_optional_access if it has no such tensor.
  Buffer buffer_of(ChainTensor::Role role, size_t layer = 0) const {
    return tensor_buffer(place_of(role, layer).value());
  }

  std::vector<DataType> types() const;
  Size tensor_bytes() const;
  double flops() const;
  double least_traffic_bytes() const;

  bool operator==(const ChainProblem&) const = default;
};

// Whether every output reads one pixel, and all of its channels. It may have a stride.
bool has_one_tap(const ProductProblem& layer);
bool is_pointwise(const ProductProblem& layer);  // and has none
bool is_depthwise(const ProductProblem& layer);  // one filter for each channel
// The output pixels of one image.
Size image_pixels(const ProductProblem& layer);

std::string_view to_string(ChainTensor::Role role);

// As for any Problem.
void check(const ChainProblem& problem);
std::string canonical_key(const ChainProblem& problem);
std::string to_flags(const ChainProblem& problem);
void to_json(Json& json, const ChainProblem& problem);
void from_json(const Json& json, ChainProblem& problem);

}  // namespace convtune
