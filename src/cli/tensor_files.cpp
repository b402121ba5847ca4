#include "cli/tensor_files.hpp"

#include <fmt/core.h>

#include <array>
#include <filesystem>

#include "cli/terminal.hpp"
#include "import/npy_header.hpp"
#include "problem/names.hpp"
#include "problem/tensors.hpp"
#include "problem/weight_packing.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

struct FileFlag {
  Buffer buffer;
  std::string_view name;
  std::optional<std::string> TensorFiles::*path;
};

constexpr std::array<FileFlag, 4> kFileFlags = {{{Buffer::a, "--input", &TensorFiles::input},
                                                 {Buffer::b, "--weight", &TensorFiles::weight},
                                                 {Buffer::bias, "--bias", &TensorFiles::bias},
                                                 {Buffer::residual, "--residual", &TensorFiles::residual}}};

// As its file holds it.
std::optional<TensorInfo> tensor_for(const FileFlag& flag, ProductProblem problem) {
  problem.packed.reset();
  return find_tensor(problem, name_of(flag.buffer));
}

std::string expectation(const TensorInfo& tensor) {
  return fmt::format("the {} as {}, of shape {}", tensor.meaning, tensor.axes, shape_text(tensor.shape));
}

void check_presence(const FileFlag& flag, const ProductProblem& problem, bool given) {
  const std::optional<TensorInfo> tensor = tensor_for(flag, problem);
  if (tensor && !given) {
    throw BadInput(
        fmt::format("{} is missing. Give it a .npy file with {}{}.", flag.name, expectation(*tensor),
                    flag.buffer < Buffer::bias ? "" : ", or change --epilogue " + to_string(problem.epilogue)));
  }
  if (!tensor && given) {
    throw BadInput(fmt::format("{} has no use with --epilogue {}. Leave it out, or add {} to the epilogue.", flag.name,
                               to_string(problem.epilogue), flag.name.substr(2)));
  }
}

void check_shape(const FileFlag& flag, const ProductProblem& problem, const std::string& path, const Shape& shape) {
  const TensorInfo wanted = tensor_for(flag, problem).value();
  const bool is_flat_bias = flag.buffer == Buffer::bias && shape == Shape{problem.bias_elements()};
  if (shape == wanted.shape || is_flat_bias) return;

  ProductProblem other = problem;
  other.layout = problem.layout == Layout::nhwc ? Layout::nchw : Layout::nhwc;
  const bool fits_other = tensor_for(flag, other).value().shape == shape;
  throw BadInput(printable(
      fmt::format("{} '{}' has shape {}, but must hold {}.{}", flag.name, path, shape_text(shape), expectation(wanted),
                  fits_other ? fmt::format(" It fits --layout {}.", to_string(other.layout)) : "")));
}

// The file holds B's values, or bytes that are packed already.
HostTensor read_packed_weights(const FileFlag& flag, const ProductProblem& problem, const std::string& path) {
  const Shape packed_shape = {problem.b_bytes()};
  const NpyFile file = load_npy(path, [&](const Shape& shape) {
    if (shape != packed_shape) check_shape(flag, problem, path, shape);
  });
  if (file.header.shape == packed_shape) return to_tensor(file, DataType::u8);
  const HostTensor values = to_tensor(file, problem.dtype);
  PackedMatrix packed = at_place(path, [&] { return packed_matrix(problem, values); });
  print_notice(printable(fmt::format("Packed '{}' as {}, which changed it by {:.2g}%.", path,
                                     to_string(problem.packed->type), 100 * packed.error)));
  return std::move(packed.bytes);
}

}  // namespace

Inputs read_inputs(const ProductProblem& problem, const TensorFiles& files) {
  Inputs inputs;
  for (const FileFlag& flag : kFileFlags) {
    const std::optional<std::string>& path = files.*flag.path;
    check_presence(flag, problem, path.has_value());
    if (!path) continue;
    if (flag.buffer == Buffer::b && problem.packed) {
      inputs[flag.buffer] = read_packed_weights(flag, problem, *path);
      continue;
    }
    inputs[flag.buffer] = read_npy(*path, tensor_for(flag, problem).value().dtype,
                                   [&](const Shape& shape) { check_shape(flag, problem, *path, shape); });
  }
  return inputs;
}

void check_array_output(const Outputs& outputs, const std::string& path, bool prints_json) {
  if (path == kStandardOutput) {
    if (prints_json) throw BadInput("-o - prints the array, so it cannot go with --json. Give -o a path.");
    return;
  }
  outputs.check(path);
  std::error_code absent;
  if (!std::filesystem::is_directory(std::filesystem::absolute(path).parent_path(), absent)) {
    throw BadInput(fmt::format("cannot write '{}'. Give -o a file in a folder that exists.", path));
  }
}

}  // namespace convtune
