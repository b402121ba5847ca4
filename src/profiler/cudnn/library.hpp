#pragma once

#include <cudnn_graph.h>

#include <string>
#include <string_view>

#include "support/shared_library.hpp"

namespace convtune::cudnn {

// The functions of libcudnn.so.9 that are used. Loading it needs no GPU.
class Library {
  SharedLibrary file_;  // first, because the members below are read from it

 public:
  // See load_cudnn for `path`.
  explicit Library(const std::string& path);

  std::string version() const;

  // Throws Error, with the reason that cuDNN gives, unless the status is a success.
  void check(cudnnStatus_t status, std::string_view call) const;

#define CONVTUNE_CUDNN_FUNCTION(name) decltype(::name)* const name = file_.symbol<decltype(::name)>(#name)
  CONVTUNE_CUDNN_FUNCTION(cudnnGetVersion);
  CONVTUNE_CUDNN_FUNCTION(cudnnGetErrorString);
  CONVTUNE_CUDNN_FUNCTION(cudnnGetLastErrorString);
  CONVTUNE_CUDNN_FUNCTION(cudnnCreate);
  CONVTUNE_CUDNN_FUNCTION(cudnnDestroy);
  CONVTUNE_CUDNN_FUNCTION(cudnnSetStream);
  CONVTUNE_CUDNN_FUNCTION(cudnnBackendCreateDescriptor);
  CONVTUNE_CUDNN_FUNCTION(cudnnBackendDestroyDescriptor);
  CONVTUNE_CUDNN_FUNCTION(cudnnBackendSetAttribute);
  CONVTUNE_CUDNN_FUNCTION(cudnnBackendGetAttribute);
  CONVTUNE_CUDNN_FUNCTION(cudnnBackendFinalize);
  CONVTUNE_CUDNN_FUNCTION(cudnnBackendExecute);
#undef CONVTUNE_CUDNN_FUNCTION
};

}  // namespace convtune::cudnn
