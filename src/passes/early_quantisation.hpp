#pragma once

#include "passes/rebuilder.hpp"

namespace convtune {

// Moves each quantisation to before the concatenations and max pools that feed it, so that those work on 8 bits and
// the layers before them can write 8 bits. One that only undoes a dequantisation goes. No level changes.
TracedGraph with_early_quantisation(const TracedGraph& old);

}  // namespace convtune
