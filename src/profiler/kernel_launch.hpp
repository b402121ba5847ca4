#pragma once

#include <span>

#include "gpu/driver.hpp"
#include "gpu/owners.hpp"
#include "ir/size.hpp"

namespace convtune {

// A kernel's parameter that is a struct of this many pointers.
using PointerList = std::span<CUdeviceptr>;

inline void* parameter_address(PointerList& pointers) { return pointers.data(); }
void* parameter_address(Size&) = delete;  // pass it as an i64
template <typename Argument>
void* parameter_address(Argument& argument) {
  return &argument;
}

// The arguments' types must have the sizes of the kernel's parameters.
template <typename... Arguments>
void launch_kernel(CUfunction kernel, i64 blocks, i64 threads, const Stream& stream, Arguments... arguments) {
  CUlaunchConfig config{};
  config.gridDimX = static_cast<unsigned>(blocks);
  config.blockDimX = static_cast<unsigned>(threads);
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.hStream = stream.get();
  void* parameters[] = {parameter_address(arguments)...};
  driver().cuLaunchKernelEx(&config, kernel, parameters, nullptr);
}

}  // namespace convtune
