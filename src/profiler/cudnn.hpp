#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "problem/problem.hpp"

namespace convtune {

// Device pointers, aligned as cuMemAlloc aligns them. `bias` is read only by a fused engine of a problem that has one.
struct CudnnOperands {
  CUdeviceptr input = 0;
  CUdeviceptr weights = 0;
  CUdeviceptr bias = 0;
  CUdeviceptr output = 0;
  CUdeviceptr workspace = 0;
};

// One of cuDNN's ways to compute a problem. Copies share it, and it keeps the library loaded.
struct CudnnEngine {
  std::string label;   // "fused eng7 k2=1 k13=0"
  bool fused = false;  // it applies the problem's epilogue; otherwise it is the bare convolution
  i64 workspace_bytes = 0;
  // Asynchronous. Safe in a stream capture once it has been called outside one. Throws Error if cuDNN refuses, which
  // some engines do only here: skip those.
  std::function<void(const CudnnOperands&, CUstream)> launch;
};

// cuDNN 9, loaded at run time. The primary context must be current whenever it or its engines are used or destroyed.
class CudnnPeer {
 public:
  // `path` is libcudnn.so.9 or its folder. If it is empty, the loader's search path, the CUDA toolkit and the packages
  // of the python3 on PATH are tried. Throws Error, saying why there is no peer and how to get one.
  static std::unique_ptr<CudnnPeer> load(const std::string& path = "");

  virtual ~CudnnPeer() = default;

  virtual std::string version() const = 0;  // "9.13.0"

  // Every engine that cuDNN can prepare for the problem within the workspace limit, bare and fused.
  // Throws Error, with cuDNN's reason, if there is none.
  virtual std::vector<CudnnEngine> engines(const Problem& problem, i64 workspace_limit) const = 0;
};

}  // namespace convtune
