#include "import/onnx/resampling.hpp"

#include <fmt/core.h>

#include <cmath>

namespace convtune::onnx_import {
namespace {

// Where a sample lies on the input's axis.
struct Coordinate {
  Expr top;
  Size bottom;
};

Coordinate coordinate_of(const Resampling& how, const VaryingAxis& along, const Expr& i) {
  const bool has_whole_length = along.output * along.over == along.input * along.under;
  const bool aligns = how.coordinates == "align_corners";
  const bool needs_length = (aligns && !how.aligns_to_output) || how.coordinates == "half_pixel_symmetric";
  if (how.crops() || how.antialiases || (how.excludes_outside && how.mode == "cubic") ||
      (needs_length && !has_whole_length))
    throw BadInput("its mode of resampling needs a fixed size");
  if (aligns) return {i * (along.input - 1), max(along.output - 1, 1)};
  if (how.coordinates == "asymmetric") return {i * along.over, along.under};
  const Expr centre = (2 * i + 1) * along.over;
  if (how.coordinates == "tf_half_pixel_for_nn") return {centre, 2 * along.under};
  const Expr is_alone = how.coordinates == "pytorch_half_pixel" ? less(along.output, 2) : 0;
  return {select(is_alone, 0, centre - along.under), 2 * along.under};
}

Expr nearest_to(const Resampling& how, const VaryingAxis& along, const Coordinate& x) {
  if (how.rounding == "round_prefer_floor") return floor_div(2 * x.top + x.bottom - 1, 2 * x.bottom);
  if (how.rounding == "round_prefer_ceil") return floor_div(2 * x.top + x.bottom, 2 * x.bottom);
  const bool rounds_up = how.rounding.empty() ? along.under < along.over : how.rounding == "ceil";
  return floor_div(rounds_up ? x.top + x.bottom - 1 : x.top, x.bottom);
}

// Taps 0 and 1 are the samples on each side. A cubic filter also has taps -1 and 2.
Expr tap_weight(const Resampling& how, i64 tap, const Expr& fraction) {
  const Expr distance = tap > 0 ? tap - fraction : fraction - tap;
  if (how.mode == "linear") return 1 - distance;
  const double a = how.cubic_coefficient;
  if (tap == 0 || tap == 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

}  // namespace

VaryingAxis VaryingAxis::scaled(size_t axis, Size input, double scale) {
  constexpr i64 kFinest = 256;
  for (i64 over = 1; over <= kFinest && scale > 0 && scale <= kFinest; over *= 2) {
    const double under = scale * static_cast<double>(over);
    if (under == std::floor(under))
      return {axis, input, input * static_cast<i64>(under) / over, over, static_cast<i64>(under)};
  }
  throw BadInput(fmt::format("the scale of a size that varies must be a multiple of 1/{0} up to {0}, not {1}", kFinest,
                             static_cast<float>(scale)));
}

VaryingAxis VaryingAxis::sized(size_t axis, Size input, Size output) {
  check_shape({output});
  const Size common = common_divisor(input, output);
  return {axis, input, output, input / common, output / common};
}

ValueId resample_varying_axis(Graph& graph, ValueId x, const Resampling& how, const VaryingAxis& along) {
  if (along.over == along.under && !how.crops()) return x;
  TensorType type = graph[x].type;
  type.shape[along.axis] = along.output;
  check_shape(type.shape);
  const Coordinate centre = coordinate_of(how, along, axis(along.axis, along.output));
  const auto sample = [&](const Expr& place) {
    Exprs index = axes_of(type.shape);
    index[along.axis] = clamp(place, 0, along.input - 1);
    return graph.at(x, index);
  };
  if (how.mode == "nearest") return graph.add_compute(type, sample(nearest_to(how, along, centre)));
  const Expr fraction = to_real(modulo(centre.top, centre.bottom)) / to_real(centre.bottom);
  const i64 reach = how.mode == "linear" ? 1 : 2;
  Expr total = 0;
  for (i64 tap = 1 - reach; tap <= reach; ++tap)
    total = total + sample(floor_div(centre.top, centre.bottom) + tap) * tap_weight(how, tap, fraction);
  return graph.add_compute(type, total);
}

}  // namespace convtune::onnx_import
