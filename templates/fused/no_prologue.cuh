#pragma once

// In place of fused/prologue.cuh.
__device__ __forceinline__ void apply_prologue(const Tensors&, Address, u32) {}
