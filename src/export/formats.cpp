#include "export/formats.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "support/error.hpp"

namespace convtune {

const Format& find_format(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Format* format : {&kInfoFormat, &kCudaFormat, &kProfilerFormat, &kNnfusionFormat}) {
    if (format->name == name) return *format;
    names.push_back(format->name);
  }
  names.insert(names.end(), {kRegistryFormat, kLibraryFormat, kNniFormat});
  throw BadInput(fmt::format("--format '{}' is not known. Use one of: {}.", name, fmt::join(names, ", ")));
}

}  // namespace convtune
