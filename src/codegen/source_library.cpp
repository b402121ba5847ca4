#include "codegen/source_library.hpp"

#include <algorithm>
#include <cctype>
#include <set>
#include <utility>

#include "support/resources.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

using Names = std::set<std::string_view>;

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

std::string_view without_comment(std::string_view line) { return line.substr(0, line.find("//")); }

template <class Visit>
void for_each_code_line(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size() - 1);
    visit(without_comment(text.substr(0, end + 1)));
    text.remove_prefix(end + 1);
  }
}

// The words of some code, except members: those follow a dot.
std::vector<std::string_view> words_of(std::string_view code) {
  std::vector<std::string_view> found;
  for (std::size_t begin = 0; begin < code.size();) {
    std::size_t end = begin;
    while (end < code.size() && is_word_character(code[end])) ++end;
    if (end > begin && (begin == 0 || code[begin - 1] != '.')) found.push_back(code.substr(begin, end - begin));
    begin = end + 1;
  }
  return found;
}

// What a declaration defines. Each definition starts in the first column, and its name ends what precedes its
// parameters, value, base or body.
Names names_defined(std::string_view declaration) {
  Names names;
  for_each_code_line(declaration, [&](std::string_view line) {
    if (line.empty() || !is_word_character(line.front()) || line.starts_with("template")) return;
    const bool is_type = line.starts_with("struct") || line.starts_with("class");
    const std::vector<std::string_view> head =
        words_of(line.substr(0, is_type ? std::min(line.find('{'), line.find(" : ")) : line.find_first_of("(=")));
    if (!head.empty()) names.insert(head.back());
  });
  return names;
}

void append_header(const std::string& header, std::set<std::string>& seen, std::vector<std::string>& declarations) {
  if (!seen.insert(header).second) return;
  std::string current;
  i64 depth = 0;
  for (const std::string& line : split(resource("templates/" + header), '\n')) {
    if (line.starts_with("#include")) {
      append_header(split(line, '"').at(1), seen, declarations);
    } else if (line.empty() && depth == 0) {
      if (!current.empty()) declarations.push_back(std::exchange(current, {}));
    } else if (line != "#pragma once") {
      const std::string_view code = without_comment(line);
      depth += std::count(code.begin(), code.end(), '{') - std::count(code.begin(), code.end(), '}');
      current += line + '\n';
    }
  }
}

}  // namespace

std::vector<std::string> declarations_of(const std::vector<std::string>& headers) {
  std::set<std::string> seen;
  std::vector<std::string> declarations;
  for (const std::string& header : headers) append_header(header, seen, declarations);
  return declarations;
}

bool mentions(const std::string& code, std::string_view name) {
  for (std::size_t at = code.find(name); at != std::string::npos; at = code.find(name, at + 1)) {
    if (!is_word_character(code[at + name.size()])) return true;
  }
  return false;
}

std::string with_calls_of(std::string_view name, std::string code) {
  for (std::size_t at = code.find(name); at != std::string::npos; at = code.find(name, at + 1)) {
    if (!is_word_character(code[at + name.size()])) code.insert(at + name.size(), "()");
  }
  return code;
}

std::string needed_by(std::string_view root, const std::vector<std::string>& declarations) {
  // A declaration uses only earlier ones, so one pass from the end finds them all.
  Names used = {root};
  std::string text;
  for (std::size_t place = declarations.size(); place-- > 0;) {
    const std::string& declaration = declarations[place];
    const Names defined = names_defined(declaration);
    if (std::none_of(defined.begin(), defined.end(), [&](std::string_view name) { return used.contains(name); }))
      continue;
    text.insert(0, declaration + '\n');
    for_each_code_line(declaration, [&](std::string_view line) {
      for (const std::string_view word : words_of(line)) used.insert(word);
    });
  }
  return text;
}

}  // namespace convtune
