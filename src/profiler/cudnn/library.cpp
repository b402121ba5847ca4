#include "profiler/cudnn/library.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <filesystem>

#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune::cudnn {
namespace {

constexpr const char* kFileName = "libcudnn.so.9";

// The folder of pip's nvidia-cudnn package, which PyTorch and JAX bring along; empty if there is none.
std::string pip_package_folder() {
  // The first entry of sys.path is the working folder, which must not supply code.
  constexpr const char* kCommand =
      "python3 -c 'import sys; del sys.path[0]; import nvidia.cudnn; print(list(nvidia.cudnn.__path__)[0])' "
      "</dev/null 2>/dev/null";
  std::FILE* output = popen(kCommand, "re");
  if (output == nullptr) return "";
  std::array<char, 4096> line{};
  const size_t length = std::fread(line.data(), 1, line.size(), output);
  pclose(output);
  return std::string(trimmed({line.data(), length}));
}

SharedLibrary open_at(const std::filesystem::path& path) {
  std::error_code ignored;
  try {
    return SharedLibrary(std::filesystem::is_directory(path, ignored) ? path / kFileName : path);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot load cuDNN 9 from '{}': {}", path.string(), error.what()));
  }
}

SharedLibrary open_installed() {
  try {
    return SharedLibrary(kFileName);  // the program's run path adds the CUDA toolkit to the loader's search
  } catch (const Error& error) {
    if (const std::string folder = pip_package_folder(); !folder.empty()) return open_at(folder + "/lib");
    throw Error(fmt::format("cuDNN 9 was not found ({}); install it, for example with pip install nvidia-cudnn-cu{}",
                            error.what(), CUDART_VERSION / 1000));
  }
}

}  // namespace

Library::Library(const std::string& path) : file_(path.empty() ? open_installed() : open_at(path)) {}

std::string Library::version() const {
  const size_t number = cudnnGetVersion();
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

void Library::check(cudnnStatus_t status, std::string_view call) const {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 400> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  const std::string reason = replace_all(trimmed(detail.data()), "\n", "; ");
  throw Error(
      fmt::format("{} failed with {}{}{}", call, cudnnGetErrorString(status), reason.empty() ? "" : ": ", reason));
}

}  // namespace convtune::cudnn
