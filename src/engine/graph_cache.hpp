#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "gpu/owners.hpp"

namespace convtune {

// CUDA graphs of an engine's runs, for the sets of pointers and sizes that come again. Threads may share it.
class GraphCache {
 public:
  struct Key {
    std::vector<const void*> pointers;
    std::vector<i64> sizes;

    bool operator==(const Key&) const = default;
  };

  // Launches the graph for this key and returns true, or returns false if there is none yet. `enqueue` puts the
  // run on the stream that it is given, from which the graph is captured.
  bool launch(const Key& key, CUstream stream, const std::function<void(CUstream)>& enqueue);

 private:
  struct Entry {
    Key key;
    CudaGraph graph;
    i64 last_call = 0;
  };

  bool make_room();

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::deque<Key> met_once_;
  i64 calls_ = 0;
};

}  // namespace convtune
