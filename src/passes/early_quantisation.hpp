#pragma once

#include "passes/rebuilder.hpp"

namespace convtune {

// Moves each quantisation back to the earliest tensor that is needed in no other form. The views, concatenations and
// max pools after that tensor then work on 8 bits, and the layer that makes it can write 8 bits. A quantisation that
// only undoes a dequantisation goes. No level changes.
TracedGraph with_early_quantisation(const TracedGraph& old);

}  // namespace convtune
