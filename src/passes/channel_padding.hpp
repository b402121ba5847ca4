#pragma once

#include "passes/calls.hpp"

namespace convtune {

// Widens the tensors between layers to a multiple of 16 bytes of channels, which the fast kernels need. With 58
// channels in f16, say, a layer writes 64, of which the last 6 repeat the first 6. The next layer's weights for those
// channels are halved. Unlike zeros, repeated values stay valid through any elementwise function, and never turn an
// infinity into NaN. Levels of 8 bits cannot be halved, and hold no infinity, so the added weights are then zeros.
GraphWithCalls with_channels_padded(const GraphWithCalls& given);

}  // namespace convtune
