#pragma once

#include <optional>
#include <string>
#include <vector>

#include "space/device.hpp"

namespace convtune {

struct Gpus {
  std::vector<Device> devices;   // by the driver's index
  std::string absence;           // why there are none, such as "no NVIDIA driver is installed"
  std::string driver_version;    // the newest CUDA that it runs, such as "13.0"; empty without a driver
  std::vector<int> shareable{};  // those on which several processes can take turns; only a worker tells
};

struct IndexedGpu {
  int index = 0;
  Device device;
};

// The GPUs of this machine. It starts the driver, which takes a few tenths of a second, but makes no context.
// Throws GpuUnusable if a driver is installed but fails.
Gpus find_gpus();

// The GPU of that index, or the first. Throws GpuUnusable if it is absent or too old for any kernel.
const Device& choose_gpu(const Gpus& gpus, std::optional<int> index);

// Names the GPU to NVML, whose indices are not the driver's. Empty if the driver cannot tell.
std::string pci_bus_id(int index);

// Names the GPU to other processes, whatever they can see of the machine's GPUs.
std::string gpu_uuid(int index);

// Whether its compute mode admits only one process at a time.
bool is_exclusive(int index);

// Fills in the sustained rates: those of the target of the same name, or else an estimate from the hardware's peak.
void estimate_rates(Device& device, double peak_dram_gbps);

}  // namespace convtune
