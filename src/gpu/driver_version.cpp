#include "gpu/driver_version.hpp"

#include <cuda.h>
#include <fmt/format.h>

#include <array>
#include <optional>

#include "support/error.hpp"
#include "support/shared_library.hpp"

namespace convtune {
namespace {

std::optional<int> newest_cuda() {
  try {
    int version = 0;
    const SharedLibrary cuda("libcuda.so.1");
    if (cuda.symbol<CUresult(int*)>("cuDriverGetVersion")(&version) != CUDA_SUCCESS) return std::nullopt;
    return version;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Only NVML knows the driver's own number. Empty if it is absent or fails.
std::string driver_release() {
  try {
    const SharedLibrary nvml("libnvidia-ml.so.1");
    if (nvml.symbol<int()>("nvmlInit_v2")() != 0) return "";
    std::array<char, 80> release{};
    const int result = nvml.symbol<int(char*, unsigned)>("nvmlSystemGetDriverVersion")(release.data(), release.size());
    return result == 0 ? release.data() : "";
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

std::string cuda_version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

std::string describe_installed_driver() {
  const std::optional<int> cuda = newest_cuda();
  if (!cuda) return "no NVIDIA driver";
  const std::string release = driver_release();
  return fmt::format("driver {}{}for CUDA {}", release, release.empty() ? "" : " ", cuda_version_text(*cuda));
}

}  // namespace convtune
