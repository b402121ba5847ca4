#include "store/hints.hpp"

#include <fmt/core.h>

#include "support/text.hpp"

namespace convtune {

std::string command_on(const std::string& database, std::string_view arguments) {
  return fmt::format("convtune {}{}", arguments, database == kDefaultDatabase ? "" : " --db " + shell_word(database));
}

}  // namespace convtune
