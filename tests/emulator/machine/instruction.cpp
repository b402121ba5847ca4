#include "emulator/machine/instruction.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <unordered_map>

#include "emulator/machine/cluster.hpp"
#include "support/text.hpp"

namespace convtune::emulator {
namespace {

auto twin_of(const std::string& opcode) {
  for (const Twins& twins :
       {arithmetic_twins(), barrier_twins(), copy_twins(), matrix_twins(), tma_twins(), wgmma_twins()}) {
    for (const Twin& twin : twins) {
      if (fnmatch(twin.pattern, opcode.c_str(), FNM_EXTMATCH) == 0) return twin.run;
    }
  }
  fault(fmt::format("'{}' has no host twin. Write one in tests/emulator/machine, and a case that runs it.", opcode));
}

Decoded::Source source_of(const std::string& word, const std::vector<std::string>& locals) {
  const auto local = std::find(locals.begin(), locals.end(), word);
  if (local != locals.end()) return {Decoded::Source::local, static_cast<u64>(local - locals.begin())};
  const bool is_operand = word.starts_with('%');
  char* end = nullptr;
  const u64 number = std::strtoull(word.c_str() + (is_operand ? 1 : 0), &end, 0);
  if (*end != 0) fault(fmt::format("the emulator cannot read the operand '{}'", word));
  return {is_operand ? Decoded::Source::operand : Decoded::Source::literal, number};
}

}  // namespace

std::vector<Decoded> decode_statement(std::string_view text) {
  std::vector<Decoded> instructions;
  std::vector<std::string> locals = {"_"};
  for (const std::string& line : split(text, ';')) {
    const std::vector<std::string> parts = words(line, " ,|{}[]");
    if (parts.empty()) continue;
    if (parts[0] == ".reg") {
      locals.insert(locals.end(), parts.begin() + 2, parts.end());
      require(locals.size() <= Instruction::Locals().size(),
              "a statement declares more than Instruction::Locals holds");
      continue;
    }
    instructions.push_back({split(parts[0], '.'), {}, twin_of(parts[0])});
    for (std::size_t i = 1; i < parts.size(); ++i) instructions.back().sources.push_back(source_of(parts[i], locals));
  }
  return instructions;
}

bool Instruction::has(std::string_view modifier) const {
  return std::find(opcode().begin(), opcode().end(), modifier) != opcode().end();
}

Operand Instruction::operand(std::size_t index) const {
  require(index < size(), "the instruction has too few operands");
  const auto [kind, number] = decoded_.sources[index];
  if (kind == Decoded::Source::literal) return {nullptr, number, sizeof(u64)};
  if (kind == Decoded::Source::local) return {&locals_[number], 0, sizeof(u64)};
  require(number < operands_.size(), "the statement has too few operands");
  return operands_[number];
}

u64 Instruction::operator[](std::size_t index) const {
  Operand source = operand(index);
  if (source.place != nullptr) std::memcpy(&source.value, source.place, source.bytes);
  return source.value;
}

void Instruction::set(std::size_t index, u64 bits) const {
  const Operand target = operand(index);
  require(target.place != nullptr, "the instruction writes to an input");
  std::memcpy(target.place, &bits, target.bytes);
}

void execute(const char* text, std::initializer_list<Operand> operands) {
  static std::unordered_map<const char*, std::vector<Decoded>> known;
  this_thread().statement = text;
  const auto [statement, is_new] = known.try_emplace(text);
  if (is_new) statement->second = decode_statement(text);
  Instruction::Locals locals{};
  for (const Decoded& decoded : statement->second) decoded.run(Instruction(decoded, operands, locals));
}

}  // namespace convtune::emulator
