#pragma once

#include <string>

#include "problem/chain.hpp"
#include "space/device.hpp"
#include "space/kernel.hpp"

// What the families that take a ChainProblem share.
namespace convtune {

// A kernel with no arguments yet. It knows the chain's type, and each layer as a struct: Layer0, Layer1, ...
Kernel kernel_for(const ChainProblem& chain);

// Gives the kernel that tensor's bytes as an argument. If the chain has no such tensor, its member is null.
void add_chain_tensor(Kernel& kernel, const std::string& name, const ChainProblem& chain, ChainTensor::Role role,
                      size_t layer = 0);

// The distance in elements between the pixels of a tensor.
inline i64 pitch_or(i64 pitch, i64 channels) { return pitch != 0 ? pitch : channels; }

// For templates/fused/prologue.cuh.
void add_prologue(Kernel& kernel, const ChainProblem& chain);

// The windows of its pool, and the argument "pooled".
void add_pool(Kernel& kernel, const ChainProblem& chain);

// A kernel writes a PartialMoments for each channel of each of an image's `parts` to its argument "partial_moments",
// and a second one merges them.
Size partial_moments_bytes(const ChainProblem& chain, Size parts);
Kernel merging_kernel(const ChainProblem& chain, Size parts, const Pointer& partial_moments);
double merging_us(const ChainProblem& chain, const Device& device, Size parts);

}  // namespace convtune
