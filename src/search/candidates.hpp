#pragma once

#include <vector>

#include "space/space.hpp"

namespace convtune {

// Throws BadInput if the problem's tensors are larger than the GPU's memory.
void require_fit(const Problem& problem, const Device& device);

// In predicted order. Throws BadInput, with the commonest reasons, if there is none.
std::vector<Candidate> list_candidates(const Problem& problem, const Device& device, const SpaceOptions& options);

}  // namespace convtune
