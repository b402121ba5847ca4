// A problem as a key, as flags and as JSON.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>

#include "ir/expr_text.hpp"
#include "problem/names.hpp"
#include "problem/product_problem.hpp"
#include "support/error.hpp"
#include "support/hash.hpp"

namespace convtune {
namespace {

template <typename Field>
Shape per_axis(const ProductProblem& problem, Field field) {
  Shape values;
  values.reserve(problem.axes.size());
  for (const Axis& axis : problem.axes) values.push_back(std::invoke(field, axis));
  return values;
}

// All beginnings, then all ends.
Shape all_pads(const ProductProblem& problem) {
  Shape pads = per_axis(problem, &Axis::pad_begin);
  for (const Axis& axis : problem.axes) pads.push_back(axis.pad_end);
  return pads;
}

// "1x7", or "3" when the axes agree.
std::string axes_text(const ProductProblem& problem, i64 Axis::*field) {
  const Shape values = per_axis(problem, field);
  const bool alike = std::equal(values.begin() + 1, values.end(), values.begin());
  return alike ? to_string(values.front()) : fmt::format("{}", fmt::join(values, "x"));
}

i64 integer_from(const Json& json) {
  if (!json.is_number_integer()) throw BadInput("a problem's sizes are whole numbers, and this is not: " + json.dump());
  return json.get<i64>();
}

// Through its shortest text, so that 0.1 is not written as 0.10000000149011612.
Json json_of(float factor) { return Json::parse(fmt::format("{}", factor)); }

float factor_from(const Json& json, const char* key) {
  return json.contains(key) ? parse_factor(key, json[key].dump()) : 1;
}

void read_convolution_fields(const Json& json, ProductProblem& problem) {
  problem.layout = parse_layout(json.at("layout").get<std::string>());
  problem.batch = integer_from(json.at("batch"));
  problem.channels = integer_from(json.at("channels"));
  problem.filters = integer_from(json.at("filters"));
  problem.groups = integer_from(json.at("groups"));
  const size_t rank = json.at("size").size();
  problem.axes.resize(rank);
  for (size_t i = 0; i < rank; ++i) {
    problem.axes[i] = {.size = integer_from(json.at("size").at(i)),
                       .filter = integer_from(json.at("filter_size").at(i)),
                       .stride = integer_from(json.at("stride").at(i)),
                       .dilation = integer_from(json.at("dilation").at(i)),
                       .pad_begin = integer_from(json.at("pads").at(i)),
                       .pad_end = integer_from(json.at("pads").at(rank + i)),
                       .output_pad = json.contains("output_pad") ? integer_from(json["output_pad"].at(i)) : 0};
  }
}

void read_gemm_fields(const Json& json, ProductProblem& problem) {
  problem.axes.clear();
  problem.batch = integer_from(json.at("m"));
  problem.filters = integer_from(json.at("n"));
  problem.channels = integer_from(json.at("k"));
}

ProductProblem unchecked_problem_from(const Json& json) {
  ProductProblem problem;
  problem.operation = parse_operation(json.at("op").get<std::string>());
  problem.dtype = parse_data_type(json.at("dtype").get<std::string>());
  problem.out_dtype = parse_data_type(json.at("out_dtype").get<std::string>());
  if (json.contains("accumulate"))
    problem.half_sums = parse_half_sums(json["accumulate"].get<std::string>(), problem.dtype);
  problem.epilogue = parse_epilogue(json.at("epilogue").get<std::string>());
  problem.epilogue.alpha = factor_from(json, "alpha");
  if (problem.epilogue.residual || factor_from(json, "beta") != 0) problem.epilogue.beta = factor_from(json, "beta");
  problem.trans_a = json.value("trans_a", false);
  problem.trans_b = json.value("trans_b", false);
  if (json.contains("gemm_batch")) problem.gemm_batch = integer_from(json["gemm_batch"]);
  (problem.is_gemm() ? read_gemm_fields : read_convolution_fields)(json, problem);
  if (json.contains("formula")) {
    const Exprs roots = exprs_from_json(json["formula"]);
    if (roots.size() != 1) throw BadInput("an epilogue has one formula");
    problem.epilogue.formula = roots[0];
  }
  if (json.contains("weight_dtype"))
    problem.packed = {parse_weight_type(json["weight_dtype"].get<std::string>()), integer_from(json.at("group_size"))};
  problem.constant_weights = json.value("constant_weights", false);
  if (json.contains("pitch")) {
    const Json& pitch = json["pitch"];
    problem.pitch = {integer_from(pitch.at("a")), integer_from(pitch.at("residual")), integer_from(pitch.at("out"))};
  }
  return problem;
}

void write_convolution(Json& json, const ProductProblem& problem) {
  json["batch"] = problem.batch;
  json["channels"] = problem.channels;
  json["filters"] = problem.filters;
  json["groups"] = problem.groups;
  json["size"] = per_axis(problem, &Axis::size);
  json["filter_size"] = per_axis(problem, &Axis::filter);
  json["stride"] = per_axis(problem, &Axis::stride);
  json["dilation"] = per_axis(problem, &Axis::dilation);
  json["pads"] = all_pads(problem);
  if (problem.operation == Operation::transposed) json["output_pad"] = per_axis(problem, &Axis::output_pad);
  json["output_size"] = per_axis(problem, [&](const Axis& axis) { return problem.y_size(axis); });
}

void write_gemm(Json& json, const ProductProblem& problem) {
  json["m"] = problem.batch;
  json["n"] = problem.filters;
  json["k"] = problem.channels;
  json["trans_a"] = problem.trans_a;
  json["trans_b"] = problem.trans_b;
  json["gemm_batch"] = problem.gemm_batch;
  json["alpha"] = json_of(problem.epilogue.alpha);
  json["beta"] = json_of(problem.epilogue.residual ? problem.epilogue.beta : 0);
  if (!problem.packed) return;
  json["weight_dtype"] = to_string(problem.packed->type);
  json["group_size"] = problem.packed->group_size;
}

std::string convolution_key(const ProductProblem& problem) {
  std::string key =
      fmt::format("{} n{} c{} f{} g{} i{} k{} s{} d{} p{}", to_string(problem.layout), problem.batch, problem.channels,
                  problem.filters, problem.groups, fmt::join(per_axis(problem, &Axis::size), "x"),
                  axes_text(problem, &Axis::filter), axes_text(problem, &Axis::stride),
                  axes_text(problem, &Axis::dilation), fmt::join(all_pads(problem), ","));
  if (problem.operation == Operation::transposed) key += " o" + axes_text(problem, &Axis::output_pad);
  return key;
}

std::string gemm_key(const ProductProblem& problem) {
  return fmt::format("{}{} b{} m{} n{} k{} alpha{} beta{}", problem.trans_a ? 't' : 'n', problem.trans_b ? 't' : 'n',
                     problem.gemm_batch, problem.batch, problem.filters, problem.channels, problem.epilogue.alpha,
                     problem.epilogue.beta) +
         (problem.packed ? fmt::format(" {}/{}", to_string(problem.packed->type), problem.packed->group_size) : "");
}

std::string convolution_flags(const ProductProblem& problem) {
  const bool even = per_axis(problem, &Axis::pad_begin) == per_axis(problem, &Axis::pad_end);
  const size_t rank = problem.axes.size();
  std::string flags = fmt::format("--shape{} {},{},{},{},{},{},{}", rank == 2 ? "" : fmt::format("{}d", rank),
                                  problem.batch, problem.channels, fmt::join(per_axis(problem, &Axis::size), ","),
                                  problem.filters, axes_text(problem, &Axis::filter), axes_text(problem, &Axis::stride),
                                  even ? axes_text(problem, &Axis::pad_begin) : "0");
  if (!even) flags += fmt::format(" --pads {}", fmt::join(all_pads(problem), ","));
  if (const std::string text = axes_text(problem, &Axis::dilation); text != "1") flags += " --dilation " + text;
  if (problem.groups != 1) flags += fmt::format(" --groups {}", problem.groups);
  if (problem.operation != Operation::fprop) flags += fmt::format(" --op {}", to_string(problem.operation));
  if (const std::string text = axes_text(problem, &Axis::output_pad); text != "0") flags += " --output-pad " + text;
  if (problem.layout != Layout::nhwc) flags += fmt::format(" --layout {}", to_string(problem.layout));
  return flags;
}

std::string gemm_flags(const ProductProblem& problem) {
  std::string flags = fmt::format("--gemm {},{},{}", problem.batch, problem.filters, problem.channels);
  if (problem.trans_a) flags += " --trans-a";
  if (problem.trans_b) flags += " --trans-b";
  if (problem.gemm_batch != 1) flags += fmt::format(" --gemm-batch {}", problem.gemm_batch);
  if (problem.epilogue.alpha != 1) flags += fmt::format(" --alpha {}", problem.epilogue.alpha);
  if (problem.epilogue.beta != 1) flags += fmt::format(" --beta {}", problem.epilogue.beta);
  if (const std::optional<PackedWeights>& packed = problem.packed)
    flags += fmt::format(" --weight-dtype {} --group-size {}", to_string(packed->type), packed->group_size);
  return flags;
}

std::string pitch_text(const Pitches& pitch) {
  std::string text;
  for (const auto& [name, value] : {std::pair("a", pitch.a), {"residual", pitch.residual}, {"out", pitch.out}}) {
    if (value != 0) text += fmt::format(" {}={}", name, value);
  }
  return text.empty() ? "" : "pitch" + text;
}

std::string fusion_key(const ProductProblem& problem) {
  const std::optional<Expr>& formula = problem.epilogue.formula;
  return (formula ? " formula:" + hash_hex(exprs_to_json({*formula}).dump()) : "") +
         (problem.pitch == Pitches{} ? "" : " " + pitch_text(problem.pitch)) +
         (problem.constant_weights ? " constant" : "");
}

}  // namespace

std::string canonical_key(const ProductProblem& problem) {
  return fmt::format("{} {}>{} {} {}{}", to_string(problem.operation), to_string(problem.dtype),
                     to_string(problem.out_dtype), problem.is_gemm() ? gemm_key(problem) : convolution_key(problem),
                     to_string(problem.epilogue), problem.half_sums ? " sums:f16" : "") +
         fusion_key(problem);
}

std::string to_flags(const ProductProblem& problem) {
  std::string flags = problem.is_gemm() ? gemm_flags(problem) : convolution_flags(problem);
  if (problem.dtype != DataType::f16) flags += fmt::format(" --dtype {}", to_string(problem.dtype));
  if (problem.out_dtype != default_out_dtype(problem.dtype)) {
    flags += fmt::format(" --out-dtype {}", to_string(problem.out_dtype));
  }
  if (problem.half_sums) flags += " --accumulate f16";
  Epilogue implied = default_epilogue(problem.operation);
  implied.residual = problem.epilogue.beta != 1;
  if (const std::string steps = to_string(problem.epilogue); steps != to_string(implied))
    flags += " --epilogue " + steps;
  if (problem.epilogue.formula) flags += fmt::format(" ({})", to_string(*problem.epilogue.formula, {"x", "residual"}));
  if (problem.pitch != Pitches{}) flags += fmt::format(" ({})", pitch_text(problem.pitch));
  if (problem.constant_weights) flags += " (constant weights)";
  return flags;
}

void to_json(Json& json, const ProductProblem& problem) {
  json = Json::object();
  json["op"] = to_string(problem.operation);
  json["dtype"] = to_string(problem.dtype);
  json["out_dtype"] = to_string(problem.out_dtype);
  if (problem.half_sums) json["accumulate"] = "f16";
  if (!problem.is_gemm()) json["layout"] = to_string(problem.layout);
  json["epilogue"] = to_string(problem.epilogue);
  (problem.is_gemm() ? write_gemm : write_convolution)(json, problem);
  if (problem.epilogue.formula) json["formula"] = exprs_to_json({*problem.epilogue.formula});
  const auto& [a, residual, out] = problem.pitch;
  if (problem.pitch != Pitches{}) json["pitch"] = {{"a", a}, {"residual", residual}, {"out", out}};
  if (problem.constant_weights) json["constant_weights"] = true;
}

void from_json(const Json& json, ProductProblem& problem) {
  ProductProblem read = unchecked_problem_from(json);
  check(read);
  problem = std::move(read);
}

}  // namespace convtune
