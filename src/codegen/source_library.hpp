#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace convtune {

// The declarations of headers under templates/ and of those they include, each once and in order, without
// preprocessor directives. Declarations are separated by blank lines, and keep their comments.
std::vector<std::string> declarations_of(const std::vector<std::string>& headers);

// Whether the code has the name, and not just as the start of a longer one.
bool mentions(const std::string& code, std::string_view name);
// With "()" after each mention.
std::string with_calls_of(std::string_view name, std::string code);

// Only the declarations that `root` needs, directly or through others, joined in their order.
std::string needed_by(std::string_view root, const std::vector<std::string>& declarations);

}  // namespace convtune
