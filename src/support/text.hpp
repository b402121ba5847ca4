#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/integers.hpp"

namespace convtune {

// Without the white space at both ends. The result points into `text`.
std::string_view trimmed(std::string_view text);

// Keeps empty pieces, so n separators always give n + 1 pieces.
std::vector<std::string> split(std::string_view text, char separator);

// The non-empty pieces between any of `separators`.
std::vector<std::string> words(std::string_view text, std::string_view separators = " \t\r\n");

std::string lowercase(std::string_view text);

// A whole decimal number with an optional sign and white space around it; nothing if it is not one or does not fit.
std::optional<i64> parse_integer(std::string_view text);

// The same for a float or a double, which may be infinite or NaN.
template <typename Number>
std::optional<Number> parse_number(std::string_view text);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// The text as one word of a shell command, in quotes if it needs them.
std::string shell_word(std::string_view text);

// The choice that `word` is most likely a misspelling of, or nothing if none is near. Letter case is ignored.
std::optional<std::string> closest_word(std::string_view word, const std::vector<std::string>& choices);

// With control characters blanked, for text that came from a file.
std::string printable(std::string_view text);

}  // namespace convtune
