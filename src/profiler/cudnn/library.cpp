#include "profiler/cudnn/library.hpp"

#include <fmt/core.h>

#include <array>

#include "profiler/peer_library.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune::cudnn {
namespace {

PeerLibrary source() {
  return {.title = "cuDNN 9",
          .file = "libcudnn.so.9",
          .pip_package = fmt::format("nvidia-cudnn-cu{}", CUDART_VERSION / 1000),
          .python_module = "nvidia.cudnn"};
}

}  // namespace

Library::Library(const std::string& path) : file_(source().open(path)) {}

std::string Library::version() const { return dotted_version(cudnnGetVersion()); }

void Library::check(cudnnStatus_t status, std::string_view call) const {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 400> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  const std::string reason = replace_all(trimmed(detail.data()), "\n", "; ");
  throw Error(
      fmt::format("{} failed with {}{}{}", call, cudnnGetErrorString(status), reason.empty() ? "" : ": ", reason));
}

}  // namespace convtune::cudnn
