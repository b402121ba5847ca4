#include "import/onnx/tensors.hpp"

#include <fmt/core.h>
#include <onnx.pb.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <map>

#include "ir/graph.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune::onnx_import {
namespace {

namespace fs = std::filesystem;

struct OnnxType {
  std::string_view name;
  std::optional<DataType> dtype{};
  int packed_bits = 0;  // of an integer that is narrower than a byte
};

// In the order of ONNX's numbers, of which the schema knows only the older ones.
constexpr std::array<OnnxType, 27> kOnnxTypes = {{{"undefined"},
                                                  {"float", DataType::f32},
                                                  {"uint8", DataType::u8},
                                                  {"int8", DataType::s8},
                                                  {"uint16"},
                                                  {"int16"},
                                                  {"int32", DataType::s32},
                                                  {"int64", DataType::s64},
                                                  {"string"},
                                                  {"bool", DataType::boolean},
                                                  {"float16", DataType::f16},
                                                  {"double", DataType::f32},
                                                  {"uint32"},
                                                  {"uint64"},
                                                  {"complex64"},
                                                  {"complex128"},
                                                  {"bfloat16", DataType::bf16},
                                                  {"float8e4m3fn", DataType::e4m3},
                                                  {"float8e4m3fnuz"},
                                                  {"float8e5m2", DataType::e5m2},
                                                  {"float8e5m2fnuz"},
                                                  {"uint4", std::nullopt, 4},
                                                  {"int4", std::nullopt, 4},
                                                  {"float4e2m1"},
                                                  {"float8e8m0"},
                                                  {"uint2", std::nullopt, 2},
                                                  {"int2", std::nullopt, 2}}};

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

fs::path external_file(const std::string& location, const fs::path& model_path) {
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_path).parent_path(), error);
  // Download caches hold the model and its data as links into one other folder.
  const fs::path linked_folder = fs::canonical(model_path, error).parent_path();
  fs::path file = fs::weakly_canonical(folder / location, error);
  const bool is_inside = lies_in((folder / location).lexically_normal(), folder) &&
                         (lies_in(file, folder) || (!linked_folder.empty() && lies_in(file, linked_folder)));
  if (folder.empty() || !is_inside || location.find('\0') != std::string::npos) {
    throw BadInput(fmt::format("its data file '{}' is outside the model's folder; copy it there", location.c_str()));
  }
  if (!fs::is_regular_file(file, error)) {
    throw BadInput(fmt::format("its data file '{}' is missing; keep it beside the model", location));
  }
  return file;
}

std::string external_bytes(const onnx::TensorProto& tensor, i64 size, const fs::path& model_path) {
  std::map<std::string, std::string> entries;
  for (const onnx::StringStringEntryProto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
  const std::string location = entries["location"];
  const fs::path path = external_file(location, model_path);
  const i64 offset = entries.contains("offset") ? parse_integer(entries["offset"]).value_or(-1) : 0;
  if (offset < 0) throw BadInput(fmt::format("'{}' is not an offset into its data file", entries["offset"]));
  if (entries.contains("length") && parse_integer(entries["length"]) != size) {
    throw BadInput(fmt::format("its data has the length '{}', but its shape needs {} bytes", entries["length"], size));
  }
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (file && offset > static_cast<i64>(file.tellg()) - size) {
    throw BadInput(fmt::format("its data file '{}' is cut short: {} bytes are needed at {}", location, size, offset));
  }
  std::string bytes(file ? size : 0, '\0');
  if (!file.seekg(offset).read(bytes.data(), std::ssize(bytes))) {
    throw BadInput(fmt::format("its data file '{}' cannot be read", location));
  }
  return bytes;
}

// The low `width` bytes of each. That is also how int32_data holds the bits of the narrow floating-point types.
template <class Numbers>
std::string packed(const Numbers& numbers, size_t width) {
  std::string bytes;
  for (const auto& number : numbers) bytes.append(reinterpret_cast<const char*>(&number), width);
  return bytes;
}

std::string stored_bytes(const onnx::TensorProto& tensor, size_t width) {
  if (!tensor.raw_data().empty()) return tensor.raw_data();
  switch (tensor.data_type()) {
    case onnx::TensorProto::FLOAT:
      return packed(tensor.float_data(), width);
    case onnx::TensorProto::DOUBLE:
      return packed(tensor.double_data(), width);
    case onnx::TensorProto::INT64:
      return packed(tensor.int64_data(), width);
    default:
      return packed(tensor.int32_data(), width);
  }
}

std::string data_of(const onnx::TensorProto& tensor, i64 width, i64 size, const fs::path& model_path) {
  if (tensor.has_segment()) throw BadInput("it is stored in segments, which are not supported");
  std::string bytes = tensor.data_location() == onnx::TensorProto::EXTERNAL ? external_bytes(tensor, size, model_path)
                                                                            : stored_bytes(tensor, width);
  if (std::ssize(bytes) != size)
    throw BadInput(fmt::format("it has {} bytes, but its shape needs {}", bytes.size(), size));
  return bytes;
}

std::string doubles_to_floats(const std::string& doubles) {
  std::vector<float> floats;
  for (size_t offset = 0; offset < doubles.size(); offset += sizeof(double)) {
    double value = 0;
    std::memcpy(&value, &doubles[offset], sizeof(double));
    floats.push_back(static_cast<float>(value));
  }
  return packed(floats, sizeof(float));
}

}  // namespace

