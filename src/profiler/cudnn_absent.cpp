// Takes the place of cudnn/ in a build without cuDNN's headers.
#include "profiler/cudnn.hpp"
#include "support/error.hpp"

namespace convtune {

std::unique_ptr<CudnnPeer> CudnnPeer::load(const std::string& /*path*/) {
  throw Error(
      "convtune was built without cuDNN's headers; install cuDNN 9 (pip install nvidia-cudnn-cu13, or -cu12 for "
      "CUDA 12) and run scripts/quickstart again");
}

}  // namespace convtune
