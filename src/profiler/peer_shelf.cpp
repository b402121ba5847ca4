#include "profiler/peer_shelf.hpp"

#include "support/error.hpp"

namespace convtune {

PeerOffer PeerShelf::offer(const Problem& any) {
  if (any.as<ProductProblem>() == nullptr || !any.product().has_baseline()) {
    PeerOffer none;
    none.untimed.name = kCudnnName;
    none.untimed.absence = "only plain convolutions and GEMMs are compared";
    return none;
  }
  const ProductProblem& problem = any.product();
  Loaded& loaded = problem.is_gemm() ? cublas_ : cudnn_;
  if (!loaded.peer && loaded.absence.empty()) {
    try {
      loaded.peer = problem.is_gemm() ? load_cublas(paths_.cublas) : load_cudnn(paths_.cudnn, gpu_);
    } catch (const Error& error) {
      loaded.absence = error.what();
    }
  }
  PeerOffer result;
  result.untimed.name = problem.is_gemm() ? kCublasName : kCudnnName;
  result.untimed.absence = loaded.absence;
  if (!loaded.peer) return result;
  result.untimed.version = loaded.peer->version();
  try {
    result.engines = loaded.peer->engines(problem);
  } catch (const Error& error) {
    result.untimed.absence = error.what();
  }
  return result;
}

}  // namespace convtune
