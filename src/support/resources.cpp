#include "support/resources.hpp"

#include <filesystem>

#include "support/embedded_files.hpp"
#include "support/error.hpp"

namespace convtune {

std::string_view resource(std::string_view path) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path == path) return file.text;
  }
  throw Error("no file " + std::string(path) + " is built into this program");
}

std::vector<std::string> resources_under(std::string_view folder) {
  const std::string prefix = std::string(folder) + '/';
  std::vector<std::string> paths;
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path.starts_with(prefix)) paths.emplace_back(file.path);
  }
  return paths;
}

std::vector<std::string> resource_names(std::string_view folder) {
  std::vector<std::string> names = resources_under(folder);
  for (std::string& name : names) name = std::filesystem::path(name).stem();
  return names;
}

}  // namespace convtune
