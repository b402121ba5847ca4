#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

namespace convtune {

struct EmbeddedFile {
  std::string_view path;
  std::string_view text;
};

// Sorted by path. The build generates the definition; resources.hpp is the way to read them.
std::span<const EmbeddedFile> embedded_files();

}  // namespace convtune
