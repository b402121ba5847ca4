#include "space/cost.hpp"

#include <algorithm>
#include <cmath>

#include "ir/walk.hpp"

namespace convtune {
namespace {

// The register file is split between four schedulers, and each warp lives in one part.
constexpr i64 kSchedulers = 4;
constexpr i64 kRegistersPerLane = 512;
constexpr i64 kMostRegisters = 255;
constexpr i64 kMostResidentBlocks = 16;
constexpr double kLaunchUs = 1.2;
constexpr double kHopperMmaSyncRate = 0.92;  // Hopper keeps its full rate for wgmma
constexpr double kL2OverDramTime = 0.8;

double dram_bytes_per_cycle(const Device& device) { return device.dram_gbps / device.clock_ghz; }

double sums_bytes(const Product& product, i64 shares) { return 4 * real(shares) * real(product.output.elements()); }

}  // namespace

i64 register_limit(i64 threads, i64 blocks) {
  const i64 warps = ceil_div(ceil_div(threads, 32) * blocks, kSchedulers);
  return std::min(kMostRegisters, kRegistersPerLane / warps / 8 * 8);
}

i64 resident_blocks(const Device& device, const Footprint& block) {
  if (block.registers > kMostRegisters || block.shared_bytes > device.shared_per_block) return 0;
  const i64 reserved = device.arch >= 80 ? 1024 : 0;
  const i64 warps = ceil_div(block.threads, 32);
  return std::min({kMostResidentBlocks, device.threads_per_multiprocessor / (32 * warps),
                   kRegistersPerLane / round_up(block.registers, 8) * kSchedulers / warps,
                   device.shared_per_multiprocessor / std::max<i64>(1, block.shared_bytes + reserved)});
}

double overlapped(std::initializer_list<double> cycles) {
  double sum = 0;
  for (const double time : cycles) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

double dram_cycles(const Product& product, const Device& device) {
  return product.least_traffic_bytes() / dram_bytes_per_cycle(device);
}

double evicted_sums_cycles(const Product& product, const Device& device, i64 shares) {
  if (shares == 1) return 0;
  const double evicted = std::min(1.0, product.least_traffic_bytes() / real(device.l2_bytes));
  return evicted * sums_bytes(product, shares) / dram_bytes_per_cycle(device);
}

double mma_sync_rate(const Device& device, DataType dtype) {
  const double peak = device.tflops(dtype) * 1e3 / 2 / device.clock_ghz / device.multiprocessors;
  return device.hardware_arch == 90 ? kHopperMmaSyncRate * peak : peak;
}

i64 special_functions_of(const Epilogue& epilogue) {
  if (!epilogue.formula) {
    const Activation activation = epilogue.activation;
    return activation == Activation::gelu                                          ? 1
           : activation >= Activation::silu && activation != Activation::hardswish ? 2
                                                                                   : 0;
  }
  return 2 * std::ranges::count_if(nodes_of({*epilogue.formula}),
                                   [](const Expr& node) { return is_real_function(node.op()); });
}

double kernel_us(const Device& device, double cycles) { return kLaunchUs + cycles / device.clock_ghz / 1e3; }

double streaming_us(const Device& device, double bytes) {
  return kernel_us(device, kMemoryLatency + bytes / dram_bytes_per_cycle(device));
}

double partial_sums_us(const Product& product, const Device& device, i64 shares) {
  if (shares == 1) return 0;
  // The sums come from L2, which is a little faster than DRAM.
  return streaming_us(device, kL2OverDramTime * sums_bytes(product, shares)) - kDependentLaunchSavesUs;
}

}  // namespace convtune
