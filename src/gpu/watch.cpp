#include "gpu/watch.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <utility>

#include "support/error.hpp"
#include "support/shared_library.hpp"

namespace convtune {
namespace {

constexpr std::chrono::milliseconds kInterval{250};
// NVML goes on listing a process that has ended while its context is taken down.
constexpr size_t kSamplesToLeave = 12;

// NVML's own bits, but for the first. Its software power cap is left out: that is normal under load.
constexpr unsigned kShared = 0x1;
constexpr unsigned kSlowdown = 0x8;
constexpr unsigned kThermal = 0x20 | 0x40;
constexpr unsigned kPowerBrake = 0x80;

constexpr std::array<std::pair<unsigned, const char*>, 4> kCauses = {
    {{kShared, "another process was using the GPU"},
     {kThermal, "heat throttled the clocks"},
     {kPowerBrake, "the power brake throttled the clocks"},
     {kSlowdown, "a hardware slowdown throttled the clocks"}}};

// Declared here, since nvml.h is a package of its own.
class NvmlDevice {
 public:
  // Throws Error if NVML is absent, or does not know the GPU.
  NvmlDevice(const std::string& pci_bus_id, const std::string& library) : library_(library) {
    if (library_.symbol<int()>("nvmlInit_v2")() != kSuccess) throw Error("NVML does not start");
    const auto find = library_.symbol<int(const char*, void**)>("nvmlDeviceGetHandleByPciBusId_v2");
    if (find(pci_bus_id.c_str(), &handle_) != kSuccess) throw Error("NVML does not know the GPU");
  }

  unsigned throttling() const { return clock_events() & (kSlowdown | kThermal | kPowerBrake); }

  // One process is this one. In a container the ids are the host's, so they cannot tell which.
  int other_processes() const {
    std::array<ProcessInfo, 64> processes{};
    unsigned count = processes.size();
    const int result = ask("nvmlDeviceGetComputeRunningProcesses_v3", &count, processes.data());
    return (result == kSuccess || result == kInsufficientSize) && count > 1 ? static_cast<int>(count) - 1 : 0;
  }

 private:
  static constexpr int kSuccess = 0;
  static constexpr int kInsufficientSize = 7;
  using ProcessInfo = std::array<std::uint64_t, 3>;

  unsigned clock_events() const {
    for (const char* name : {"nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"}) {
      std::uint64_t reasons = 0;
      if (ask(name, &reasons) == kSuccess) return static_cast<unsigned>(reasons);
    }
    return 0;
  }

  template <typename... Results>
  int ask(const char* name, Results*... results) const {
    try {
      return library_.symbol<int(void*, Results*...)>(name)(handle_, results...);
    } catch (const Error&) {  // this driver lacks the function
      return -1;
    }
  }

  SharedLibrary library_;
  void* handle_ = nullptr;
};

}  // namespace

GpuWatch::GpuWatch(const std::string& pci_bus_id, std::function<int()> fellows, const std::string& library)
    : fellows_(std::move(fellows)), thread_(&GpuWatch::watch, this, pci_bus_id, library) {}

GpuWatch::~GpuWatch() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_asked_.notify_one();
  thread_.join();
}

void GpuWatch::watch(const std::string& pci_bus_id, const std::string& library) {
  try {
    const NvmlDevice device(pci_bus_id, library);
    std::array<int, kSamplesToLeave> fellows{};
    for (size_t sample = 0;; ++sample) {
      const int others = device.other_processes();
      fellows[sample % fellows.size()] = others > 0 ? fellows_() : 0;
      const bool is_shared = others > *std::max_element(fellows.begin(), fellows.end());
      const unsigned causes = (is_shared ? kShared : 0) | device.throttling();
      std::unique_lock lock(mutex_);
      latest_ = causes;
      period_ |= causes;
      if (stop_asked_.wait_for(lock, kInterval, [&] { return stopping_; })) return;
    }
  } catch (const Error&) {
    return;  // NVML is optional
  }
}

void GpuWatch::begin_period() {
  const std::lock_guard lock(mutex_);
  period_ = latest_;
}

std::string GpuWatch::disturbance() const {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const auto& [bits, words] : kCauses) {
    if ((period_ & bits) != 0) text.append(text.empty() ? "" : " and ").append(words);
  }
  return text;
}

}  // namespace convtune
