#include "emulator/host_source.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune::emulator {
namespace {

struct AsmStatement {
  std::size_t begin = 0, end = 0;
  std::string text{};
  std::string operands{};  // as machine/cuda.inc takes them
};

bool is_name_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// Past the parenthesis that closes the one at `open`.
std::size_t group_end(std::string_view source, std::size_t open) {
  int depth = 0;
  for (std::size_t at = open; at < source.size(); ++at) {
    depth += source[at] == '(' ? 1 : source[at] == ')' ? -1 : 0;
    if (depth == 0) return at + 1;
  }
  throw Error(fmt::format("a parenthesis is never closed: {:.80}", source.substr(open)));
}

// asm("text" "more text" : "=r"(output), ... : "r"(input), ... : "clobber")
AsmStatement read_statement(std::string_view source, std::size_t begin, std::size_t open) {
  AsmStatement statement{begin, group_end(source, open)};
  int colons = 0;
  std::string_view constraint;
  for (std::size_t at = open + 1; at + 1 < statement.end;) {
    std::size_t next = at + 1;
    if (source[at] == ':') {
      ++colons;
    } else if (source[at] == '"') {
      next = source.find('"', next) + 1;
      constraint = source.substr(at + 1, next - at - 2);
      if (colons == 0) statement.text += constraint;
    } else if (source[at] == '(') {
      next = group_end(source, at);
      statement.operands += colons == 1 ? ", OUTPUT" : fmt::format(", INPUT_{}", constraint);
      statement.operands += source.substr(at, next - at);
    }
    at = next;
  }
  return statement;
}

std::vector<AsmStatement> asm_statements(std::string_view source) {
  std::vector<AsmStatement> statements;
  for (std::size_t at = source.find("asm"); at != std::string_view::npos; at = source.find("asm", at + 1)) {
    const std::size_t open = source.find('(', at);
    if (open == std::string_view::npos || (at > 0 && is_name_character(source[at - 1]))) continue;
    const std::string_view between = trimmed(source.substr(at + 3, open - at - 3));
    if (between.empty() || between == "volatile") statements.push_back(read_statement(source, at, open));
  }
  return statements;
}

std::string with_asm_as_calls(std::string_view source) {
  std::string result;
  std::size_t done = 0;
  for (const AsmStatement& statement : asm_statements(source)) {
    const auto lines = std::count(source.begin() + statement.begin, source.begin() + statement.end, '\n');
    if (statement.text.starts_with("ld.param")) {
      result += fmt::format("{}value = *static_cast<int*>(kernel_parameters[{}])",
                            source.substr(done, statement.begin - done),
                            std::stoi(statement.text.substr(statement.text.rfind('_') + 1)));
      done = statement.end;
      continue;
    }
    result += fmt::format("{}EXECUTE(\"{}\"{}){}", source.substr(done, statement.begin - done), statement.text,
                          replace_all(statement.operands, "\n", " "), std::string(lines, '\n'));
    done = statement.end;
  }
  return result.append(source.substr(done));
}

}  // namespace

std::string host_source(const Program& program) {
  // Dynamic shared memory has nothing to link to.
  std::string source = replace_all(with_asm_as_calls(program.source), "extern __shared__", "__shared__");
  source = "static void** kernel_parameters;" + replace_all(source, "_shared[];", "_shared[1];");
  for (const Launch& launch : program.plan.launches) {
    source += fmt::format(
        "extern \"C\" void start_{0}{1}(void** parameters) {{ kernel_parameters = parameters; start_kernel({0}{1}, "
        "parameters); }}\n",
        kProgramName, launch.suffix);
  }
  return source;
}

std::vector<std::string> asm_texts(std::string_view source) {
  std::vector<std::string> texts;
  for (const AsmStatement& statement : asm_statements(source)) texts.push_back(statement.text);
  return texts;
}

}  // namespace convtune::emulator
