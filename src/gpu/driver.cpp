#include "gpu/driver.hpp"

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace convtune {
namespace {

constexpr const char* kNoDriver = "no NVIDIA driver is installed";

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  api.cuGetErrorName.unchecked(result, &name);
  api.cuGetErrorString.unchecked(result, &meaning);
  if (name == nullptr || meaning == nullptr) return fmt::format("error {}", static_cast<int>(result));
  return fmt::format("{} ({})", name, meaning);
}

Driver load() {
  try {
    return Driver{SharedLibrary("libcuda.so.1")};
  } catch (const Error& error) {
    // Any other complaint, such as a missing dependency or symbol, comes from a driver that is there.
    if (std::string_view(error.what()).find("libcuda.so.1: cannot open shared object file") != std::string_view::npos) {
      throw NoGpu(kNoDriver);
    }
    throw GpuUnusable(
        fmt::format("the NVIDIA driver is broken or too old: {}\nUpdate it, or search with --offline.", error.what()));
  }
}

Driver start() {
  Driver api = load();
  const CUresult result = api.cuInit.unchecked(0);
  if (result == CUDA_ERROR_STUB_LIBRARY) throw NoGpu(kNoDriver);
  if (result == CUDA_ERROR_NO_DEVICE) throw NoGpu("the NVIDIA driver sees no GPU");
  if (result != CUDA_SUCCESS) {
    throw GpuUnusable(fmt::format("the NVIDIA driver fails to start: {}\nCheck nvidia-smi, or search with --offline.",
                                  describe(api, result)));
  }
  int version = 0;
  api.cuDriverGetVersion.unchecked(&version);
  if (version / 1000 < CUDA_VERSION / 1000) {
    throw GpuUnusable(
        fmt::format("the NVIDIA driver runs CUDA {}, but convtune was built with CUDA {}\nUpdate the driver, or build "
                    "with its CUDA.",
                    version / 1000, CUDA_VERSION / 1000));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = start();
  return api;
}

std::string describe(CUresult result) { return describe(driver(), result); }

void throw_driver_error(std::string_view what, CUresult result) {
  throw Error(fmt::format("{}: {}", what, describe(result)));
}

}  // namespace convtune
