#include "profiler/cublas/library.hpp"

#include <fmt/core.h>

#include "profiler/peer_library.hpp"
#include "support/error.hpp"

namespace convtune::cublas {
namespace {

// From CUDA 13, NVIDIA's pip packages share one folder, and their names have no suffix.
PeerLibrary source() {
  const int major = CUBLAS_VER_MAJOR;
  return {.title = fmt::format("cuBLASLt {}", major),
          .file = fmt::format("libcublasLt.so.{}", major),
          .pip_package = major < 13 ? "nvidia-cublas-cu12" : "nvidia-cublas",
          .python_module = major < 13 ? "nvidia.cublas" : fmt::format("nvidia.cu{}", major)};
}

}  // namespace

Library::Library(const std::string& path) : file_(source().open(path)) {}

std::string Library::version() const { return dotted_version(cublasLtGetVersion()); }

void Library::check(cublasStatus_t status, std::string_view call) const {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(fmt::format("{} failed with {}", call, cublasLtGetStatusName(status)));
}

}  // namespace convtune::cublas
