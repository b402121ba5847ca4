#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/types.hpp"
#include "plan/launch_plan.hpp"

namespace convtune {

// Where one of a kernel's buffers lies when a model runs. It is always aligned to 16 bytes.
struct Binding {
  enum class Area { input, output, weight, workspace };

  Area area = Area::workspace;
  size_t index = 0;  // among the model's inputs, outputs or weights; 0 for the workspace
  Dim offset{};      // bytes

  bool operator==(const Binding&) const = default;
};

// A compiled model: all that an engine file holds.
struct ModelPlan {
  // An input or an output, at the typical sizes if they vary. It is dense and in C order, and may be empty.
  struct Port {
    std::string name;
    TensorType type;

    bool operator==(const Port&) const = default;
  };

  // A constant, as the kernels read it.
  struct Weight {
    std::string name;  // unlike any other
    HostTensor tensor;
  };

  // Steps with the same problem share one.
  struct Kernel {
    std::string family;
    std::string params;   // its configuration, as --config takes it
    std::string problem;  // for people
    std::string source;   // Program::source
    std::string image;    // a cubin, or PTX
    LaunchPlan plan;
    std::optional<double> latency_ms;      // as it was tuned, alone
    double floor_ms = 0;                   // the roofline's
    std::optional<double> predicted_ms{};  // by its family's cost model

    bool operator==(const Kernel&) const = default;
  };

  // What a report shows of a step. Running needs none of it.
  struct Flow {
    std::vector<size_t> sources{};  // the earlier steps whose results it reads
    std::vector<size_t> outputs{};  // those of the model that it writes, or writes a part of
    i64 live_bytes = 0;             // of the workspace, while it runs

    bool operator==(const Flow&) const = default;
  };

  // One of the kernels among which a step picks by size.
  struct Choice {
    size_t kernel = 0;
    Dim cost{};  // its expected time in picoseconds, at sizes near those of its profile

    bool operator==(const Choice&) const = default;
  };

  // One call of a kernel. Steps run in their order on one stream.
  struct Step {
    std::string name;                   // unlike any other
    std::vector<std::string> nodes;     // the model's nodes that it covers
    size_t kernel = 0;                  // at the sizes of its profile, and at all others unless it has choices
    std::map<Buffer, Binding> buffers;  // at least those that its kernels' plans use
    std::optional<Flow> flow{};
    std::vector<Choice> choices{};

    bool operator==(const Step&) const = default;
  };

  // An axis of the inputs whose size is given at run time, or several that move together.
  struct Range {
    std::string name;  // by which a Dim knows it
    i64 least = 1, typical = 1, most = 1;
    std::vector<Dim> conditions{};  // the model takes only the sizes at which each is 0

    bool operator==(const Range&) const = default;
  };

  // The whole model again, with kernels that were tuned for other sizes. They too take every size.
  struct Profile {
    std::vector<i64> sizes;  // for each range
    std::vector<Step> steps;

    bool operator==(const Profile&) const = default;
  };

  // All of these are empty if the sizes are fixed.
  struct Varying {
    std::vector<Range> ranges{};
    std::vector<std::vector<Dim>> input_shapes{};  // each size is a number or a name
    std::vector<std::vector<Dim>> output_shapes{};
    std::vector<Profile> profiles{};  // besides `steps`, which were tuned for the typical sizes

    bool operator==(const Varying&) const = default;
  };

  std::vector<Port> inputs, outputs;
  std::vector<Weight> weights;
  std::vector<Kernel> kernels;
  std::vector<Step> steps;
  i64 workspace_bytes = 0;  // for all inner tensors, and the kernels' own workspaces

  // How the weights follow from the model's tensors, as JSON that refit/ reads. Files of version 1 have none.
  std::string recipe{};

  DataType dtype = DataType::f16;  // of most inner tensors
  std::string gpu;                 // the model of GPU that it was built for
  int arch = 0;                    // Device::arch, which the sources are written for
  int hardware_arch = 0;           // of the GPUs that can run it
  int multiprocessors = 0;         // of that GPU
  bool verified = false;           // it gave the outputs of the unfused graph on a GPU
  std::string command;             // the `convtune compile` that builds it again

  Varying varying{};

  bool varies() const { return !varying.ranges.empty(); }
};

}  // namespace convtune
