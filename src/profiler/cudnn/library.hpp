#pragma once

// Only the builders of cudnn-frontend. Its Graph class takes far longer to compile, and cannot state an alignment.
#include <cudnn.h>
#include <cudnn_frontend_ExecutionPlan.h>
#include <cudnn_frontend_Heuristics.h>
#include <cudnn_frontend_VariantPack.h>

#include <string>
#include <string_view>

#include "support/error.hpp"

namespace convtune::cudnn {

namespace fe = cudnn_frontend;

// Gives cudnn-frontend its libcudnn.so.9, which needs no GPU. See load_cudnn for `path`. A process keeps the first
// that it has loaded.
void load_library(const std::string& path);

// Throws Error, with the reason that cuDNN gives, unless the status is a success.
void check(cudnnStatus_t status, std::string_view call);

// Calls `build`, and turns cudnn-frontend's exceptions into Error.
template <class Build>
auto with_own_errors(const Build& build) {
  try {
    return build();
  } catch (const fe::cudnnException& error) {
    throw Error(error.what());
  }
}

}  // namespace convtune::cudnn
