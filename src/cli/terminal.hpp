#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "support/text.hpp"

namespace convtune {

enum class Style { bold = 1, red = 31, green = 32 };

// The text as it is, unless `stream` is a terminal that can draw and NO_COLOR is unset or empty.
std::string styled(std::string_view text, Style style, std::FILE* stream);

// A line on stderr, in place of any progress bar.
void print_notice(std::string_view text);
void print_error(std::string_view text);

// Draws over the previous bar on stderr, if that is a terminal that can draw.
void show_progress(double fraction, std::string_view caption);
void clear_progress();

// From this call on, Ctrl-C only makes was_interrupted true. So does a second one, which `timeout` sends at once.
void catch_interrupt();
bool was_interrupted();
// From now until catch_interrupt, Ctrl-C ends the program at once.
void exit_on_interrupt();

}  // namespace convtune
