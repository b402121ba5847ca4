#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/expr.hpp"

namespace convtune {

// How closely generated code follows the operations' definitions.
enum class Maths {
  exact,  // IEEE division, and CUDA's own functions
  fast,   // approximations of division, rounding, exp, sigmoid and GELU that are good to about 20 bits
};

// Fast, unless some output would show the difference: one of over 16 bits, or one that follows from rounding a real to
// a whole number or from comparing two.
Maths maths_for(const Exprs& values, const std::vector<DataType>& output_types);

// Writes the body of a CUDA function, with a `const` for each distinct node of the expressions that it is given. The
// code needs templates/common/math.cuh.
class ScalarCode {
 public:
  explicit ScalarCode(Maths maths) : maths_(maths) {}

  // The name or the literal that holds the value. Its axes, variables and reads must have been defined.
  std::string value(const Expr& expr);
  // Says that this C++ expression is the node's value, until the innermost open block closes.
  void define(const Expr& expr, std::string code);
  bool knows(const Expr& expr) const { return names_.contains(expr); }
  // A literal, or the member of `P` that a kernel must then have for it.
  std::string size(Size size);
  const std::vector<std::pair<std::string, Size>>& sizes() const { return sizes_; }
  std::string new_name(char letter);

  void line(std::string_view statement);
  void open(std::string_view header);  // of a loop or an `if`
  void close();
  const std::string& text() const { return text_; }

  static std::string_view type_of(const Expr& expr);  // "float", "int" or "long long"

 private:
  std::string code_of(const Expr& expr);
  std::string integer_code(const Expr& expr, const std::vector<std::string>& args);
  std::string sum_code(const Expr& sum, const std::vector<std::string>& args);
  std::string division_code(const Expr& node, const std::string& value);
  std::string real_code(const Expr& expr, const std::vector<std::string>& args) const;

  Maths maths_;
  std::string text_;
  std::unordered_map<Expr, std::string> names_;
  std::vector<Exprs> blocks_ = std::vector<Exprs>(1);  // what each open block has defined
  std::vector<std::pair<std::string, Size>> sizes_;
  int count_ = 0;
};

}  // namespace convtune
