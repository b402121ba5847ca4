#include "profiler/cudnn/library.hpp"

#include <fmt/core.h>

#include "profiler/peer_library.hpp"
#include "support/text.hpp"

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace convtune::cudnn {

void load_library(const std::string& path) {
  const PeerLibrary source{.title = "cuDNN 9",
                           .file = "libcudnn.so.9",
                           .pip_package = fmt::format("nvidia-cudnn-cu{}", CUDART_VERSION / 1000),
                           .python_module = "nvidia.cudnn"};
  SharedLibrary library = source.open(path);
  library.symbol<void>("cudnnBackendExecute");  // or it is some other library
  static const SharedLibrary kept = std::move(library);
  fe::cudnn_dlhandle = kept.handle();
}

void check(cudnnStatus_t status, std::string_view call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const std::string padded = fe::detail::get_last_error_string_();
  const std::string reason = replace_all(trimmed(padded.substr(0, padded.find('\0'))), "\n", "; ");
  throw Error(fmt::format("{} failed with {}{}{}", call, fe::to_string(status), reason.empty() ? "" : ": ", reason));
}

}  // namespace convtune::cudnn
