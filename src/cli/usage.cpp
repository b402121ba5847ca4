#include "cli/usage.hpp"

#include <fmt/core.h>

#include "support/text.hpp"

namespace convtune {
namespace {

constexpr size_t kHelpColumns = 100;

bool is_command(const CLI::App& app) { return app.get_parent() != nullptr; }

std::string see_help(const CLI::App& app) {
  return fmt::format("See `convtune {}--help`.", is_command(app) ? app.get_name() + " " : "");
}

// `choices` are flags or commands.
template <class Choice>
std::string guess_or_help(const CLI::App& app, std::string_view word, const std::vector<const Choice*>& choices) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const Choice* choice : choices) names.push_back(choice->get_name());
  const std::optional<std::string> near = closest_word(word, names);
  return near ? fmt::format("Did you mean '{}'?", *near) : see_help(app);
}

std::string explain_stray_argument(const CLI::App& app, const std::string& argument) {
  if (argument.starts_with('-')) {
    const std::string flag = argument.substr(0, argument.find('='));
    if (!is_command(app)) return fmt::format("'{}' is no flag here; a command comes first. {}", flag, see_help(app));
    return fmt::format("{} has no flag '{}'. {}", app.get_name(), flag, guess_or_help(app, flag, app.get_options()));
  }
  if (!is_command(app)) {
    return fmt::format("there is no command '{}'. {}", argument, guess_or_help(app, argument, app.get_subcommands({})));
  }
  const std::string example = split(app.get_footer(), '\n').back();
  return fmt::format("'{}' belongs to no flag. Put each value, as one word, after its flag:\n{}", argument, example);
}

}  // namespace

std::string HelpFormatter::make_option_opts(const CLI::Option* option) const {
  const std::string text = CLI::Formatter::make_option_opts(option);
  return text.substr(0, text.find(" Excludes:"));
}

std::string HelpFormatter::make_option_desc(const CLI::Option* option) const {
  std::string lines;
  size_t line_start = 0;
  for (const std::string& word : words(option->get_description())) {
    if (!lines.empty()) {
      const bool fits = get_column_width() + lines.size() - line_start + 1 + word.size() <= kHelpColumns;
      lines += fits ? ' ' : '\n';
      if (!fits) line_start = lines.size();
    }
    lines += word;
  }
  return lines;
}

std::string explain_mistake(const CLI::App& program, const CLI::ParseError& error) {
  const std::vector<CLI::App*> given = program.get_subcommands();
  const CLI::App& app = given.empty() || !program.remaining().empty() ? program : *given.front();
  // This comes first, since a misspelt flag also leaves the right one missing.
  if (!app.remaining().empty()) return explain_stray_argument(app, app.remaining().front());

  const std::string_view message = error.what();
  const std::string_view flag = message.substr(0, message.find(':'));
  if (message.ends_with(" missing")) return fmt::format("{} needs a value. {}", flag, see_help(app));
  if (message.find(" but received ") != std::string_view::npos) {
    return fmt::format("{} is given more than once. Keep one.", flag);
  }
  return fmt::format("{}. {}", message, see_help(app));
}

}  // namespace convtune
