#include "profiler/peer_library.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "support/command.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// The folder of one of the NVIDIA packages that PyTorch and JAX bring along; empty if there is none.
std::string folder_of_module(const std::string& name) {
  // The first entry of sys.path is the working folder, which must not supply code.
  const std::string script = fmt::format("import sys; del sys.path[0]; import {0}; print(list({0}.__path__)[0])", name);
  const std::optional<ProgramResult> result = run_program({"python3", "-c", script}, "");
  return result ? std::string(trimmed(result->out)) : "";
}

SharedLibrary open_at(const PeerLibrary& library, const std::filesystem::path& path) {
  std::error_code ignored;
  try {
    return SharedLibrary(std::filesystem::is_directory(path, ignored) ? path / library.file : path);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot load {} from '{}': {}", library.title, path.string(), error.what()));
  }
}

}  // namespace

SharedLibrary PeerLibrary::open(const std::string& path) const {
  if (!path.empty()) return open_at(*this, path);
  try {
    return SharedLibrary(file);  // the program's run path adds the CUDA toolkit to the loader's search
  } catch (const Error& error) {
    if (const std::string folder = folder_of_module(python_module); !folder.empty())
      return open_at(*this, folder + "/lib");
    throw Error(fmt::format("{} was not found ({}); install it, for example with pip install {}", title, error.what(),
                            pip_package));
  }
}

std::string dotted_version(size_t number) {
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

}  // namespace convtune
