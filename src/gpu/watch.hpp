#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace convtune {

// Asks NVML, on a thread of its own, whether anything disturbs times on a GPU where this process has a context.
// Whatever NVML cannot answer, or all of it if there is no NVML, counts as undisturbed.
class GpuWatch {
 public:
  // `fellows` counts the other processes that keep off the GPU while this one times. It is called on that thread.
  GpuWatch(const std::string& pci_bus_id, std::function<int()> fellows,
           const std::string& library = "libnvidia-ml.so.1");
  GpuWatch(const GpuWatch&) = delete;
  GpuWatch& operator=(const GpuWatch&) = delete;
  ~GpuWatch();

  // Forgets all but the latest sample.
  void begin_period();
  // What the period's samples saw, such as "another process was using the GPU", or nothing. It never waits for NVML.
  std::string disturbance() const;

 private:
  void watch(const std::string& pci_bus_id, const std::string& library);

  std::function<int()> fellows_;
  mutable std::mutex mutex_;
  std::condition_variable stop_asked_;
  bool stopping_ = false;
  unsigned latest_ = 0;  // a bit for each cause
  unsigned period_ = 0;
  std::thread thread_;  // last, because it uses the others
};

}  // namespace convtune
