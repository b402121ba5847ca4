// Takes the place of cublas/ in a build without cuBLASLt's header.
#include "profiler/peer.hpp"
#include "support/error.hpp"

namespace convtune {

std::unique_ptr<Peer> load_cublas(const std::string& /*path*/) {
  throw Error(
      "convtune was built without cuBLASLt's headers; install the CUDA toolkit's cuBLAS (the package libcublas-dev) "
      "and run scripts/quickstart again");
}

}  // namespace convtune
