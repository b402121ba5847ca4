// Takes the place of cudnn/ in a build without the headers of cuDNN and cudnn-frontend.
#include "profiler/peer.hpp"
#include "support/error.hpp"

namespace convtune {

std::unique_ptr<Peer> load_cudnn(const std::string& /*path*/, int /*gpu*/) {
  throw Error(
      "convtune was built without cuDNN's headers, or without cudnn-frontend's; install cuDNN 9 (pip install "
      "nvidia-cudnn-cu13, or -cu12 for "
      "CUDA 12) and run scripts/quickstart again");
}

}  // namespace convtune
