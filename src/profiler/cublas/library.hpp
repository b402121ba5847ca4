#pragma once

#include <cublasLt.h>

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "support/shared_library.hpp"

namespace convtune::cublas {

// The functions of libcublasLt that are used. Loading it needs no GPU.
class Library {
  SharedLibrary file_;  // first, because the members below are read from it

 public:
  // See load_cublas for `path`.
  explicit Library(const std::string& path);

  std::string version() const;

  // Throws Error unless the status is a success.
  void check(cublasStatus_t status, std::string_view call) const;

#define CONVTUNE_CUBLAS_FUNCTION(name) decltype(::name)* const name = file_.symbol<decltype(::name)>(#name)
  CONVTUNE_CUBLAS_FUNCTION(cublasLtGetVersion);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtGetStatusName);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtCreate);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtDestroy);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatrixLayoutCreate);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatrixLayoutDestroy);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatrixLayoutSetAttribute);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatmulDescCreate);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatmulDescDestroy);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatmulDescSetAttribute);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatmulPreferenceCreate);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatmulPreferenceDestroy);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatmulPreferenceSetAttribute);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatmulAlgoGetHeuristic);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatmulAlgoConfigGetAttribute);
  CONVTUNE_CUBLAS_FUNCTION(cublasLtMatmul);
#undef CONVTUNE_CUBLAS_FUNCTION
};

template <typename Raw>
using Object = std::unique_ptr<std::remove_pointer_t<Raw>, cublasStatus_t (*)(Raw)>;

// Owns what one of the library's create functions makes. The library's code outlives it: see SharedLibrary.
template <typename Raw, typename Create, typename... Arguments>
Object<Raw> create(const Library& library, std::string_view what, Create make, cublasStatus_t (*destroy)(Raw),
                   Arguments... arguments) {
  Raw raw = nullptr;
  library.check(make(&raw, arguments...), what);
  return {raw, destroy};
}

}  // namespace convtune::cublas
