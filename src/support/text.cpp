#include "support/text.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace convtune {
namespace {

constexpr std::string_view kWhiteSpace = " \t\r\n\f\v";

// Insertions, deletions, replacements and swaps of neighbours each count as one.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] =
          std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(kWhiteSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kWhiteSpace) - first + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.emplace_back(text);
  return pieces;
}

std::vector<std::string> words(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  for (size_t first = text.find_first_not_of(separators); first != std::string_view::npos;) {
    const size_t end = text.find_first_of(separators, first);
    pieces.emplace_back(text.substr(first, end - first));
    first = text.find_first_not_of(separators, end);
  }
  return pieces;
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value = 0;
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

template std::optional<float> parse_number(std::string_view text);
template std::optional<double> parse_number(std::string_view text);

std::optional<i64> parse_integer(std::string_view text) { return parse_number<i64>(text); }

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); !from.empty() && at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::string shell_word(std::string_view text) {
  const auto is_safe = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.' || c == '/';
  };
  if (!text.empty() && std::all_of(text.begin(), text.end(), is_safe)) return std::string(text);
  return "'" + replace_all(text, "'", R"('"'"')") + "'";
}

std::optional<std::string> closest_word(std::string_view word, const std::vector<std::string>& choices) {
  std::optional<std::string> closest;
  size_t too_far = std::max<size_t>(word.size() / 3, 1) + 1;
  for (const std::string& choice : choices) {
    if (word.size() >= choice.size() + too_far) continue;
    const size_t distance = edit_distance(lowercase(word), lowercase(choice));
    if (distance < too_far) {
      closest = choice;
      too_far = distance;
    }
  }
  return closest;
}

std::string printable(std::string_view text) {
  std::string result(text);
  std::replace_if(
      result.begin(), result.end(), [](unsigned char c) { return c < ' ' || c == '\177'; }, ' ');
  // Terminals also obey U+0080 to U+009F, whose second bytes are those numbers.
  for (size_t at = result.find('\xC2'); at != std::string::npos; at = result.find('\xC2', at + 1)) {
    if ((static_cast<unsigned char>(result[at + 1]) & 0xE0) == 0x80) result.replace(at, 2, " ");
  }
  return result;
}

}  // namespace convtune
