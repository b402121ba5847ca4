#pragma once

#include <string>

#include "property.hpp"
#include "support/error.hpp"

namespace convtune {

// The text after a few slips: pieces lost, repeated, or replaced by what parsers stumble over.
inline std::string damaged(std::string text) {
  static const std::vector<std::string> kPieces = {"",
                                                   "0",
                                                   "-1",
                                                   "2147483648",
                                                   "9223372036854775807",
                                                   "1e400",
                                                   "nan",
                                                   "null",
                                                   "x",
                                                   ".",
                                                   ",",
                                                   ";",
                                                   ":",
                                                   " ",
                                                   "\n",
                                                   "\"",
                                                   "[",
                                                   "]",
                                                   "{",
                                                   "}",
                                                   "(",
                                                   "/*",
                                                   "\xFF",
                                                   std::string(1, '\0')};
  for (i64 slips = any_between(1, 3); slips > 0; --slips) {
    const i64 at = any_between(0, std::ssize(text));
    const i64 length = any_between(0, 3);
    text.replace(at, length, any_between(0, 7) < 7 ? any_of(kPieces) : text.substr(any_between(0, at), 24));
  }
  RC_LOG() << text << '\n';
  return text;
}

// Any other exception escapes, and so fails the property.
template <typename Read>
void read_or_refuse(const Read& read) {
  try {
    read();
  } catch (const BadInput& refusal) {
    RC_ASSERT(!std::string_view(refusal.what()).empty());
  }
}

}  // namespace convtune
