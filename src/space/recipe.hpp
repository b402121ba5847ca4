#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "space/kernel.hpp"
#include "space/prediction.hpp"
#include "space/repack.hpp"
#include "space/space.hpp"

namespace convtune {

// With this parameter at 1, a kernel takes its tiles from the last to the first. No search sets it: alone, a kernel is
// as fast either way, and only its place in a model decides.
inline constexpr std::string_view kBackwardsParameter = "backwards";

// Two more parameters that only a kernel's place in a model decides. With the first at 1, it runs beside the kernel
// before it, with which it must share no tensor.
inline constexpr std::string_view kBesideParameter = "beside_previous";
// With this at 1, it makes none of the `constant_copies`, and is given their results as tensor_buffer(0), (1), ...
inline constexpr std::string_view kPrepackedParameter = "prepacked";

// A copy of the weights or the biases to the workspace, in the layout that a candidate's core kernel reads.
struct ConstantCopy {
  Repack repack;
  i64 bytes = 0;  // of the result, with any gaps that the copy leaves
};

std::vector<ConstantCopy> constant_copies(const Problem& problem, const Candidate& candidate);

// The kernels of a candidate, in the order in which they run.
struct Recipe {
  std::vector<Kernel> kernels;
  i64 batch = 1;  // at which their sizes are evaluated
  Dim workspace_bytes{};
};

// Throws BadInput if the problem or the device cannot take the candidate.
Recipe lower(const Problem& problem, const Device& device, const Candidate& candidate);

// Why only a newer compiler can build a candidate that suits the problem and the device, or empty. If it is marked
// plain, that includes building it as a plain kernel.
std::string_view compiler_refusal(const Problem& problem, const Device& device, const Candidate& candidate);

// The terms behind Candidate::predicted_us, for a candidate that was listed for this problem and device.
Prediction explain(const Problem& problem, const Device& device, const Candidate& candidate);
// The same for stored parameters, or nothing if this release has no such kernel.
std::optional<double> predicted_ms(const Problem& problem, const Device& device, const Candidate& candidate);

// The most that any of its launches uses. Candidate::shared_bytes is that of the family's kernel alone.
i64 most_shared_bytes(const Problem& problem, const Device& device, const Candidate& candidate);

}  // namespace convtune
