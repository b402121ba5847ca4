#pragma once

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/dim.hpp"
#include "support/integers.hpp"
#include "support/json.hpp"

namespace convtune {

// The pointers of a call, by number. Those of a convolution or a GEMM have names, in the order of its exported call.
// Any other problem numbers its tensors with `tensor_buffer`, and shares only the workspace with those.
enum class Buffer : int { a, b, bias, residual, out, workspace };
inline constexpr std::array<std::string_view, 6> kBufferNames = {"a", "b", "bias", "residual", "out", "workspace"};

inline constexpr size_t kMostTensors = 26;
inline constexpr size_t kMostBuffers = kBufferNames.size() + kMostTensors;
constexpr Buffer tensor_buffer(size_t index) { return static_cast<Buffer>(kBufferNames.size() + index); }

// A name of kBufferNames, or "t0", "t1", ...
std::string_view name_of(Buffer buffer);
Buffer buffer_named(std::string_view name);  // throws BadInput

struct Pointer {
  Buffer buffer = Buffer::a;
  Dim offset{};  // bytes

  bool operator==(const Pointer&) const = default;
};

// The arguments of cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col, innermost axis first, in the order in which
// the driver takes them. Nothing is interleaved, and cells out of range read as zero.
struct TensorMap {
  struct Im2col {
    std::vector<i64> lower_corner;
    std::vector<i64> upper_corner;
    i64 channels = 0;
    i64 pixels = 0;

    bool operator==(const Im2col&) const = default;
  };

  Pointer base{};
  i64 element_bytes = 2;  // copied as unsigned integers of this size
  std::vector<Dim> dims{};
  std::vector<Dim> byte_strides{};     // of every axis but the first
  std::vector<i64> element_strides{};  // of every axis
  std::vector<i64> box{};              // empty for im2col
  std::optional<Im2col> im2col{};
  i64 swizzle_bytes = 0;         // 0, 32, 64 or 128
  i64 l2_promotion_bytes = 128;  // 0, 64, 128 or 256

  bool operator==(const TensorMap&) const = default;
};

// Passed as a 32-bit int.
struct Scalar {
  Dim value{};

  bool operator==(const Scalar&) const = default;
};

inline constexpr std::string_view kBatchArgument = "batch";

struct Argument {
  std::string name;
  std::variant<Pointer, TensorMap, Scalar> value;

  bool operator==(const Argument&) const = default;
};

// Every global name in a program's source starts with this, until `renamed` replaces it.
inline constexpr std::string_view kProgramName = "convtune_kernel";

inline constexpr size_t kMostArguments = 128;  // of one launch

struct Launch {
  std::string suffix;  // the kernel's symbol is the program's name followed by this; empty for the core kernel
  std::array<Dim, 3> grid = {1, 1, 1};
  std::array<i64, 3> block = {1, 1, 1};
  i64 cluster = 1;  // blocks along x; the kernel declares it, so a launch needs no attribute
  i64 shared_bytes = 0;
  bool dynamic_shared = false;  // `shared_bytes` is given at launch, not declared by the kernel
  bool dependent = false;       // launched with programmatic stream serialisation
  std::vector<Argument> arguments;

  bool operator==(const Launch&) const = default;
};

// Everything needed to run a program. The profiler runs it, info.json prints it and the launcher is rendered from it.
struct LaunchPlan {
  i64 batch = 1;  // the batch that was tuned, at which sizes are evaluated
  std::vector<Launch> launches;
  Dim workspace_bytes{};

  // One kernel that its grid, its block and the tensors' pointers suffice to launch.
  bool is_plain() const;
  // Whether it may also run at any smaller batch, which its kernels are told.
  bool takes_batch() const;
  i64 most_shared_bytes() const;
  bool operator==(const LaunchPlan&) const = default;
};

void for_each_size(Launch& launch, const std::function<void(Dim&)>& visit);

// With numbers for all its sizes. Throws BadInput if one is not given.
LaunchPlan at_sizes(LaunchPlan plan, std::span<const NamedSize> sizes);

// The pointers that it needs.
std::set<Buffer> buffers_used(const Launch& launch);
std::set<Buffer> buffers_used(const LaunchPlan& plan);

void to_json(Json& json, const Launch& launch);
void to_json(Json& json, const LaunchPlan& plan);
void from_json(const Json& json, LaunchPlan& plan);

}  // namespace convtune