std::optional<DataType> find_data_type(i64 onnx_type) {
  return onnx_type >= 0 && onnx_type < std::ssize(kOnnxTypes) ? kOnnxTypes[onnx_type].dtype : std::nullopt;
}

DataType data_type_of(i64 onnx_type) {
  if (const std::optional<DataType> dtype = find_data_type(onnx_type)) return *dtype;
  throw BadInput(fmt::format("the type {} is not supported", type_name(onnx_type)));
}

std::string type_name(i64 onnx_type) {
  if (onnx_type < 0 || onnx_type >= std::ssize(kOnnxTypes)) return fmt::format("number {}", onnx_type);
  return std::string(kOnnxTypes[onnx_type].name);
}

HostTensor read_tensor(const onnx::TensorProto& tensor, const fs::path& model_path) {
  return at_place(fmt::format("the tensor '{}'", tensor.name()), [&] {
    HostTensor result{Shape(tensor.dims().begin(), tensor.dims().end()), data_type_of(tensor.data_type()), ""};
    check_shape(result.shape);
    const bool is_double = tensor.data_type() == onnx::TensorProto::DOUBLE;
    const i64 width = is_double ? 8 : size_of(result.dtype);
    result.bytes = data_of(tensor, width, elements_of(result.shape) * width, model_path);
    if (is_double) result.bytes = doubles_to_floats(result.bytes);
    if (result.dtype == DataType::boolean) {
      for (char& byte : result.bytes) byte = byte != 0 ? 1 : 0;
    }
    return result;
  });
}

bool is_packed_type(i64 onnx_type) {
  return onnx_type >= 0 && onnx_type < std::ssize(kOnnxTypes) && kOnnxTypes[onnx_type].packed_bits > 0;
}

Range packed_range(i64 onnx_type) {
  const OnnxType& type = kOnnxTypes.at(onnx_type);
  const i64 count = i64{1} << type.packed_bits;
  return type.name.starts_with('u') ? Range{0, count - 1} : Range{-count / 2, count / 2 - 1};
}

DataType unpacked_type(i64 onnx_type) { return packed_range(onnx_type).least < 0 ? DataType::s8 : DataType::u8; }

HostTensor read_packed_tensor(const onnx::TensorProto& tensor, const fs::path& model_path) {
  return at_place(fmt::format("the tensor '{}'", tensor.name()), [&] {
    const int bits = kOnnxTypes.at(tensor.data_type()).packed_bits;
    const i64 sign = -packed_range(tensor.data_type()).least;
    HostTensor result{Shape(tensor.dims().begin(), tensor.dims().end()), unpacked_type(tensor.data_type()), ""};
    check_shape(result.shape);
    const i64 elements = elements_of(result.shape);
    // A byte's lowest bits come first.
    for (const unsigned char byte : data_of(tensor, 1, ceil_div(elements * bits, 8), model_path)) {
      for (int shift = 0; shift < 8; shift += bits)
        result.bytes += static_cast<char>(((byte >> shift & ((1 << bits) - 1)) ^ sign) - sign);
    }
    result.bytes.resize(elements);
    return result;
  });
}

}  // namespace convtune::onnx_import
