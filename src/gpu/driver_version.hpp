#pragma once

#include <string>

namespace convtune {

// Such as "driver 580.65.06 for CUDA 13.0", or "no NVIDIA driver". It never starts the driver, so it also describes
// one that is too old or fails.
std::string describe_installed_driver();

// The driver's 13000 is "13.0".
std::string cuda_version_text(int version);

}  // namespace convtune
