#pragma once

#include <string>
#include <vector>

#include "export/library.hpp"

namespace convtune {

// What a library offers for one layer.
struct LibraryFunction {
  std::string name;
  Layer layer;
  // In the order in which a GPU without one of its own tries them. There is at least one.
  std::vector<const ExportedKernel*> kernels;

  bool is_dynamic() const;
};

std::vector<LibraryFunction> functions_of(const Library& library);

inline std::string source_file(const ExportedKernel& kernel) { return "src/" + kernel.name + ".cu"; }

// The manifest, then a model's weights.
std::vector<OutputFile> describe_library(const Library& library, const std::vector<LibraryFunction>& functions);

}  // namespace convtune
