#pragma once

#include "hopper/panel.cuh"

// In place of fused/pool.cuh or fused/moments.cuh, which read each finished panel again.
__device__ __forceinline__ void summarise(const Tensors&, const Consumer&, const Destination&, const Panel&) {}
