#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plan/launch_plan.hpp"
#include "space/product.hpp"

namespace convtune {

// A field of the struct `P` that parameterises the templates.
struct Constant {
  Constant(std::string_view field, i64 number);
  // One that varies is an argument of the kernel, which templates read in the same way.
  Constant(std::string_view field, Size size);
  Constant(std::string_view field, bool flag);
  Constant(std::string_view field, float number);
  // Any other kind, in C++. With the type "using", the field names a type.
  Constant(std::string_view field, std::string_view cpp_type, std::string cpp_value);

  std::string name;
  std::string type;
  std::string spelling;
  std::optional<Size> varying{};
};

Constant format_constant(std::string_view name, DataType type);
Constant bits_type(std::string_view name, DataType type);  // an unsigned integer of its size

// The one form of wgmma that a kernel uses.
struct WgmmaShape {
  i64 n = 0;
  bool a_transposed = false, b_transposed = false;
};

// One kernel as codegen needs it: headers under templates/, the last of which defines `run`, and their constants.
struct Kernel {
  Launch launch;
  std::vector<std::string> argument_types;  // what each of the launch's arguments points to
  // The names and types of further members of `Tensors`, which its headers mention and it never uses.
  std::vector<std::pair<std::string, std::string>> null_members;
  std::vector<std::string> headers;
  // Generated definitions. The first may use common/math.cuh, and the headers may use it. The second follows the
  // headers, and may be that of `run`.
  std::string prelude, code;
  std::string root = "run";  // the function that its entry point calls
  std::vector<Constant> constants = {{"beside_previous", false}};
  i64 resident_blocks = 1;  // on one multiprocessor; caps the registers
  std::optional<WgmmaShape> wgmma;

  void add_argument(std::string name, std::string type, decltype(Argument::value) value);
  // A constant replaces an earlier one of its name.
  void add_constants(const std::vector<Constant>& more);
};

// An epilogue's formula. A ReLU comes free with rounding to 8 or 16 bits, so a kernel is told of it apart from the
// rest.
struct SplitFormula {
  explicit SplitFormula(const Epilogue& epilogue);

  Expr before_relu;
  bool ends_in_relu;
};

// `float NAME(float x, float residual)` in CUDA, for a kernel whose operands have this type.
std::string formula_code(std::string_view name, const Expr& formula, DataType dtype);

// Whether offsets in the product's tensors need 64 bits.
bool needs_wide_index(const Product& product);

// A kernel that knows the product's types, sizes, layouts and epilogue, and has no arguments yet.
Kernel kernel_for(const Product& product);

// A plain kernel's arguments are these three, in this order.
void add_terms(Kernel& kernel, const Product& product);     // the bias buffer, if the epilogue needs it
void add_operands(Kernel& kernel, const Product& product);  // input and weights, in the order of the call
void add_output(Kernel& kernel, const Product& product);    // the residual, if there is one, and the output

// All three or, for a kernel that writes several shares of partial sums, only the operands.
void add_tensors(Kernel& kernel, const Product& product, i64 shares = 1);

// The headers that define PixelLoader and WeightLoader for the product.
std::string pixel_loader(const Product& product);
std::string weight_loader(const Product& product);

}  // namespace convtune
