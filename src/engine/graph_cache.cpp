#include "engine/graph_cache.hpp"

#include <algorithm>

#include "gpu/contexts.hpp"

namespace convtune {
namespace {

constexpr size_t kMostGraphs = 16;
constexpr size_t kMostRemembered = 64;
// Making a graph takes as long as many runs do. So a caller with more sets of pointers than there are graphs must not
// replace one at each call.
constexpr i64 kCallsUntilIdle = 256;

}  // namespace

bool GraphCache::make_room() {
  if (entries_.size() < kMostGraphs) return true;
  const auto oldest = std::ranges::min_element(entries_, {}, &Entry::last_call);
  if (calls_ - oldest->last_call < kCallsUntilIdle) return false;
  entries_.erase(oldest);  // the driver lets a launch in flight finish
  return true;
}

bool GraphCache::launch(const Key& key, CUstream stream, const std::function<void(CUstream)>& enqueue) {
  const std::scoped_lock lock(mutex_);  // also during the launch, since the driver does not guard a graph
  ++calls_;
  auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) {
    const auto earlier = std::ranges::find(met_once_, key);
    if (earlier == met_once_.end()) {
      if (met_once_.size() == kMostRemembered) met_once_.pop_front();
      met_once_.push_back(key);
      return false;
    }
    const RelaxedCapture relaxed;
    if (!make_room()) return false;
    met_once_.erase(earlier);
    const Stream own;  // the caller's may be the default stream, which cannot be captured
    entry = entries_.insert(entries_.end(), {key, CudaGraph(own, [&] { enqueue(own.get()); })});
  }
  entry->last_call = calls_;
  entry->graph.launch(stream);
  return true;
}

}  // namespace convtune
