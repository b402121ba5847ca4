#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {

// A command's flags. Every value is read as text, so that CLI11's conversions (which take 010 for 8) are never used.
class Flags {
 public:
  template <class Command>
  Flags(CLI::App& app, const char* name, const char* summary, const char* example, Command& command)
      : app_(*app.add_subcommand(name, summary)) {
    app_.footer(fmt::format("Example:\n  convtune {} {}", name, example));
    app_.callback([&command] { command.run(); });
    flag("--json", command.json, "Print the result as one JSON document");
  }

  void start_group(const char* title) { app_.option_defaults()->group(title); }

  // Flags that are declared after this are also added to `given`, so that they can be passed on.
  void copy_to(std::vector<std::string>& given) { copies_ = &given; }

  CLI::Option* flag(const char* name, bool& value, const char* help) {
    const auto set = [name, &value, copies = copies_] {
      value = true;
      if (copies != nullptr) copies->emplace_back(name);
    };
    return app_.add_flag_callback(name, set, help);
  }

  CLI::Option* read(const char* name, const char* placeholder, const std::function<void(const std::string&)>& take,
                    const std::string& help) {
    const auto take_and_copy = [name, take, copies = copies_](const std::string& given) {
      take(given);
      if (copies != nullptr) copies->push_back(fmt::format("{}={}", name, given));
    };
    return app_.add_option_function<std::string>(name, take_and_copy, help)->type_name(placeholder);
  }

  template <class Text>
  CLI::Option* text(const char* name, const char* placeholder, Text& value, const std::string& help) {
    return read(
        name, placeholder, [&value](const std::string& given) { value = given; }, help);
  }

  // A flag that may be repeated.
  CLI::Option* texts(const char* name, const char* placeholder, std::vector<std::string>& values,
                     const std::string& help) {
    const auto take = [&values](const std::string& given) { values.push_back(given); };
    return read(name, placeholder, take, help)->trigger_on_parse();
  }

  template <class Number>
  CLI::Option* number(const char* name, Number& value, i64 least, i64 most, const std::string& help) {
    const auto take = [=, &value](const std::string& given) {
      const std::optional<i64> parsed = parse_integer(given);
      if (!parsed || *parsed < least || *parsed > most) {
        throw BadInput(fmt::format("{} '{}' is not a whole number from {} to {}.", name, given, least, most));
      }
      value = static_cast<int>(*parsed);
    };
    return read(name, "N", take, help);
  }

  void files(const char* name, std::vector<std::string>& paths, const char* help) {
    app_.add_option(name, paths, help)->type_name("FILE")->required();
  }

  // A word without a flag is taken only if it passes the test. Any other gets the message for a stray word.
  void positional(const char* name, std::optional<std::string>& value, bool (*fits)(const std::string&),
                  const char* help) {
    app_.validate_positionals();
    text(name, "FILE", value, help)->check([fits](const std::string& word) { return fits(word) ? "" : "is stray"; });
  }

  // For flags that the command takes only to explain why they do not apply.
  void hide(const std::vector<const char*>& names) {
    for (const char* name : names) app_.get_option(name)->group("");
  }

  void exclude(const char* one, const char* other) { app_.get_option(one)->excludes(app_.get_option(other)); }

  // Of the flags so far, only these, --json and --help may go with `one`.
  void allow_only(const char* one, const std::set<std::string>& others) {
    for (CLI::Option* option : app_.get_options()) {
      const std::string name = option->get_name();
      if (name != one && name != "--json" && name != "--help" && !others.contains(name)) {
        app_.get_option(one)->excludes(option);
      }
    }
  }

 private:
  CLI::App& app_;
  std::vector<std::string>* copies_ = nullptr;
};

}  // namespace convtune
