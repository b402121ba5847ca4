#include "problem/workload/miopen_command.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "support/text.hpp"

namespace convtune {
namespace {

constexpr size_t kMostNotices = 20;

bool is_driver(std::string_view word) { return word.ends_with("MIOpenDriver") || word.ends_with("MIOpenDriver.exe"); }

// A log that was copied from a terminal has them.
std::string without_colours(std::string_view line) {
  std::string plain;
  for (size_t code = line.find("\x1b["); code != std::string_view::npos; code = line.find("\x1b[")) {
    plain += line.substr(0, code);
    line.remove_prefix(std::min(line.find_first_not_of("0123456789;", code + 2), line.size() - 1) + 1);
  }
  return plain += line;
}

// A pipe, a redirection, a comment or the like. As the letter of a flag, such a sign has a dash before it.
bool ends_command(std::string_view word) { return word.find_first_of("|&#>") == 0 || word.starts_with("2>"); }

const DriverFlag* find_flag(const std::string& word, const std::vector<DriverFlag>& known, Drafts& drafts) {
  std::vector<std::string> names;
  for (const DriverFlag& flag : known) {
    if (word == std::string{'-', flag.letter} || word == "--" + flag.name) return &flag;
    if (flag.usual) names.push_back("--" + flag.name);
  }
  if (const std::optional<std::string> near = word.starts_with("--") ? closest_word(word, names) : std::nullopt) {
    throw BadInput(fmt::format("MIOpenDriver has no flag {}; did you mean {}?", word, *near));
  }
  if (drafts.notices.size() < kMostNotices) drafts.note(fmt::format("The flag {} is unknown, and ignored.", word));
  return nullptr;
}

}  // namespace

std::optional<DriverCommand> find_driver_command(std::string_view line) {
  line = trimmed(line);
  const bool is_bare = line.starts_with("conv") || line.starts_with("gemm");  // lists often leave the program out
  if (line.starts_with('#') || (!is_bare && line.find("MIOpenDriver") == std::string_view::npos)) return std::nullopt;
  const std::vector<std::string> all = words(without_colours(line), " \t\"'`;");
  auto base = std::find_if(all.begin(), all.end(), is_driver);
  if (base == all.end() && !is_bare) return std::nullopt;
  const bool is_named = base != all.end();
  base = is_named ? base + 1 : all.begin();
  if (base == all.end() || base->starts_with('-')) return std::nullopt;
  DriverCommand command{*base, {base + 1, std::find_if(base + 1, all.end(), ends_command)}};
  if (command.arguments.empty()) {
    if (!is_named || !(base->starts_with("conv") || base->starts_with("gemm"))) return std::nullopt;
  } else if (!command.arguments.front().starts_with('-')) {
    return std::nullopt;  // a sentence about the driver
  }
  return command;
}

DriverValues::DriverValues(const DriverCommand& command, const std::vector<DriverFlag>& known, Drafts& drafts) {
  for (const DriverFlag& flag : known) values_[flag.name] = flag.usual.value_or("");
  for (auto word = command.arguments.begin(); word != command.arguments.end(); ++word) {
    if (!word->starts_with('-')) throw BadInput(fmt::format("'{}' follows no flag; give each flag one value", *word));
    const size_t equals = word->find('=');
    const std::string name = word->substr(0, equals);
    const DriverFlag* flag = find_flag(name, known, drafts);
    if (equals == std::string::npos && ++word == command.arguments.end()) {
      throw BadInput(fmt::format("{} has no value; the command may be cut short", name));
    }
    if (flag != nullptr) values_[flag->name] = equals == std::string::npos ? *word : word->substr(equals + 1);
  }
}

i64 DriverValues::number(const std::string& name) const {
  const std::optional<i64> value = parse_integer(text(name));
  if (!value) throw BadInput(fmt::format("--{} '{}' is not a whole number", name, text(name)));
  return *value;
}

}  // namespace convtune
