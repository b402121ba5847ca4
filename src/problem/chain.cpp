#include "problem/chain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "ir/expr_text.hpp"
#include "ir/walk.hpp"
#include "support/error.hpp"
#include "support/hash.hpp"

namespace convtune {
namespace {

constexpr size_t kMostLayers = 3;

Shape channels_first(Shape shape) {
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

void require_of_chain(bool holds, std::string_view otherwise) {
  if (!holds) throw BadInput(fmt::format("a chain of layers {}", otherwise));
}

void check_layers(const ChainProblem& chain) {
  require_of_chain(!chain.layers.empty() && chain.layers.size() <= kMostLayers, "has one to three layers");
  require_of_chain(size_of(chain.dtype()) <= 2, "has a type of 8 or 16 bits");
  for (size_t i = 0; i < chain.layers.size(); ++i) {
    const ProductProblem& layer = chain.layers[i];
    check(layer);
    const bool may_convert = i + 1 == chain.layers.size() && (chain.planar_output || chain.has_levels());
    require_of_chain(layer.operation == Operation::fprop && layer.layout == Layout::nhwc && !layer.half_sums &&
                         layer.dtype == chain.dtype() && (layer.out_dtype == layer.dtype || may_convert),
                     "has forward, channels-last convolutions of one type");
    require_of_chain(layer.epilogue.scale || !chain.has_levels(), "needs scales for levels");
    require_of_chain(i == 0 || layer.a_shape() == chain.layers[i - 1].out_shape(), "has sizes that do not follow on");
  }
  if (!chain.shortcut) return;
  const ProductProblem& shortcut = *chain.shortcut;
  check(shortcut);
  require_of_chain(shortcut.operation == Operation::fprop && shortcut.layout == Layout::nhwc && has_one_tap(shortcut) &&
                       shortcut.dtype == chain.dtype() && shortcut.epilogue == kNoEpilogue &&
                       shortcut.out_shape() == chain.layers[0].out_shape() && chain.layers[0].groups == 1,
                   "needs a shortcut that is a bare 1x1 convolution, with the first layer's output sizes");
}

void check_ends(const ChainProblem& chain) {
  const auto is_wide_real = [](DataType type) { return type <= DataType::f32 && type != DataType::tf32; };
  const ProductProblem& last = chain.layers.back();
  require_of_chain(!chain.planar_input || (is_wide_real(*chain.planar_input) && chain.layers[0].pitch.a == 0),
                   "needs a planar input that is dense, and of 16 or 32 bits");
  require_of_chain(!chain.planar_output || (last.pitch.out == 0 && !last.epilogue.residual),
                   "needs a planar output that is dense, and has no residual");
  require_of_chain(!chain.has_levels() || (!chain.prologue && !chain.shortcut && !chain.moments),
                   "has no prologue, shortcut or moments in 8 bits");
  if (const auto& levels = chain.input_levels) {
    const i64 most_zero_point = levels->dtype == DataType::s8 ? 127 : 0;
    require_of_chain(chain.planar_input && chain.dtype() == DataType::f16 && holds_levels(levels->dtype) &&
                         levels->scale > 0x1p-64F && levels->scale < 0x1p64F && levels->zero_point <= most_zero_point &&
                         levels->zero_point >= -128,
                     "quantises only a planar input for a layer in f16");
  }
  require_of_chain(!chain.moments || is_wide_real(chain.moments->dtype), "needs moments of 16 or 32 bits");
  require_of_chain((chain.keeps_last || !chain.pool.empty()) && (!chain.keeps_first || chain.layers.size() > 1),
                   "stores outputs that it does not have, or none");
  if (const auto& prologue = chain.prologue) {
    const Exprs inputs = nodes_of({prologue->formula}, Op::variable);
    require_of_chain(prologue->formula.is_real() && inputs == Exprs{variable(0)} && steepest_slope(prologue->formula),
                     "needs a prologue that is a continuous function of its input");
    for (const auto& table : {prologue->scale, prologue->shift}) {
      require_of_chain(!table || is_wide_real(table->dtype), "needs a prologue's tables to be of 16 or 32 bits");
    }
  }
  require_of_chain(chain.pool.empty() || (chain.pool.size() == 2 && last.axes.size() == 2), "pools over two axes");
  for (size_t i = 0; i < chain.pool.size(); ++i) {
    const Axis& window = chain.pool[i];
    for (const i64 size : {window.filter, window.stride}) check_size("a pool's window or stride", size, 1);
    require_of_chain(window.size == last.y_size(last.axes[i]) && window.dilation == 1 && window.output_pad == 0 &&
                         std::min(window.pad_begin, window.pad_end) >= 0 &&
                         std::max(window.pad_begin, window.pad_end) < window.filter &&
                         window.filter <= window.size.least() + window.pad_begin + window.pad_end,
                     "has a pool that does not fit its last layer");
  }
}

Json table_json(const std::optional<ChainProblem::Prologue::Table>& table) {
  return table ? Json{{"dtype", to_string(table->dtype)}, {"per_image", table->per_image}} : Json();
}

std::optional<ChainProblem::Prologue::Table> table_from(const Json& json) {
  if (json.is_null()) return std::nullopt;
  return {{data_type_named(json.at("dtype").get<std::string>()), json.at("per_image").get<bool>()}};
}

}  // namespace

bool has_one_tap(const ProductProblem& layer) {
  return layer.groups == 1 && std::ranges::all_of(layer.axes, [](const Axis& axis) {
           return axis.filter == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
         });
}

bool is_pointwise(const ProductProblem& layer) {
  return has_one_tap(layer) && std::ranges::all_of(layer.axes, [](const Axis& axis) { return axis.stride == 1; });
}

bool is_depthwise(const ProductProblem& layer) {
  return layer.groups > 1 && layer.groups == layer.channels && layer.groups == layer.filters;
}

Size image_pixels(const ProductProblem& layer) { return layer.out_elements() / layer.batch / layer.filters; }

std::string_view to_string(ChainTensor::Role role) {
  constexpr std::array<std::string_view, 12> kNames = {
      "input",    "scale",  "shift",  "shortcut_input", "shortcut_weights", "weights", "bias",
      "residual", "output", "pooled", "mean",           "variance"};
  return kNames.at(static_cast<size_t>(role));
}

std::vector<ChainTensor> ChainProblem::tensors() const {
  using enum ChainTensor::Role;
  const ProductProblem& first = layers.front();
  const ProductProblem& last = layers.back();
  std::vector<ChainTensor> all = {planar_input ? ChainTensor{input, 0, {*planar_input, channels_first(first.a_shape())}}
                                               : ChainTensor{input, 0, {dtype(), first.a_shape()}, first.pitch.a}};
  const auto add_table = [&](ChainTensor::Role role, const std::optional<Prologue::Table>& table) {
    if (table) all.push_back({role, 0, {table->dtype, {table->per_image ? first.batch : Size(1), first.channels}}});
  };
  if (prologue) {
    add_table(scale, prologue->scale);
    add_table(shift, prologue->shift);
  }
  if (shortcut) {
    all.push_back({shortcut_input, 0, {dtype(), shortcut->a_shape()}, shortcut->pitch.a});
    all.push_back({shortcut_weights, 0, {dtype(), shortcut->b_shape()}});
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    const ProductProblem& layer = layers[i];
    all.push_back({weights, i, {dtype(), layer.b_shape()}});
    if (const i64 tables = layer.epilogue.bias_tables())
      all.push_back({bias, i, {layer.bias_dtype(), {tables, layer.filters}}});
    if (layer.epilogue.residual)
      all.push_back({residual, i, {layer.out_dtype, layer.out_shape()}, layer.pitch.residual});
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    if (stores(i)) all.push_back({output, i, {layers[i].out_dtype, layers[i].out_shape()}, layers[i].pitch.out});
  }
  if (planar_output) all.back().type.shape = channels_first(last.out_shape());
  if (!pool.empty())
    all.push_back({pooled, 0, {last.out_dtype, {last.batch, pool[0].output(), pool[1].output(), last.filters}}});
  if (moments) all.push_back({mean, 0, {moments->dtype, {last.batch, last.filters}}});
  if (moments && moments->with_variance) all.push_back({variance, 0, all.back().type});
  return all;
}

std::optional<size_t> ChainProblem::place_of(ChainTensor::Role role, size_t layer) const {
  const std::vector<ChainTensor> all = tensors();
  const auto found = std::ranges::find_if(
      all, [&](const ChainTensor& tensor) { return tensor.role == role && tensor.layer == layer; });
  return found == all.end() ? std::nullopt : std::optional<size_t>(found - all.begin());
}

std::vector<DataType> ChainProblem::types() const {
  std::vector<DataType> all = {dtype()};
  for (const ChainTensor& tensor : tensors()) all.push_back(tensor.type.dtype);
  return all;
}

Size ChainProblem::tensor_bytes() const {
  Size bytes = 0;
  for (const ChainTensor& tensor : tensors()) bytes += tensor.span() * size_of(tensor.type.dtype);
  return bytes;
}

double ChainProblem::flops() const {
  double total = shortcut ? shortcut->flops() : 0;
  for (const ProductProblem& layer : layers) total += layer.flops();
  return total;
}

double ChainProblem::least_traffic_bytes() const {
  double bytes = 0;
  for (const ChainTensor& tensor : tensors()) {
    double share = 1;  // a stride may skip pixels
    if (tensor.role == ChainTensor::Role::input || tensor.role == ChainTensor::Role::shortcut_input) {
      for (const Axis& axis : (tensor.role == ChainTensor::Role::input ? layers.front() : *shortcut).axes) {
        share *= std::min(1.0, real(axis.output() * axis.filter) / real(axis.size));
      }
    }
    bytes += share * real(tensor.type.bytes());
  }
  return bytes;
}

void check(const ChainProblem& problem) {
  check_layers(problem);
  check_ends(problem);
}

std::string canonical_key(const ChainProblem& problem) { return "chain " + hash_hex(Json(problem).dump()); }

std::string to_flags(const ChainProblem& problem) {
  std::vector<std::string> parts;
  if (problem.planar_input) parts.push_back(fmt::format("planar {}", to_string(*problem.planar_input)));
  if (problem.input_levels) parts.push_back(fmt::format("quantise to {}", to_string(problem.input_levels->dtype)));
  if (problem.prologue) parts.push_back("prologue " + to_string(problem.prologue->formula, {"x"}));
  for (size_t i = 0; i < problem.layers.size(); ++i) {
    parts.push_back(to_flags(problem.layers[i]));
    if (i == 0 && problem.shortcut) parts.back() += " + " + to_flags(*problem.shortcut);
    if (i == 0 && problem.keeps_first) parts.back() += " (stored)";
  }
  if (problem.planar_output) parts.emplace_back("planar");
  if (!problem.pool.empty())
    parts.push_back(fmt::format("max pool {}x{}", problem.pool[0].filter, problem.pool[1].filter));
  if (problem.moments) parts.emplace_back(problem.moments->with_variance ? "mean and variance" : "mean");
  return fmt::format("chain [{}]", fmt::join(parts, " > "));
}

void to_json(Json& json, const ChainProblem& problem) {
  json = {{"op", "chain"}, {"layers", problem.layers}};
  if (problem.planar_input) json["planar_input"] = to_string(*problem.planar_input);
  if (const auto& levels = problem.input_levels) {
    json["input_levels"] = {
        {"dtype", to_string(levels->dtype)}, {"scale", levels->scale}, {"zero_point", levels->zero_point}};
  }
  if (const auto& prologue = problem.prologue) {
    json["prologue"] = {{"scale", table_json(prologue->scale)},
                        {"shift", table_json(prologue->shift)},
                        {"formula", exprs_to_json({prologue->formula})}};
  }
  if (problem.shortcut) json["shortcut"] = *problem.shortcut;
  if (problem.keeps_first) json["keeps_first"] = true;
  if (!problem.keeps_last) json["keeps_last"] = false;
  if (problem.planar_output) json["planar_output"] = true;
  for (const Axis& window : problem.pool) {
    json["pool"].push_back({{"size", window.size},
                            {"window", window.filter},
                            {"stride", window.stride},
                            {"pads", {window.pad_begin, window.pad_end}}});
  }
  if (const auto& moments = problem.moments) {
    json["moments"] = {{"dtype", to_string(moments->dtype)}, {"variance", moments->with_variance}};
  }
}

void from_json(const Json& json, ChainProblem& problem) {
  ChainProblem chain{.layers = json.at("layers").get<std::vector<ProductProblem>>(),
                     .keeps_first = json.value("keeps_first", false),
                     .keeps_last = json.value("keeps_last", true),
                     .planar_output = json.value("planar_output", false)};
  if (json.contains("planar_input")) chain.planar_input = data_type_named(json["planar_input"].get<std::string>());
  if (json.contains("input_levels")) {
    const Json& levels = json["input_levels"];
    chain.input_levels = {data_type_named(levels.at("dtype").get<std::string>()), levels.at("scale").get<float>(),
                          levels.at("zero_point").get<i64>()};
  }
  if (json.contains("prologue")) {
    const Json& prologue = json["prologue"];
    const Exprs roots = exprs_from_json(prologue.at("formula"));
    require_of_chain(roots.size() == 1, "needs a prologue of one formula");
    chain.prologue = {table_from(prologue.at("scale")), table_from(prologue.at("shift")), roots[0]};
  }
  if (json.contains("shortcut")) chain.shortcut = json["shortcut"].get<ProductProblem>();
  for (const Json& window : json.value("pool", Json::array())) {
    chain.pool.push_back({.size = window.at("size"),
                          .filter = window.at("window"),
                          .stride = window.at("stride"),
                          .pad_begin = window.at("pads").at(0),
                          .pad_end = window.at("pads").at(1)});
  }
  if (json.contains("moments")) {
    const Json& moments = json["moments"];
    chain.moments = {data_type_named(moments.at("dtype").get<std::string>()), moments.at("variance").get<bool>()};
  }
  check(chain);
  problem = std::move(chain);
}

}  // namespace convtune
