#include "cli/usage.hpp"

#include <fmt/core.h>

#include "support/text.hpp"

namespace convtune {
namespace {

std::string see_help(const Usage& usage) {
  return fmt::format("See `convtune {}--help`.", usage.command.empty() ? "" : usage.command + " ");
}

std::string guess_or_help(const Usage& usage, std::string_view word, const std::vector<std::string>& choices) {
  const std::optional<std::string> near = closest_word(word, choices);
  return near ? fmt::format("Did you mean '{}'?", *near) : see_help(usage);
}

}  // namespace

std::string wrapped(std::string_view text, size_t width) {
  std::string lines;
  size_t line_start = 0;
  for (const std::string& word : words(text)) {
    if (!lines.empty()) {
      const bool fits = lines.size() - line_start + 1 + word.size() <= width;
      lines += fits ? ' ' : '\n';
      if (!fits) line_start = lines.size();
    }
    lines += word;
  }
  return lines;
}

std::string explain_stray_argument(const Usage& usage, const std::string& argument) {
  if (argument.starts_with('-')) {
    const std::string flag = argument.substr(0, argument.find('='));
    if (usage.command.empty()) return fmt::format("'{}' comes before any command. {}", flag, see_help(usage));
    return fmt::format("{} has no flag '{}'. {}", usage.command, flag, guess_or_help(usage, flag, usage.flags));
  }
  if (usage.command.empty()) {
    return fmt::format("there is no command '{}'. {}", argument, guess_or_help(usage, argument, usage.commands));
  }
  return fmt::format("'{}' belongs to no flag. Put each value, as one word, after its flag:\n{}", argument,
                     usage.example);
}

std::string explain_parse_error(const Usage& usage, std::string_view message) {
  const std::string_view flag = message.substr(0, message.find(':'));
  if (message.ends_with(" missing")) return fmt::format("{} needs a value. {}", flag, see_help(usage));
  if (message.find(" but received ") != std::string_view::npos) {
    return fmt::format("{} is given more than once. Keep one.", flag);
  }
  return fmt::format("{}. {}", message, see_help(usage));
}

}  // namespace convtune
