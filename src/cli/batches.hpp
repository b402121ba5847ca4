#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/selection.hpp"

namespace convtune {

// The sizes that --batches lists, from the smallest and each once. Throws BadInput.
std::vector<i64> parse_batches(const std::string& list);

// With --batches, an ONNX model is read at one of them: that of --batch, or else the largest. Otherwise nothing.
std::optional<i64> model_batch(const Selection& selection);

// The problem flags with which to read the workload.
ProblemFlags workload_flags(const Selection& selection);

// What --batches means for a stated problem. A model's layer may have many rows for each input, such as one a token.
std::vector<i64> bucket_sizes(const Selection& selection, const Problem& problem);

// Each layer at each of its bucket sizes, or as it is without --batches. Throws BadInput for one that cannot be
// dynamic.
std::vector<Layer> at_each_batch(const std::vector<Layer>& layers, const Selection& selection);

}  // namespace convtune
