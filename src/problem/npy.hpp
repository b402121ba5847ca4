#pragma once

#include <filesystem>
#include <string>

#include "problem/problem.hpp"

namespace convtune {

// Values in C order, as a kernel reads and writes them.
struct HostTensor {
  Shape shape;
  DataType dtype = DataType::f32;
  std::string bytes;
};

// Reads a NumPy file of floats, integers or booleans, in C or Fortran order and either byte order, and rounds each
// value once, as `encode` does. Throws BadInput, naming the file.
HostTensor read_npy(const std::filesystem::path& path, DataType dtype);

// The content of a NumPy file. Types that NumPy lacks become float32, which holds their values exactly.
std::string npy_bytes(const HostTensor& tensor);

}  // namespace convtune
