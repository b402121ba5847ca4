#pragma once

#include <string_view>

namespace convtune {

// A program that is given this argument must call serve_measurements().
inline constexpr std::string_view kGpuWorkerArgument = "--gpu-worker";

// The far end of a RemoteProfiler.
[[noreturn]] void serve_measurements();

}  // namespace convtune
