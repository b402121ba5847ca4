#pragma once

#include <initializer_list>

#include "space/device.hpp"
#include "space/product.hpp"

// What the families' predictions share. Times are in cycles of the multiprocessor's clock.
namespace convtune {

inline constexpr double kMemoryLatency = 1000;

inline constexpr double kL2BytesPerCycle = 48;  // for one multiprocessor

inline constexpr double kDependentLaunchSavesUs = 0.7;

// What one block holds while it runs.
struct Footprint {
  i64 threads = 0;
  i64 registers = 0;  // for each thread
  i64 shared_bytes = 0;
};

// The registers that a thread may use if `blocks` blocks are to share a multiprocessor.
i64 register_limit(i64 threads, i64 blocks);

// How many such blocks fit on a multiprocessor at once; 0 if not even one does.
i64 resident_blocks(const Device& device, const Footprint& block);

// The time of activities that overlap, though never perfectly: a little more than the longest.
double overlapped(std::initializer_list<double> cycles);

double dram_cycles(const Product& product, const Device& device);

// What DRAM spends on `shares` copies of the output as sums, as far as the operands push them out of L2.
double evicted_sums_cycles(const Product& product, const Device& device, i64 shares);

// Multiply-adds that one multiprocessor does in a cycle through mma.sync, or for f32 without it.
double mma_sync_rate(const Device& device, DataType dtype);

// How many exponentials, reciprocals and the like an epilogue takes for each output.
i64 special_functions_of(const Epilogue& epilogue);

// A kernel's time from its cycles, with the cost of a launch.
double kernel_us(const Device& device, double cycles);

// The time of a kernel that only streams this many bytes.
double streaming_us(const Device& device, double bytes);

// What it costs to write `shares` copies of the output as sums, and to add them in another launch.
double partial_sums_us(const Product& product, const Device& device, i64 shares);

}  // namespace convtune
