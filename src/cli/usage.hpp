// The layout of help, and the wording of mistakes in a command line.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace convtune {

// Fits 100 columns, and leaves it to errors to say which flags exclude each other.
class HelpFormatter : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override;
  std::string make_option_desc(const CLI::Option* option) const override;
};

// In place of CLI11's message, which names no cure.
std::string explain_mistake(const CLI::App& program, const CLI::ParseError& error);

}  // namespace convtune
