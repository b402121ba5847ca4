#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "import/workload.hpp"
#include "support/error.hpp"

namespace convtune {

inline constexpr size_t kMostLayers = 100'000;

// A layer as its file states it, before the command's flags have overridden it.
struct Draft {
  std::string name;
  std::string place;  // for errors: "line 3"
  ProblemFlags flags;
  i64 count = 1;
  std::optional<AttentionProblem> attention{};  // which no flags can state
  std::optional<Problem> compiled{};            // a kernel of a compiled model, which no flags can state or change
  bool stays_nameless = false;                  // it was stored without a name, so none is made up
};

struct Drafts {
  std::vector<Draft> layers{};
  std::vector<Omission> left_out{};
  std::vector<std::string> notices{};
  bool may_mix_kinds = false;  // then no flag is refused, even if all the layers happen to be of the other kind
  std::set<std::string> noted{};

  void add(Draft draft);          // throws BadInput past kMostLayers
  void note(std::string notice);  // once
};

// Throws BadInput past kMostLayers.
void check_layer_count(size_t layers);

// Among problems of several kinds, a flag that is for one kind leaves the others as they are. Throws BadInput, also if
// there is no layer.
Workload resolve(Drafts drafts, const ProblemFlags& overrides);

// A convolution's or transposed convolution's own flags if `pass` is fprop, or those of its dgrad or wgrad.
ProblemFlags pass_of(ProblemFlags forward, Operation pass);

// Takes --op out of the flags if it names a pass that pass_of gives.
std::optional<Operation> take_pass(ProblemFlags& overrides);

// States a convolution. K, S and P are as --shape takes them. Throws BadInput unless there are 1 to 3 sizes.
struct ShapeText {
  std::string batch, channels;
  std::vector<std::string> sizes;
  std::string filters, filter_size, stride, padding;
};
void set_shape(const ShapeText& shape, ProblemFlags& flags);
ShapeText shape_text_of(i64 batch, i64 channels, const std::vector<Axis>& axes, i64 filters);

// One field of every axis, as flags take it: "1x7".
template <class Number>
std::string along_axes(const std::vector<Axis>& axes, Number Axis::*field) {
  std::string text;
  for (const Axis& axis : axes) text += (text.empty() ? "" : "x") + std::to_string(i64{axis.*field});
  return text;
}

// Restates a product of column-major matrices as the row-major one on the same memory: C' = B' A'.
void set_column_major_gemm(std::string_view m, std::string_view n, std::string_view k, bool trans_a, bool trans_b,
                           ProblemFlags& flags);

}  // namespace convtune
