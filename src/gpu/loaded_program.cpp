#include "gpu/loaded_program.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <utility>
#include <variant>

#include "gpu/driver.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr size_t kMostAxes = 5;

static_assert(alignof(CUtensorMap) >= 64, "the driver refuses a tensor map that is less aligned");

template <typename Element>
std::array<Element, kMostAxes> narrowed(const std::vector<i64>& values) {
  std::array<Element, kMostAxes> result{};
  for (size_t axis = 0; axis < values.size(); ++axis) result.at(axis) = static_cast<Element>(values[axis]);
  return result;
}

CUtensorMapDataType data_type(i64 bytes) {
  if (bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (bytes == 2) return CU_TENSOR_MAP_DATA_TYPE_UINT16;
  return bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32 : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

CUtensorMapSwizzle swizzle(i64 bytes) {
  if (bytes == 32) return CU_TENSOR_MAP_SWIZZLE_32B;
  if (bytes == 64) return CU_TENSOR_MAP_SWIZZLE_64B;
  return bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE;
}

CUtensorMapL2promotion promotion(i64 bytes) {
  if (bytes == 64) return CU_TENSOR_MAP_L2_PROMOTION_L2_64B;
  if (bytes == 128) return CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  return bytes == 256 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_NONE;
}

// The driver says only "invalid value", so a refusal shows everything that it was given.
std::string describe(const TensorMap& map, std::span<const cuuint64_t> dims, std::span<const cuuint64_t> byte_strides) {
  const std::string extent = map.im2col
                                 ? fmt::format("corners {} and {}, {} channels, {} pixels", map.im2col->lower_corner,
                                               map.im2col->upper_corner, map.im2col->channels, map.im2col->pixels)
                                 : fmt::format("box {}", map.box);
  return fmt::format("tensor map of {} (dims {}, byte strides {}, element strides {}, {}, swizzle {})",
                     name_of(map.base.buffer), dims, byte_strides, map.element_strides, extent, map.swizzle_bytes);
}

// Turns a plan's arguments into the values that a kernel receives.
struct Binder {
  const Buffers& buffers;
  std::span<const NamedSize> sizes;

  CUdeviceptr address(const Pointer& pointer) const {
    return buffers.at(static_cast<size_t>(pointer.buffer)) + pointer.offset.at(sizes);
  }

  std::array<cuuint64_t, kMostAxes> values_of(const std::vector<Dim>& dims) const {
    std::array<cuuint64_t, kMostAxes> values{};
    for (size_t axis = 0; axis < dims.size(); ++axis) values.at(axis) = static_cast<cuuint64_t>(dims[axis].at(sizes));
    return values;
  }

  CUdeviceptr operator()(const Pointer& pointer) const { return address(pointer); }

  int operator()(const Scalar& scalar) const { return static_cast<int>(scalar.value.at(sizes)); }

  CUtensorMap operator()(const TensorMap& map) const {
    const auto rank = static_cast<cuuint32_t>(map.dims.size());
    const auto dims = values_of(map.dims), byte_strides = values_of(map.byte_strides);
    const auto element_strides = narrowed<cuuint32_t>(map.element_strides);

    CUtensorMap encoded{};
    const auto encode = [&](const auto& function, auto... extent) {
      return function.unchecked(&encoded, data_type(map.element_bytes), rank, std::bit_cast<void*>(address(map.base)),
                                dims.data(), byte_strides.data(), extent..., element_strides.data(),
                                CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle(map.swizzle_bytes),
                                promotion(map.l2_promotion_bytes), CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    };
    const CUresult result =
        map.im2col ? encode(driver().cuTensorMapEncodeIm2col, narrowed<int>(map.im2col->lower_corner).data(),
                            narrowed<int>(map.im2col->upper_corner).data(),
                            static_cast<cuuint32_t>(map.im2col->channels), static_cast<cuuint32_t>(map.im2col->pixels))
                   : encode(driver().cuTensorMapEncodeTiled, narrowed<cuuint32_t>(map.box).data());
    if (result != CUDA_SUCCESS)
      throw_driver_error(describe(map, {dims.data(), rank}, {byte_strides.data(), rank - 1}), result);
    return encoded;
  }
};

CUlaunchConfig launch_config(const Launch& launch, std::span<const NamedSize> sizes) {
  CUlaunchConfig config{};
  config.gridDimX = static_cast<unsigned>(launch.grid[0].at(sizes));
  config.gridDimY = static_cast<unsigned>(launch.grid[1].at(sizes));
  config.gridDimZ = static_cast<unsigned>(launch.grid[2].at(sizes));
  config.blockDimX = static_cast<unsigned>(launch.block[0]);
  config.blockDimY = static_cast<unsigned>(launch.block[1]);
  config.blockDimZ = static_cast<unsigned>(launch.block[2]);
  config.sharedMemBytes = launch.dynamic_shared ? static_cast<unsigned>(launch.shared_bytes) : 0;
  return config;
}

// A network launches a kernel every few microseconds, so this allocates nothing.
void launch_kernel(CUfunction kernel, const Launch& launch, const Binder& binder, CUstream stream) {
  std::array<CUtensorMap, kMostArguments> values;  // each has room for an argument of any kind
  std::array<void*, kMostArguments> parameters;
  for (size_t index = 0; index < launch.arguments.size(); ++index) {
    parameters.at(index) = &values.at(index);
    const auto store = [&](const auto& argument) {
      const auto value = binder(argument);
      std::memcpy(parameters[index], &value, sizeof value);
    };
    std::visit(store, launch.arguments[index].value);
  }

  CUlaunchAttribute dependent{};
  dependent.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  dependent.value.programmaticStreamSerializationAllowed = 1;

  CUlaunchConfig config = launch_config(launch, binder.sizes);
  config.hStream = stream;
  config.attrs = &dependent;
  config.numAttrs = launch.dependent ? 1 : 0;

  if (const CUresult result = driver().cuLaunchKernelEx.unchecked(&config, kernel, parameters.data(), nullptr)) {
    const std::string what = fmt::format("launch of {}{} (grid {}x{}x{}, block {}, cluster {}, {} shared bytes)",
                                         kProgramName, launch.suffix, config.gridDimX, config.gridDimY, config.gridDimZ,
                                         fmt::join(launch.block, "x"), launch.cluster, launch.shared_bytes);
    throw_driver_error(what, result);
  }
}

}  // namespace

LoadedProgram::LoadedProgram(const std::string& image, LaunchPlan plan) : module_(image), plan_(std::move(plan)) {
  for (const Launch& launch : plan_.launches) {
    kernels_.push_back(module_.function(std::string(kProgramName) + launch.suffix));
    if (launch.dynamic_shared) {
      driver().cuFuncSetAttribute(kernels_.back(), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  static_cast<int>(launch.shared_bytes));
    }
  }
}

bool LoadedProgram::clusters_fit(std::span<const NamedSize> sizes) const {
  const LaunchPlan fixed = at_sizes(plan_, sizes);
  for (size_t index = 0; index < kernels_.size(); ++index) {
    if (plan_.launches[index].cluster == 1) continue;
    const CUlaunchConfig config = launch_config(fixed.launches[index], {});
    int clusters = 0;
    driver().cuOccupancyMaxActiveClusters(&clusters, kernels_[index], &config);
    if (clusters == 0) return false;
  }
  return true;
}

void LoadedProgram::launch(const Buffers& buffers, CUstream stream, std::optional<i64> batch) const {
  const NamedSize given{kBatchName, batch.value_or(plan_.batch)};
  if (given.value < 1 || given.value > plan_.batch || (given.value < plan_.batch && !plan_.takes_batch())) {
    throw BadInput(fmt::format("this kernel takes a batch of {}{}, not {}", plan_.takes_batch() ? "1 to " : "",
                               plan_.batch, given.value));
  }
  launch_as(plan_, {&given, 1}, buffers, stream);
}

void LoadedProgram::launch_as(const LaunchPlan& plan, std::span<const NamedSize> sizes, const Buffers& buffers,
                              CUstream stream) const {
  const Binder binder{buffers, sizes};
  for (size_t index = 0; index < kernels_.size(); ++index) {
    launch_kernel(kernels_[index], plan.launches[index], binder, stream);
  }
}

}  // namespace convtune
