#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "gpu/owners.hpp"

namespace convtune {

// CUDA graphs of an engine's runs, for the sets of pointers that come again. Threads may share it.
class GraphCache {
 public:
  using Pointers = std::vector<const void*>;

  // Launches the graph for these pointers and returns true, or returns false if there is none yet. `enqueue` puts the
  // run on the stream that it is given, from which the graph is captured.
  bool launch(const Pointers& pointers, CUstream stream, const std::function<void(CUstream)>& enqueue);

 private:
  struct Entry {
    Pointers pointers;
    CudaGraph graph;
    i64 last_call = 0;
  };

  bool make_room();

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::deque<Pointers> met_once_;
  i64 calls_ = 0;
};

}  // namespace convtune
