#pragma once

#include "passes/fusion_policy.hpp"
#include "passes/rebuilder.hpp"

namespace convtune {

// A convolution of a nearest-neighbour upsampling becomes a transposed convolution of the small image, in which the
// taps that read the same pixel are added up in advance. For a factor of 2 and a 3x3 filter, that leaves 4 of the 9
// multiplies.
TracedGraph with_upsampling_folded(const TracedGraph& old, const FusionPolicy& policy, std::vector<MadeFusion>& made);

}  // namespace convtune
