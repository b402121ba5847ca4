#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "profiler/remote_profiler.hpp"
#include "search/gpu_list.hpp"

namespace convtune {

// The GPUs of a search, each with a worker or two. The workers form crews, and a crew tunes one problem at a time. An
// offline search has one crew, without a GPU.
class Crews {
 public:
  Crews(std::string executable, std::function<bool()> interrupted);

  // Starts a worker, and returns the model of the listed GPUs. If the list is empty and the machine has no GPU, it
  // returns nothing and sets `absence`. Throws as choose_gpus does.
  std::optional<Device> find_gpus(const GpuList& list, std::string& absence);
  // One for each GPU, unless the problems are fewer; the other GPUs then join those crews. If `may_pair`, and the
  // problems go round, two take turns on each GPU, so that the compilers work for one while the other measures.
  void form(size_t problems, bool may_pair);

  size_t size() const { return size_; }
  const std::vector<int>& gpus() const { return gpus_; }
  std::vector<RemoteProfiler*> members(size_t crew);
  // Gives it to each member, with its own Assignment::gpu.
  void prepare(size_t crew, Assignment assignment);

  // Calls `work` with each crew's number, on a thread for each. The first exception stops the others, and is thrown
  // once all have returned.
  void side_by_side(const std::function<void(size_t)>& work);
  // Whether the user has interrupted, or a crew has failed.
  const std::function<bool()>& must_stop() const { return must_stop_; }

 private:
  int gpu_of(size_t worker) const { return gpus_[worker % gpus_.size()]; }
  std::string executable_;
  std::atomic<bool> failed_ = false;
  std::function<bool()> must_stop_;
  std::vector<int> gpus_;
  bool shareable_ = false;
  std::deque<RemoteProfiler> profilers_;  // dealt out to gpus_
  size_t size_ = 1;
};

}  // namespace convtune
