#include "problem/parse.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "problem/names.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

constexpr std::string_view kShapeForms = "N,C,H,W,F,K,S,P or N,C,H,W,F,K,S,D,P,G,HO,WO";

// The items of "1,2,3", "(1, 2, 3)" or "[1 2 3]".
std::vector<std::string> list_items(std::string_view text) {
  text = trimmed(text);
  for (const std::string_view brackets : {"()", "[]", "{}"}) {
    if (text.starts_with(brackets[0]) && text.ends_with(brackets[1])) text = trimmed(text.substr(1, text.size() - 2));
  }
  return text.find(',') == std::string_view::npos ? words(text) : split(text, ',');
}

i64 read_size(std::string_view name, std::string_view text, i64 least = 1) {
  text = trimmed(text);
  const std::optional<i64> value = parse_integer(text);
  if (!value) {
    const bool digits = !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
    throw BadInput(fmt::format("{} '{}' is {}", name, text, digits ? "too large" : "not a whole number"));
  }
  check_size(name, *value, least);
  return *value;
}

// Sets one field of every axis from "3" or "1x7".
void read_per_axis(std::string_view name, std::string_view text, i64 Axis::*field, Problem& problem, i64 least = 1) {
  const std::string spelled = replace_all(lowercase(text), "×", "x");
  const std::vector<std::string> items =
      spelled.find('x') == std::string::npos ? list_items(spelled) : split(spelled, 'x');
  if (items.size() != 1 && items.size() != problem.axes.size()) {
    throw BadInput(fmt::format("{} '{}' must be one number or HxW, such as 1x7", name, trimmed(text)));
  }
  for (size_t i = 0; i < problem.axes.size(); ++i)
    problem.axes[i].*field = read_size(name, items[i % items.size()], least);
}

// The output is the input divided by the stride, rounded up. An odd cell goes at the end.
void pad_to_same(Axis& axis) {
  const i64 total = std::max<i64>((ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.reach() - axis.size, 0);
  axis.pad_begin = total / 2;
  axis.pad_end = total - axis.pad_begin;
}

void read_pads(std::string_view text, Problem& problem) {
  if (lowercase(trimmed(text)) == "same") {
    for (Axis& axis : problem.axes) pad_to_same(axis);
    return;
  }
  const std::vector<std::string> items = list_items(text);
  const size_t rank = problem.axes.size();
  if (items.size() != 2 * rank) throw BadInput(fmt::format("pads '{}' must be top,left,bottom,right or same", text));
  for (size_t i = 0; i < rank; ++i) {
    problem.axes[i].pad_begin = read_size("padding", items[i], 0);
    problem.axes[i].pad_end = read_size("padding", items[rank + i], 0);
  }
}

Problem read_shape(const std::vector<std::string>& items, bool long_form) {
  Problem problem;
  problem.batch = read_size("batch N", items[0]);
  problem.channels = read_size("channels C", items[1]);
  problem.axes[0].size = read_size("height H", items[2]);
  problem.axes[1].size = read_size("width W", items[3]);
  problem.filters = read_size("filters F", items[4]);
  read_per_axis("filter size K", items[5], &Axis::filter, problem);
  read_per_axis("stride S", items[6], &Axis::stride, problem);
  read_per_axis("padding P", items[long_form ? 8 : 7], &Axis::pad_begin, problem, 0);
  for (Axis& axis : problem.axes) axis.pad_end = axis.pad_begin;
  if (long_form) {
    read_per_axis("dilation D", items[7], &Axis::dilation, problem);
    problem.groups = read_size("groups G", items[9]);
  }
  return problem;
}

void check_stated_output(const Problem& problem, std::string_view height, std::string_view width) {
  if (read_size("output height HO", height) != problem.height().output() ||
      read_size("output width WO", width) != problem.width().output()) {
    throw BadInput(fmt::format("the shape gives HO,WO as {},{}, but its other numbers make them {},{}; correct it",
                               trimmed(height), trimmed(width), problem.height().output(), problem.width().output()));
  }
}

}  // namespace

Problem parse_problem(const ProblemFlags& flags) {
  if (!flags.shape) throw BadInput("no problem is given; add --shape N,C,H,W,F,K,S,P");
  const std::vector<std::string> items = list_items(*flags.shape);
  const bool long_form = items.size() == 12;
  if (items.size() != 8 && !long_form) {
    throw BadInput(fmt::format("shape '{}' has {} number{}; give 8 or 12: {}", *flags.shape, items.size(),
                               items.size() == 1 ? "" : "s", kShapeForms));
  }
  const Problem stated = read_shape(items, long_form);
  Problem problem = stated;
  if (flags.dilation) read_per_axis("dilation", *flags.dilation, &Axis::dilation, problem);
  if (flags.groups) problem.groups = read_size("groups", *flags.groups);
  if (long_form && problem != stated) {
    throw BadInput(
        fmt::format("--dilation or --groups disagrees with D or G in shape '{}'; leave the flag out", *flags.shape));
  }
  if (flags.pads) read_pads(*flags.pads, problem);
  if (flags.op) problem.operation = parse_operation(*flags.op);
  if (flags.layout) problem.layout = parse_layout(*flags.layout);
  if (flags.dtype) problem.dtype = parse_data_type(*flags.dtype);
  problem.out_dtype = flags.out_dtype ? parse_data_type(*flags.out_dtype) : problem.dtype;
  if (flags.epilogue) problem.epilogue = parse_epilogue(*flags.epilogue);
  check(problem);
  if (long_form) check_stated_output(problem, items[10], items[11]);
  return problem;
}

}  // namespace convtune
