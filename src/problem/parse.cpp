#include "problem/parse.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>

#include "problem/loop_statement.hpp"
#include "problem/names.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// How a convolution is written, by its number of axes.
struct RankForms {
  std::string_view shape, per_axis, pads;
};

const RankForms& forms_of(size_t rank) {
  static constexpr std::array<RankForms, 3> kForms = {
      {{"7: N,C,L,F,K,S,P", "one number", "left,right"},
       {"8 or 12: N,C,H,W,F,K,S,P or N,C,H,W,F,K,S,D,P,G,HO,WO", "one number or HxW, such as 1x7",
        "top,left,bottom,right"},
       {"9: N,C,D,H,W,F,K,S,P", "one number or DxHxW, such as 1x3x3", "front,top,left,back,bottom,right"}}};
  return kForms.at(rank - 1);
}

std::vector<std::string_view> given(std::initializer_list<std::pair<std::string_view, bool>> flags) {
  std::vector<std::string_view> names;
  for (const auto& [name, is_given] : flags) {
    if (is_given) names.push_back(name);
  }
  return names;
}

void refuse(const std::vector<std::string_view>& flags, std::string_view kind) {
  if (!flags.empty()) throw BadInput(fmt::format("{} does not apply to {}; leave it out", flags.front(), kind));
}

