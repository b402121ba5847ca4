#include "import/workload/draft.hpp"

#include <fmt/format.h>

#include "import/workload/attention_layer.hpp"
#include "problem/names.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

ValueFlag::Kind kind_of(const ProblemFlags& flags) {
  using enum ValueFlag::Kind;
  return flags.map || flags.reduce ? loops : flags.gemm ? gemm : convolution;
}

ProblemFlags overridden(ProblemFlags flags, const ProblemFlags& overrides, bool mixed) {
  using enum ValueFlag::Kind;
  const ValueFlag::Kind kind = kind_of(flags);
  for (const auto& [name, field, applies_to] : value_flags()) {
    const bool applies = applies_to == any || applies_to == kind || (applies_to == product && kind != loops);
    if (overrides.*field && (applies || !mixed)) flags.*field = overrides.*field;
  }
  if (kind == gemm || !mixed) {
    flags.trans_a = flags.trans_a || overrides.trans_a;
    flags.trans_b = flags.trans_b || overrides.trans_b;
  }
  return flags;
}

Problem problem_of(const Draft& draft, const ProblemFlags& overrides, bool mixed, bool only_attention) {
  if (draft.compiled) {
    if (overrides == ProblemFlags{}) return *draft.compiled;
    throw BadInput(fmt::format("{} is a kernel of a compiled model, which problem flags cannot change; leave them out",
                               to_flags(*draft.compiled)));
  }
  if (!draft.attention) return parse_problem(overridden(draft.flags, overrides, mixed));
  if (only_attention && overrides != ProblemFlags{.dtype = overrides.dtype, .batch = overrides.batch}) {
    throw BadInput("of the problem flags, only --dtype and --batch apply to attention; leave the others out");
  }
  return with_flags(*draft.attention, overridden({.dtype = draft.flags.dtype}, overrides, false));
}

// The convolution that takes a transposed one's output back to its input.
ProblemFlags reversed(ProblemFlags flags) {
  const ProductProblem problem = parse_product(flags);
  std::vector<Axis> axes = problem.axes;
  for (Axis& axis : axes) axis.size = problem.y_size(axis);
  set_shape(shape_text_of(problem.batch, problem.filters, axes, problem.channels), flags);
  flags.output_pad.reset();
  return flags;
}

}  // namespace

void check_layer_count(size_t layers) {
  if (layers > kMostLayers) {
    throw BadInput(fmt::format("it has more layers than the limit of {}; split the file", kMostLayers));
  }
}

void Drafts::add(Draft draft) {
  check_layer_count(layers.size() + 1);
  layers.push_back(std::move(draft));
}

void Drafts::note(std::string notice) {
  if (noted.insert(notice).second) notices.push_back(std::move(notice));
}

Workload resolve(Drafts drafts, const ProblemFlags& overrides) {
  if (drafts.layers.empty()) {
    if (drafts.left_out.empty()) throw BadInput("it has no layers; add a convolution or a GEMM");
    const Omission& first = drafts.left_out.front();
    throw BadInput(fmt::format("it has no layers that can be tuned. '{}' is left out: {}", first.name, first.reason));
  }
  std::set<ValueFlag::Kind> kinds;
  for (const Draft& draft : drafts.layers) {
    if (!draft.attention) kinds.insert(kind_of(draft.flags));
  }
  if ((overrides.shapes || overrides.axes) && !kinds.contains(ValueFlag::Kind::loops) && !drafts.may_mix_kinds) {
    throw BadInput(fmt::format("it has no map or reduction; leave out {}", overrides.shapes ? "--shapes" : "--axes"));
  }
  const bool mixed = drafts.may_mix_kinds || kinds.size() > 1;
  Workload workload{{}, std::move(drafts.left_out), std::move(drafts.notices)};
  for (const Draft& draft : drafts.layers) {
    workload.layers.push_back(
        {.name = draft.name.empty() && !draft.stays_nameless ? fmt::format("layer{}", workload.layers.size() + 1)
                                                             : draft.name,
         .problem = at_place(draft.place, [&] { return problem_of(draft, overrides, mixed, kinds.empty()); }),
         .count = draft.count});
  }
  return workload;
}

ProblemFlags pass_of(ProblemFlags forward, Operation pass) {
  if (pass == Operation::fprop) return forward;
  const bool transposed = forward.op && parse_operation(*forward.op) == Operation::transposed;
  ProblemFlags backward = transposed ? reversed(std::move(forward)) : std::move(forward);
  backward.op = to_string(transposed && pass == Operation::dgrad ? Operation::fprop : pass);
  backward.epilogue = "none";
  return backward;
}

std::optional<Operation> take_pass(ProblemFlags& overrides) {
  if (!overrides.op) return std::nullopt;
  const Operation pass = parse_operation(*overrides.op);
  if (pass == Operation::transposed || pass == Operation::gemm) return std::nullopt;
  overrides.op.reset();
  return pass;
}

ShapeText shape_text_of(i64 batch, i64 channels, const std::vector<Axis>& axes, i64 filters) {
  return {std::to_string(batch),
          std::to_string(channels),
          split(along_axes(axes, &Axis::size), 'x'),
          std::to_string(filters),
          along_axes(axes, &Axis::filter),
          along_axes(axes, &Axis::stride),
          along_axes(axes, &Axis::pad_begin)};
}

void set_shape(const ShapeText& shape, ProblemFlags& flags) {
  const size_t rank = shape.sizes.size();
  check_rank(rank);
  std::optional<std::string>& flag = rank == 1 ? flags.shape1d : rank == 2 ? flags.shape : flags.shape3d;
  flag = fmt::format("{},{},{},{},{},{},{}", shape.batch, shape.channels, fmt::join(shape.sizes, ","), shape.filters,
                     shape.filter_size, shape.stride, shape.padding);
}

void set_column_major_gemm(std::string_view m, std::string_view n, std::string_view k, bool trans_a, bool trans_b,
                           ProblemFlags& flags) {
  flags.gemm = fmt::format("{},{},{}", n, m, k);
  flags.trans_a = trans_b;
  flags.trans_b = trans_a;
}

}  // namespace convtune
