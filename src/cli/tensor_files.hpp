#pragma once

#include <map>
#include <optional>
#include <string>

#include "export/outputs.hpp"
#include "import/npy.hpp"
#include "plan/launch_plan.hpp"
#include "problem/product_problem.hpp"

namespace convtune {

// The flags that name a call's .npy files.
struct TensorFiles {
  std::optional<std::string> input;
  std::optional<std::string> weight;
  std::optional<std::string> bias;
  std::optional<std::string> residual;
};

using Inputs = std::map<Buffer, HostTensor>;

// Every tensor that the problem reads, in its type. Throws BadInput for a file that is missing, has no use, cannot be
// read, has the wrong shape or has a value that its type cannot hold.
Inputs read_inputs(const ProductProblem& problem, const TensorFiles& files);

inline constexpr const char* kDefaultArrayFile = "output.npy";

// Throws BadInput unless an array can be written to the value of -o.
void check_array_output(const Outputs& outputs, const std::string& path, bool prints_json);

}  // namespace convtune
