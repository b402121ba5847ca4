#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "problem/problem.hpp"
#include "space/launch_plan.hpp"

namespace convtune {

// A field of the struct `P` that parameterises the templates.
struct Constant {
  Constant(std::string_view field, i64 number) : name(field), value(number) {}
  Constant(std::string_view field, bool flag) : name(field), value(flag ? 1 : 0), is_flag(true) {}

  std::string name;
  i64 value;
  bool is_flag = false;
};

// One kernel as codegen needs it: headers under templates/, the last of which defines `run`, and their constants.
struct Kernel {
  Launch launch;
  std::vector<std::string> argument_types;  // what each of the launch's arguments points to
  std::vector<std::string> headers;
  std::vector<Constant> constants;
  i64 resident_blocks = 1;  // on one multiprocessor; caps the registers
  i64 wgmma_n = 0;          // the width of its wgmma instruction, if it has one
  bool wide_index = false;  // offsets may pass 2^31

  void add_argument(std::string name, std::string type, decltype(Argument::value) value);
  void add_constants(const std::vector<Constant>& more);
};

// A kernel that knows the problem's sizes and epilogue, and has no arguments yet.
Kernel kernel_for(const Problem& problem);

// Adds the bias, if there is one, the input and the weights: a plain kernel's arguments before its output.
void add_operands(Kernel& kernel, const Problem& problem);
void add_output(Kernel& kernel);

// The widest access, in elements and at most 16 bytes, that stays aligned in rows of this length.
i64 vector_width(i64 row_elements);

bool is_padded(const Problem& problem);

// The input cells that `outputs` neighbouring outputs read along an axis.
inline i64 patch_extent(const Axis& axis, i64 outputs) { return (outputs - 1) * axis.stride + axis.reach(); }

}  // namespace convtune
