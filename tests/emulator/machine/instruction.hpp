#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/machine/fault.hpp"
#include "emulator/machine/interface.hpp"

namespace convtune::emulator {

class Instruction;

// The host's version of the instructions whose opcode fits a pattern, as ksh has them: ?(maybe), @(one|other).
struct Twin {
  const char* pattern;
  void (*run)(const Instruction&);
};

using Twins = std::vector<Twin>;

Twins arithmetic_twins();
Twins barrier_twins();
Twins copy_twins();
Twins matrix_twins();
Twins tma_twins();
Twins wgmma_twins();

// An instruction as it is written. Brackets and braces are dropped, so its operands form one list.
struct Decoded {
  struct Source {
    enum { operand, local, literal } kind;
    u64 number;
  };

  std::vector<std::string> opcode;  // the parts between its dots
  std::vector<Source> sources;
  void (*run)(const Instruction&) = nullptr;
};

// The instructions of an asm statement. It is a fault if one has no twin.
std::vector<Decoded> decode_statement(std::string_view text);

// An instruction as one thread runs it.
class Instruction {
 public:
  using Locals = std::array<u64, 4>;  // the registers that its statement declares

  Instruction(const Decoded& decoded, std::span<const Operand> operands, Locals& locals)
      : decoded_(decoded), operands_(operands), locals_(locals) {}

  const std::vector<std::string>& opcode() const { return decoded_.opcode; }
  bool has(std::string_view modifier) const;
  bool is(const Instruction& other) const { return &decoded_ == &other.decoded_; }

  std::size_t size() const { return decoded_.sources.size(); }
  // Its place outlives the instruction if it is an output of the statement.
  Operand operand(std::size_t index) const;
  u64 operator[](std::size_t index) const;
  u32 word(std::size_t index) const { return static_cast<u32>((*this)[index]); }
  void set(std::size_t index, u64 bits) const;

 private:
  const Decoded& decoded_;
  std::span<const Operand> operands_;
  Locals& locals_;
};

// For hints, and for fences between things that the machine keeps in order anyway.
inline void do_nothing(const Instruction&) {}

}  // namespace convtune::emulator
