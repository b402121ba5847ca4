#pragma once

#include <optional>

#include "passes/rebuilder.hpp"

namespace convtune {

// A reader of a concatenation may choose among its pieces for each element, which pays only while they are few.
inline constexpr size_t kMostChosenPieces = 4;

// Zero padding in front of a convolution becomes the convolution's own, and slices that a concatenation puts together
// again become one piece.
TracedGraph with_views_folded(const TracedGraph& old);

// Prepares concatenations, so that their pieces can be written in place.
// - One that extends an earlier one, as in a dense block, has that one as a piece.
// - One that only maps and reductions read is not stored at all: they read the pieces.
// - Each piece of any other becomes a copy of its own, which placement can put in its slot.
// Outputs and the inputs of calls become copies too, since they also ask for a layout. Placement drops most copies.
TracedGraph with_concats_prepared(const TracedGraph& old);

// If reading a tensor of shape `inner` at `index` visits each element exactly once as the axes run over `outer`, this
// gives the outer index at which each is read, by the inner axes. It finds reshapes and transposes.
std::optional<Exprs> inverse_of(const Exprs& index, const Shape& outer, const Shape& inner);

}  // namespace convtune
