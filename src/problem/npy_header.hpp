#pragma once

#include <string>
#include <string_view>

#include "problem/problem.hpp"

namespace convtune {

// What precedes the values in a NumPy .npy file.
struct NpyHeader {
  std::string descr;  // NumPy's name for the type, such as "<f4"
  bool fortran_order = false;
  Shape shape;
};

// Takes the header of format version 1, 2 or 3 off the front of `bytes`. Throws BadInput.
NpyHeader take_npy_header(std::string_view& bytes);

std::string npy_header_bytes(const NpyHeader& header);

// As NumPy prints it: "(2, 3)", "(5,)".
std::string shape_text(const Shape& shape);

}  // namespace convtune