BadInput wrong_count(std::string_view text, size_t count, std::string_view forms) {
  return BadInput(fmt::format("shape '{}' has {} number{}; give {}", text, count, count == 1 ? "" : "s", forms));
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
void read_per_axis(std::string_view name, std::string_view text, i64 Axis::*field, ProductProblem& problem,
                   i64 least = 1) {
  const std::string spelled = replace_all(lowercase(text), "×", "x");
  const std::vector<std::string> items =
      spelled.find('x') == std::string::npos ? list_items(spelled) : split(spelled, 'x');
  if (items.size() != 1 && items.size() != problem.axes.size()) {
    throw BadInput(fmt::format("{} '{}' must be {}", name, trimmed(text), forms_of(problem.axes.size()).per_axis));
  }
  for (size_t i = 0; i < problem.axes.size(); ++i)
    problem.axes[i].*field = read_size(name, items[i % items.size()], least);
}

// The output is the input divided by the stride, rounded up, or if transposed, multiplied by it. An odd cell goes at
// the end.
void pad_to_same(Axis& axis, Operation operation) {
  i64 total = std::max<i64>((ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.reach() - axis.size, 0);
  if (operation == Operation::transposed) {
    axis.output_pad = std::max(axis.output_pad, axis.stride - axis.reach());
    total = axis.reach() + axis.output_pad - axis.stride;
  }
  axis.pad_begin = total / 2;
  axis.pad_end = total - axis.pad_begin;
}

void read_pads(std::string_view text, ProductProblem& problem) {
  if (lowercase(trimmed(text)) == "same") {
    for (Axis& axis : problem.axes) pad_to_same(axis, problem.operation);
    return;
  }
  const std::vector<std::string> items = list_items(text);
  const size_t rank = problem.axes.size();
  if (items.size() != 2 * rank) throw BadInput(fmt::format("pads '{}' must be {} or same", text, forms_of(rank).pads));
  for (size_t i = 0; i < rank; ++i) {
    problem.axes[i].pad_begin = read_size("padding", items[i], 0);
    problem.axes[i].pad_end = read_size("padding", items[rank + i], 0);
  }
}

void read_shape(const std::vector<std::string>& items, bool long_form, ProductProblem& problem) {
  const size_t rank = problem.axes.size();
  auto item = items.begin();
  problem.batch = read_size("batch N", *item++);
  problem.channels = read_size("channels C", *item++);
  for (size_t i = 0; i < rank; ++i) {
    const AxisName name = axis_name(rank, i);
    problem.axes[i].size = read_size(fmt::format("{} {}", name.word, name.letter), *item++);
  }
  problem.filters = read_size("filters F", *item++);
  read_per_axis("filter size K", *item++, &Axis::filter, problem);
  read_per_axis("stride S", *item++, &Axis::stride, problem);
  if (long_form) read_per_axis("dilation D", *item++, &Axis::dilation, problem);
  read_per_axis("padding P", *item++, &Axis::pad_begin, problem, 0);
  for (Axis& axis : problem.axes) axis.pad_end = axis.pad_begin;
  if (long_form) problem.groups = read_size("groups G", *item);
}

void check_stated_output(const ProductProblem& problem, std::string_view height, std::string_view width) {
  check(problem);
  const i64 rows = problem.y_size(problem.axes[0]);
  const i64 columns = problem.y_size(problem.axes[1]);
  if (read_size("output height HO", height) != rows || read_size("output width WO", width) != columns) {
    throw BadInput(fmt::format("the shape gives HO,WO as {},{}, but its other numbers make them {},{}; correct it",
                               trimmed(height), trimmed(width), rows, columns));
  }
}

ProductProblem read_convolution(const ProblemFlags& flags) {
  refuse(given({{"--trans-a", flags.trans_a},
                {"--trans-b", flags.trans_b},
                {"--gemm-batch", flags.gemm_batch.has_value()},
                {"--weight-dtype", flags.weight_dtype.has_value()},
                {"--group-size", flags.group_size.has_value()},
                {"--alpha", flags.alpha.has_value()},
                {"--beta", flags.beta.has_value()}}),
         "a convolution");
  ProductProblem problem;
  if (flags.op) problem.operation = parse_operation(*flags.op);
  problem.epilogue = default_epilogue(problem.operation);
  if (problem.is_gemm()) throw BadInput("--op gemm does not apply to a convolution's shape; give --gemm M,N,K");
  const size_t rank = flags.shape1d ? 1 : flags.shape ? 2 : 3;
  const std::string& shape = flags.shape1d ? *flags.shape1d : flags.shape ? *flags.shape : *flags.shape3d;
  const std::vector<std::string> items = list_items(shape);
  const bool long_form = rank == 2 && items.size() == 12;
  if (items.size() != rank + 6 && !long_form) throw wrong_count(shape, items.size(), forms_of(rank).shape);
  problem.axes.resize(rank);
  read_shape(items, long_form, problem);
  const ProductProblem stated = problem;
  if (flags.dilation) read_per_axis("dilation", *flags.dilation, &Axis::dilation, problem);
  if (flags.groups) problem.groups = read_size("groups", *flags.groups);
  if (long_form && problem != stated) {
    throw BadInput(
        fmt::format("--dilation or --groups disagrees with D or G in shape '{}'; leave the flag out", shape));
  }
  if (flags.output_pad) read_per_axis("output padding", *flags.output_pad, &Axis::output_pad, problem, 0);
  if (flags.pads) read_pads(*flags.pads, problem);
  if (flags.layout) problem.layout = parse_layout(*flags.layout);
  if (long_form) check_stated_output(problem, items[10], items[11]);
  return problem;
}

ProductProblem read_gemm(const ProblemFlags& flags) {
  refuse(given({{"--op", flags.op && parse_operation(*flags.op) != Operation::gemm},
                {"--dilation", flags.dilation.has_value()},
                {"--groups", flags.groups.has_value()},
                {"--pads", flags.pads.has_value()},
                {"--output-pad", flags.output_pad.has_value()},
                {"--layout", flags.layout.has_value()}}),
         "a GEMM");
  const std::vector<std::string> items = list_items(replace_all(lowercase(*flags.gemm), "x", ","));
  if (items.size() != 3) throw wrong_count(*flags.gemm, items.size(), "3: M,N,K");
  ProductProblem problem;
  problem.operation = Operation::gemm;
  problem.epilogue = default_epilogue(problem.operation);
  problem.axes.clear();
  problem.batch = read_size("M", items[0]);
  problem.filters = read_size("N", items[1]);
  problem.channels = read_size("K", items[2]);
  problem.trans_a = flags.trans_a;
  problem.trans_b = flags.trans_b;
  if (flags.gemm_batch) problem.gemm_batch = read_size("--gemm-batch", *flags.gemm_batch);
  if (flags.weight_dtype) problem.packed = {parse_weight_type(*flags.weight_dtype)};
  if (flags.group_size && !problem.packed) throw BadInput("--group-size applies to packed weights; add --weight-dtype");
  if (flags.group_size) problem.packed->group_size = read_size("--group-size", *flags.group_size);
  return problem;
}

void read_epilogue(const ProblemFlags& flags, Epilogue& epilogue) {
  if (flags.epilogue) epilogue = parse_epilogue(*flags.epilogue);
  if (flags.alpha) epilogue.alpha = parse_factor("--alpha", *flags.alpha);
  if (flags.beta) {
    const float beta = parse_factor("--beta", *flags.beta);
    epilogue.residual = beta != 0;
    if (epilogue.residual) epilogue.beta = beta;
  }
}

void read_types(const ProblemFlags& flags, ProductProblem& problem) {
  if (flags.dtype) problem.dtype = parse_data_type(*flags.dtype);
  problem.out_dtype = flags.out_dtype ? parse_data_type(*flags.out_dtype) : default_out_dtype(problem.dtype);
  if (problem.out_dtype == DataType::tf32) problem.out_dtype = DataType::f32;
  if (flags.accumulate) problem.half_sums = parse_half_sums(*flags.accumulate, problem.dtype);
}

}  // namespace

const std::vector<ValueFlag>& value_flags() {
  using enum ValueFlag::Kind;
  static const std::vector<ValueFlag> kFlags = {{"shape", &ProblemFlags::shape, convolution},
                                                {"shape1d", &ProblemFlags::shape1d, convolution},
                                                {"shape3d", &ProblemFlags::shape3d, convolution},
                                                {"op", &ProblemFlags::op, convolution},
                                                {"dilation", &ProblemFlags::dilation, convolution},
                                                {"groups", &ProblemFlags::groups, convolution},
                                                {"pads", &ProblemFlags::pads, convolution},
                                                {"output-pad", &ProblemFlags::output_pad, convolution},
                                                {"layout", &ProblemFlags::layout, convolution},
                                                {"gemm", &ProblemFlags::gemm, gemm},
                                                {"gemm-batch", &ProblemFlags::gemm_batch, gemm},
                                                {"alpha", &ProblemFlags::alpha, gemm},
                                                {"beta", &ProblemFlags::beta, gemm},
                                                {"weight-dtype", &ProblemFlags::weight_dtype, gemm},
                                                {"group-size", &ProblemFlags::group_size, gemm},
                                                {"map", &ProblemFlags::map, loops},
                                                {"reduce", &ProblemFlags::reduce, loops},
                                                {"axes", &ProblemFlags::axes, loops},
                                                {"shapes", &ProblemFlags::shapes, loops},
                                                {"batch", &ProblemFlags::batch, product},
                                                {"dtype", &ProblemFlags::dtype},
                                                {"out-dtype", &ProblemFlags::out_dtype},
                                                {"accumulate", &ProblemFlags::accumulate, product},
                                                {"epilogue", &ProblemFlags::epilogue, product}};
  return kFlags;
}

std::vector<std::string_view> shape_flags_in(const ProblemFlags& flags) {
  return given({{"--shape", flags.shape.has_value()},
                {"--shape1d", flags.shape1d.has_value()},
                {"--shape3d", flags.shape3d.has_value()},
                {"--gemm", flags.gemm.has_value()},
                {"--map", flags.map.has_value()},
                {"--reduce", flags.reduce.has_value()}});
}

ProductProblem parse_product(const ProblemFlags& flags) {
  const std::vector<std::string_view> shapes = shape_flags_in(flags);
  if (shapes.empty())
    throw BadInput("no problem is given; add --shape N,C,H,W,F,K,S,P, --shape1d, --shape3d, --gemm, --map or --reduce");
  if (shapes.size() > 1) {
    throw BadInput(fmt::format("{} and {} both say what to compute; give only one", shapes[0], shapes[1]));
  }
  ProductProblem problem = flags.gemm ? read_gemm(flags) : read_convolution(flags);
  if (flags.batch) problem.batch = read_size("--batch", *flags.batch);
  read_types(flags, problem);
  read_epilogue(flags, problem.epilogue);
  check(problem);
  return problem;
}

Problem parse_problem(const ProblemFlags& flags) {
  if (!flags.map && !flags.reduce) {
    const ProductProblem problem = parse_product(flags);
    refuse(given({{"--axes", flags.axes.has_value()}, {"--shapes", flags.shapes.has_value()}}),
           problem.is_gemm() ? "a GEMM" : "a convolution");
    return problem;
  }
  const std::string_view kind = flags.reduce ? "a reduction" : "a map";
  refuse(given({{"--trans-a", flags.trans_a}, {"--trans-b", flags.trans_b}}), kind);
  for (const auto& [name, field, applies_to] : value_flags()) {
    if (!(flags.*field) || applies_to == ValueFlag::Kind::any || applies_to == ValueFlag::Kind::loops) continue;
    if (field == &ProblemFlags::shape) throw BadInput(fmt::format("{} takes --shapes, not --shape", kind));
    refuse({fmt::format("--{}", name)}, kind);
  }
  return parse_loops(flags);
}

}  // namespace convtune
