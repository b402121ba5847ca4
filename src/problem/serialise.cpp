// A problem as a key, as flags and as JSON.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>

#include "problem/names.hpp"
#include "problem/problem.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

template <typename Field>
std::vector<i64> per_axis(const Problem& problem, Field field) {
  std::vector<i64> values;
  values.reserve(problem.axes.size());
  for (const Axis& axis : problem.axes) values.push_back(std::invoke(field, axis));
  return values;
}

// All beginnings, then all ends.
std::vector<i64> all_pads(const Problem& problem) {
  std::vector<i64> pads = per_axis(problem, &Axis::pad_begin);
  for (const Axis& axis : problem.axes) pads.push_back(axis.pad_end);
  return pads;
}

// "1x7", or "3" when the axes agree.
std::string axes_text(const Problem& problem, i64 Axis::*field) {
  const std::vector<i64> values = per_axis(problem, field);
  const bool alike = std::equal(values.begin() + 1, values.end(), values.begin());
  return alike ? std::to_string(values.front()) : fmt::format("{}", fmt::join(values, "x"));
}

i64 integer_from(const Json& json) {
  if (!json.is_number_integer()) throw BadInput("a problem's sizes are whole numbers, and this is not: " + json.dump());
  return json.get<i64>();
}

Problem unchecked_problem_from(const Json& json) {
  Problem problem;
  problem.operation = parse_operation(json.at("op").get<std::string>());
  problem.dtype = parse_data_type(json.at("dtype").get<std::string>());
  problem.out_dtype = parse_data_type(json.at("out_dtype").get<std::string>());
  problem.layout = parse_layout(json.at("layout").get<std::string>());
  problem.epilogue = parse_epilogue(json.at("epilogue").get<std::string>());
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
                       .pad_end = integer_from(json.at("pads").at(rank + i))};
  }
  return problem;
}

}  // namespace

std::string canonical_key(const Problem& problem) {
  return fmt::format("{} {}>{} {} n{} c{} f{} g{} i{} k{} s{} d{} p{} {}", to_string(problem.operation),
                     to_string(problem.dtype), to_string(problem.out_dtype), to_string(problem.layout), problem.batch,
                     problem.channels, problem.filters, problem.groups, fmt::join(per_axis(problem, &Axis::size), "x"),
                     axes_text(problem, &Axis::filter), axes_text(problem, &Axis::stride),
                     axes_text(problem, &Axis::dilation), fmt::join(all_pads(problem), ","),
                     to_string(problem.epilogue));
}

std::string to_flags(const Problem& problem) {
  const bool even = per_axis(problem, &Axis::pad_begin) == per_axis(problem, &Axis::pad_end);
  std::string flags =
      fmt::format("--shape {},{},{},{},{},{},{}", problem.batch, problem.channels,
                  fmt::join(per_axis(problem, &Axis::size), ","), problem.filters, axes_text(problem, &Axis::filter),
                  axes_text(problem, &Axis::stride), even ? axes_text(problem, &Axis::pad_begin) : "0");
  if (!even) flags += fmt::format(" --pads {}", fmt::join(all_pads(problem), ","));
  if (const std::string dilation = axes_text(problem, &Axis::dilation); dilation != "1")
    flags += " --dilation " + dilation;
  if (problem.groups != 1) flags += fmt::format(" --groups {}", problem.groups);
  if (problem.epilogue != Epilogue{}) flags += " --epilogue " + to_string(problem.epilogue);
  return flags;
}

void to_json(Json& json, const Problem& problem) {
  json = Json::object();
  json["op"] = to_string(problem.operation);
  json["dtype"] = to_string(problem.dtype);
  json["out_dtype"] = to_string(problem.out_dtype);
  json["layout"] = to_string(problem.layout);
  json["epilogue"] = to_string(problem.epilogue);
  json["batch"] = problem.batch;
  json["channels"] = problem.channels;
  json["filters"] = problem.filters;
  json["groups"] = problem.groups;
  json["size"] = per_axis(problem, &Axis::size);
  json["filter_size"] = per_axis(problem, &Axis::filter);
  json["stride"] = per_axis(problem, &Axis::stride);
  json["dilation"] = per_axis(problem, &Axis::dilation);
  json["pads"] = all_pads(problem);
  json["output_size"] = per_axis(problem, &Axis::output);
}

void from_json(const Json& json, Problem& problem) {
  try {
    Problem read = unchecked_problem_from(json);
    check(read);
    problem = std::move(read);
  } catch (const Json::exception& error) {
    throw BadInput(fmt::format("this JSON does not describe a problem: {}", error.what()));
  }
}

}  // namespace convtune
