#include "export/fill.hpp"

#include "support/resources.hpp"
#include "support/text.hpp"

namespace convtune {

std::string fill_template(std::string_view file, const std::map<std::string, std::string>& values) {
  std::string text;
  bool is_key = false;
  for (const std::string& piece : split(resource("templates/export/" + std::string(file)), '@')) {
    text += is_key ? values.at(piece) : piece;
    is_key = !is_key;
  }
  return text;
}

}  // namespace convtune
