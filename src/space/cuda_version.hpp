#pragma once

#include <compare>
#include <string>

namespace convtune {

// A release of the CUDA Toolkit, and so of NVRTC, nvcc and the PTX that they take.
struct CudaVersion {
  int major = 0;
  int minor = 0;

  auto operator<=>(const CudaVersion&) const = default;
};

std::string to_string(CudaVersion version);  // "12.4"

// Of the NVRTC that this process has loaded. Spaces list only what it can compile.
CudaVersion nvrtc_version();

// The first releases that compile each feature. scripts/check_compilers holds the kernels to them.
inline constexpr CudaVersion kOldestCuda{12, 0};
// An older ptxas serialises wgmma unless its sums have been written before.
inline constexpr CudaVersion kCudaForUnwrittenSums{12, 9};
inline constexpr CudaVersion kCudaForAsyncStores{12, 1};   // st.async
inline constexpr CudaVersion kCudaForFloat8OnSm89{12, 1};  // conversions
inline constexpr CudaVersion kCudaForFloat8Mma{12, 4};     // mma.sync; wgmma has always had them
// More than 48 KiB of static shared memory on sm_90a. 12.4 to 12.6 allow 163 KiB, but 12.8 and 12.9 do not.
inline constexpr CudaVersion kCudaForLargeStaticShared{13, 0};

}  // namespace convtune
