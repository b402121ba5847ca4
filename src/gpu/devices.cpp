#include "gpu/devices.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <bit>

#include "gpu/driver.hpp"
#include "gpu/driver_version.hpp"

namespace convtune {
namespace {

constexpr double kSustainedTensorShare = 0.75;  // of the peak at the boost clock
constexpr double kSustainedDramShare = 0.9;

// f16 multiply-adds with f32 sums, for each multiprocessor and cycle.
int tensor_rate(const Device& device) {
  if (device.arch == 80) return 1024;
  if (device.arch == 90) return 2048;
  if (device.arch / 10 == 10) return 4096;
  return device.name.find("GeForce") == std::string::npos ? 512 : 256;
}

CUdevice handle_of(int index) {
  CUdevice handle = 0;
  driver().cuDeviceGet(&handle, index);
  return handle;
}

int attribute_of(CUdevice handle, CUdevice_attribute which) {
  int value = 0;
  driver().cuDeviceGetAttribute(&value, which, handle);
  return value;
}

Device query_device(int index) {
  const CUdevice handle = handle_of(index);
  const auto attribute = [&](CUdevice_attribute which) { return attribute_of(handle, which); };
  std::array<char, 256> name{};
  driver().cuDeviceGetName(name.data(), static_cast<int>(name.size()), handle);
  size_t memory_bytes = 0;
  driver().cuDeviceTotalMem(&memory_bytes, handle);

  Device device;
  device.name = name.data();
  device.arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  device.hardware_arch = device.arch;
  device.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  device.threads_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  device.shared_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  device.shared_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  device.l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  device.memory_bytes = static_cast<i64>(memory_bytes);
  device.clock_ghz = attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1e6;
  const double memory_ghz = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1e6;
  estimate_rates(device, 2 * memory_ghz * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8);
  return device;
}

}  // namespace

std::string pci_bus_id(int index) {
  try {
    const CUdevice handle = handle_of(index);
    return fmt::format("{:08X}:{:02X}:{:02X}.0", attribute_of(handle, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                       attribute_of(handle, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                       attribute_of(handle, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
  } catch (const Error&) {
    return "";
  }
}

std::string gpu_uuid(int index) {
  const CUdevice handle = handle_of(index);
  CUuuid uuid{};
  driver().cuDeviceGetUuid(&uuid, handle);
  return fmt::format("{:02x}", fmt::join(std::bit_cast<std::array<unsigned char, sizeof uuid>>(uuid), ""));
}

bool is_exclusive(int index) {
  return attribute_of(handle_of(index), CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) != CU_COMPUTEMODE_DEFAULT;
}

void estimate_rates(Device& device, double peak_dram_gbps) {
  for (const std::string& target : target_names()) {
    const Device known = target_device(target);
    if (known.name != device.name) continue;
    device.tensor_tflops = known.tensor_tflops;
    device.dram_gbps = known.dram_gbps;
    device.clock_ghz = known.clock_ghz;  // under load, as the cost models assume; the driver gives the peak
    return;
  }
  const double peak_tflops = 2e-3 * tensor_rate(device) * device.multiprocessors * device.clock_ghz;
  device.tensor_tflops = kSustainedTensorShare * peak_tflops;
  device.dram_gbps = kSustainedDramShare * peak_dram_gbps;
}

Gpus find_gpus() {
  Gpus gpus;
  try {
    int version = 0;
    driver().cuDriverGetVersion(&version);
    gpus.driver_version = cuda_version_text(version);
    int count = 0;
    driver().cuDeviceGetCount(&count);
    for (int index = 0; index < count; ++index) gpus.devices.push_back(query_device(index));
    if (count == 0) gpus.absence = "the NVIDIA driver sees no GPU";
  } catch (const NoGpu& absence) {
    gpus.absence = absence.what();
  } catch (const Error& error) {
    throw GpuUnusable(error.what());
  }
  return gpus;
}

const Device& choose_gpu(const Gpus& gpus, std::optional<int> index) {
  const std::string wanted = index ? fmt::format("--device {}", *index) : "this needs a GPU";
  if (gpus.devices.empty()) {
    throw GpuUnusable(fmt::format("{}: {}. Use a machine on which nvidia-smi lists a GPU.", wanted, gpus.absence));
  }
  const auto place = static_cast<size_t>(index.value_or(0));
  if (place >= gpus.devices.size()) {
    throw GpuUnusable(fmt::format("{}: there is no such GPU; the last is {}, and `convtune devices` lists them", wanted,
                                  gpus.devices.size() - 1));
  }
  const Device& device = gpus.devices[place];
  if (device.arch < Device::kOldestArch) {
    throw GpuUnusable(fmt::format("{} is sm_{}, and the kernels need sm_{} or later; choose another with --device",
                                  device.name, device.arch, Device::kOldestArch));
  }
  return device;
}

}  // namespace convtune
