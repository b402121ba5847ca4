#pragma once

#include <string>
#include <vector>

#include "emulator/machine/barriers.hpp"
#include "problem/problem.hpp"

// What mma and wgmma have in common. Both multiply [rows][depth] by [columns][depth].
namespace convtune::emulator {

// From "m16n8k16".
struct ProductShape {
  explicit ProductShape(const std::string& text);

  u32 m = 0, n = 0, k = 0;
};

DataType operand_type(const std::string& name);

// An operand, widened.
class Matrix {
 public:
  Matrix(DataType type, u32 rows, u32 depth);

  u32 rows() const { return static_cast<u32>(values_.size()) / depth_; }
  u32 row_bytes() const { return depth_ * element_bytes_; }

  // Sets the values in `count` bytes of a row, from its `first` byte on.
  void set_bytes(u32 row, u32 first, const void* bytes, u32 count);
  // From the lanes' operands, starting at `first`. Each operand is 8 rows of 16 bytes, of which lane l has word l % 4
  // of row l / 4. They go down the rows first. Gives the next operand.
  std::size_t set_from_registers(const Lanes& lanes, std::size_t first);

  // A lane's `index`-th sum of this times `columns`. Of each eight columns it has two side by side in row lane / 4, and
  // then the two that lie eight rows below.
  double sum(const Matrix& columns, u32 lane, u32 index) const;

 private:
  DataType type_;
  u32 element_bytes_, depth_;
  std::vector<float> values_;
};

// Adds to the bits of an f32 or an s32.
u32 added(u32 bits, double sum, bool integers);

}  // namespace convtune::emulator
