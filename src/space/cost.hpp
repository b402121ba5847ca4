#pragma once

#include <initializer_list>

#include "problem/problem.hpp"
#include "space/device.hpp"

// What the families' predictions share. Times are in cycles of the multiprocessor's clock.
namespace convtune {

inline constexpr double kMemoryLatency = 1000;

inline constexpr double kL2BytesPerCycle = 48;  // for one multiprocessor

inline constexpr double kDependentLaunchSavesUs = 0.7;

constexpr double real(i64 value) { return static_cast<double>(value); }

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

double dram_cycles(const Problem& problem, const Device& device);

// Multiply-adds that one multiprocessor's tensor cores do in a cycle through mma.sync.
double mma_sync_rate(const Device& device);

// A kernel's time from its cycles, with the cost of a launch.
double kernel_us(const Device& device, double cycles);

// The time of a kernel that only streams this many bytes.
double streaming_us(const Device& device, double bytes);

}  // namespace convtune
