#include "export/fill.hpp"

#include "support/resources.hpp"
#include "support/text.hpp"

namespace convtune {

std::string fill_text(std::string_view pattern, const std::map<std::string, std::string>& values) {
  std::string text;
  bool is_key = false;
  for (const std::string& piece : split(pattern, '@')) {
    text += is_key ? values.at(piece) : piece;
    is_key = !is_key;
  }
  return text;
}

std::string fill_template(std::string_view file, const std::map<std::string, std::string>& values) {
  return fill_text(resource("templates/export/" + std::string(file)), values);
}

}  // namespace convtune
