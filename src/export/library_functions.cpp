#include "export/library_functions.hpp"

#include <algorithm>
#include <set>

#include "export/names.hpp"

namespace convtune {
namespace {

std::vector<const ExportedKernel*> kernels_for(const Problem& problem, const Library& library) {
  std::vector<const ExportedKernel*> kernels;
  for (const ExportedKernel& kernel : library.kernels) {
    if (kernel.problem == problem) kernels.push_back(&kernel);
  }
  std::stable_sort(kernels.begin(), kernels.end(), [](const ExportedKernel* one, const ExportedKernel* other) {
    return std::pair(one->measured(), one->device.arch) > std::pair(other->measured(), other->device.arch);
  });
  return kernels;
}

// NAME_LAYER, with a hash only where one of the layer's symbols would otherwise be another's too.
void name_functions(std::vector<LibraryFunction>& functions, const std::string& library) {
  std::multiset<std::string> symbols = {library + "_dispatch"};
  for (LibraryFunction& function : functions) {
    function.name = functions.size() == 1 ? library : short_name(function.layer.name, library);
    symbols.insert({function.name, function.name + "_dynamic", function.name + "_workspace_size"});
  }
  for (LibraryFunction& function : functions) {
    if (function.name.empty() || symbols.count(function.name) > 1) {
      function.name = default_name(function.layer.problem, function.layer.name, library);
    }
    check_name(function.name);
  }
}

}  // namespace

bool LibraryFunction::is_dynamic() const {
  return std::any_of(kernels.begin(), kernels.end(),
                     [](const ExportedKernel* kernel) { return !kernel->buckets.empty(); });
}

std::string Library::kernel_name(const Subject& subject) const {
  return default_name(subject.problem, "on " + subject.device.name, name);
}

std::vector<LibraryFunction> functions_of(const Library& library) {
  std::vector<LibraryFunction> functions;
  for (const Layer& layer : library.layers) functions.push_back({"", layer, kernels_for(layer.problem, library)});
  name_functions(functions, library.name);
  return functions;
}

}  // namespace convtune
