#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

#include "support/error.hpp"
#include "support/shared_library.hpp"

namespace convtune {

// There is no driver or no GPU at all, as opposed to one that fails.
class NoGpu : public GpuUnusable {
 public:
  using GpuUnusable::GpuUnusable;
};

std::string describe(CUresult result);
[[noreturn]] void throw_driver_error(std::string_view what, CUresult result);

template <typename Signature>
struct DriverFunction;

// Calling it throws Error, with the function's name and the driver's words, unless it succeeds.
template <typename... Arguments>
struct DriverFunction<CUresult(Arguments...)> {
  DriverFunction(const SharedLibrary& library, const char* symbol)
      : name(symbol), unchecked(library.symbol<CUresult(Arguments...)>(symbol)) {}

  void operator()(Arguments... arguments) const {
    if (const CUresult result = unchecked(arguments...); result != CUDA_SUCCESS) throw_driver_error(name, result);
  }

  const char* name;
  CUresult (*unchecked)(Arguments...);
};

// cuda.h renames many functions by macro (cuMemAlloc is cuMemAlloc_v2). Expanding the name before quoting it finds the
// very symbol that linking would, and so the one whose signature the header declares.
#define CONVTUNE_QUOTE(symbol) #symbol
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name being declared
#define CONVTUNE_DRIVER_FUNCTION(function) \
  DriverFunction<decltype(::function)> function { library, CONVTUNE_QUOTE(function) }
// NOLINTEND(bugprone-macro-parentheses)

// The driver API, loaded at run time so that the program starts where there is none.
struct Driver {
  SharedLibrary library;

  CONVTUNE_DRIVER_FUNCTION(cuGetErrorName);
  CONVTUNE_DRIVER_FUNCTION(cuGetErrorString);
  CONVTUNE_DRIVER_FUNCTION(cuInit);
  CONVTUNE_DRIVER_FUNCTION(cuDriverGetVersion);
  CONVTUNE_DRIVER_FUNCTION(cuDeviceGetCount);
  CONVTUNE_DRIVER_FUNCTION(cuDeviceGet);
  CONVTUNE_DRIVER_FUNCTION(cuDeviceGetName);
  CONVTUNE_DRIVER_FUNCTION(cuDeviceGetAttribute);
  CONVTUNE_DRIVER_FUNCTION(cuDeviceTotalMem);
  CONVTUNE_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  CONVTUNE_DRIVER_FUNCTION(cuDevicePrimaryCtxRelease);
  CONVTUNE_DRIVER_FUNCTION(cuCtxSetCurrent);
  CONVTUNE_DRIVER_FUNCTION(cuCtxGetCurrent);
  CONVTUNE_DRIVER_FUNCTION(cuCtxPushCurrent);
  CONVTUNE_DRIVER_FUNCTION(cuCtxPopCurrent);
  CONVTUNE_DRIVER_FUNCTION(cuCtxGetId);
  CONVTUNE_DRIVER_FUNCTION(cuThreadExchangeStreamCaptureMode);
  CONVTUNE_DRIVER_FUNCTION(cuMemGetInfo);
  CONVTUNE_DRIVER_FUNCTION(cuMemAlloc);
  CONVTUNE_DRIVER_FUNCTION(cuMemAllocManaged);
  CONVTUNE_DRIVER_FUNCTION(cuMemFree);
  CONVTUNE_DRIVER_FUNCTION(cuMemsetD8Async);
  CONVTUNE_DRIVER_FUNCTION(cuMemcpyDtoHAsync);
  CONVTUNE_DRIVER_FUNCTION(cuMemcpyHtoDAsync);
  CONVTUNE_DRIVER_FUNCTION(cuStreamCreate);
  CONVTUNE_DRIVER_FUNCTION(cuStreamDestroy);
  CONVTUNE_DRIVER_FUNCTION(cuStreamSynchronize);
  CONVTUNE_DRIVER_FUNCTION(cuStreamIsCapturing);
  CONVTUNE_DRIVER_FUNCTION(cuStreamBeginCapture);
  CONVTUNE_DRIVER_FUNCTION(cuStreamEndCapture);
  CONVTUNE_DRIVER_FUNCTION(cuGraphInstantiateWithFlags);
  CONVTUNE_DRIVER_FUNCTION(cuGraphLaunch);
  CONVTUNE_DRIVER_FUNCTION(cuGraphDestroy);
  CONVTUNE_DRIVER_FUNCTION(cuGraphExecDestroy);
  CONVTUNE_DRIVER_FUNCTION(cuEventCreate);
  CONVTUNE_DRIVER_FUNCTION(cuEventDestroy);
  CONVTUNE_DRIVER_FUNCTION(cuEventRecord);
  CONVTUNE_DRIVER_FUNCTION(cuEventRecordWithFlags);
  CONVTUNE_DRIVER_FUNCTION(cuModuleLoadData);
  CONVTUNE_DRIVER_FUNCTION(cuModuleUnload);
  CONVTUNE_DRIVER_FUNCTION(cuModuleGetFunction);
  CONVTUNE_DRIVER_FUNCTION(cuModuleGetGlobal);
  CONVTUNE_DRIVER_FUNCTION(cuFuncSetAttribute);
  CONVTUNE_DRIVER_FUNCTION(cuOccupancyMaxActiveClusters);
  CONVTUNE_DRIVER_FUNCTION(cuLaunchKernelEx);
  CONVTUNE_DRIVER_FUNCTION(cuTensorMapEncodeTiled);
  CONVTUNE_DRIVER_FUNCTION(cuTensorMapEncodeIm2col);
  DriverFunction<CUresult(CUdevice*)> cuCtxGetDevice{library, "cuCtxGetDevice"};  // its second version takes a context
  // The second version tells the instances of a partitioned GPU apart.
  DriverFunction<CUresult(CUuuid*, CUdevice)> cuDeviceGetUuid{library, "cuDeviceGetUuid_v2"};
  // The first version by name: the second has the same signature, and drivers before 12.8 lack it.
  DriverFunction<decltype(::cuEventElapsedTime)> cuEventElapsedTime{library, "cuEventElapsedTime"};
};

#undef CONVTUNE_DRIVER_FUNCTION
#undef CONVTUNE_QUOTE

// The started driver. Throws NoGpu, or GpuUnusable if it is installed but fails.
const Driver& driver();

}  // namespace convtune
