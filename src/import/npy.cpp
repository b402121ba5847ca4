#include "import/npy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <map>
#include <system_error>

#include "import/npy_header.hpp"
#include "ir/expr.hpp"
#include "ir/values.hpp"
#include "problem/names.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

static_assert(std::endian::native == std::endian::little, "values are copied to and from a GPU as they are");

struct StoredType {
  char kind = 'f';  // f, i, u or b
  size_t bytes = 4;
  bool big_endian = false;
};

StoredType stored_type(const std::string& descr) {
  const std::string name = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const std::vector<std::string> known = words("f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 b1");
  if (std::find(known.begin(), known.end(), name) == known.end()) {
    throw BadInput(
        fmt::format("its type '{}' is not float16, float32, float64 or an integer; convert it with "
                    ".astype('float32')",
                    descr));
  }
  return {name[0], static_cast<size_t>(name[1] - '0'), descr.starts_with('>')};
}

// Bits that a double cannot hold leave a mark in the last one kept, so that rounding again is still correct.
double without_rounding(std::uint64_t value) {
  constexpr std::uint64_t kLost = 0x7FF;
  const bool fits = value >> 53 == 0 || (value & kLost) == 0;
  return static_cast<double>(fits ? value : (value & ~kLost) | (kLost + 1));
}

std::uint64_t bits_at(const char* place, const StoredType& type) {
  std::uint64_t bits = 0;
  for (size_t i = 0; i < type.bytes; ++i) {
    bits = bits << 8 | static_cast<unsigned char>(place[type.big_endian ? i : type.bytes - 1 - i]);
  }
  return bits;
}

double value_at(const char* place, const StoredType& type) {
  const std::uint64_t bits = bits_at(place, type);
  if (type.kind == 'f') {
    if (type.bytes == 8) return std::bit_cast<double>(bits);
    return decode(type.bytes == 4 ? DataType::f32 : DataType::f16, static_cast<std::uint32_t>(bits));
  }
  const std::uint64_t sign = std::uint64_t{1} << (8 * type.bytes - 1);
  return type.kind == 'i' && (bits & sign) != 0 ? -without_rounding(2 * sign - bits) : without_rounding(bits);
}

// Throws unless the values fill the rest of the file exactly.
std::string stored_values(std::istream& file, const std::filesystem::path& path, const Shape& shape, size_t width) {
  double needed = static_cast<double>(width);  // cannot wrap around, and is exact for any file that exists
  for (const i64 size : shape) needed *= static_cast<double>(size);
  const auto check_length = [&](size_t length) {
    if (needed == static_cast<double>(length)) return;
    throw BadInput(
        fmt::format("its shape {} needs {:.0f} bytes of values, and it has {}; write it again with numpy.save",
                    shape_text(shape), needed, length));
  };
  std::string bytes;
  std::error_code is_pipe;
  if (const auto size = std::filesystem::file_size(path, is_pipe); !is_pipe) {
    check_length(size - file.tellg());
    bytes.reserve(static_cast<size_t>(needed));
  }
  std::array<char, 65536> chunk{};
  while (file.read(chunk.data(), chunk.size()).gcount() > 0) bytes.append(chunk.data(), file.gcount());
  check_length(bytes.size());
  return bytes;
}

BadInput out_of_range(const NpyFile& file, double value, size_t index, DataType dtype) {
  const Shape& shape = file.header.shape;
  Shape place(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    place[axis] = static_cast<i64>(index % i64{shape[axis]});
  const std::string fault = fmt::format("{}: the value at {} is {}, which {} cannot hold", file.path.string(),
                                        shape_text(place), value, to_string(dtype));
  if (dtype > DataType::s8) return BadInput(fault);
  const std::string cure = std::isfinite(value)
                               ? fmt::format(" (its largest is {:g}); scale the values", largest_value(dtype))
                               : "; replace it";
  return BadInput(fault + cure + ", or use a wider type");
}

// Where Fortran order keeps the value that C order has at `index`.
size_t fortran_index(size_t index, const Shape& shape) {
  size_t place = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    place = place * shape[axis] + index % i64{shape[axis]};
    index /= shape[axis];
  }
  return place;
}

std::optional<i64> exact_integer(const char* place, const StoredType& type, DataType dtype) {
  const double value = value_at(place, type);
  if (value != std::floor(value) || value < -0x1p63 || value >= 0x1p63) return std::nullopt;
  // A double lacks the last bits of a large integer.
  const auto whole =
      type.kind != 'f' && type.bytes == 8 ? static_cast<i64>(bits_at(place, type)) : static_cast<i64>(value);
  return whole >= range_of(dtype).least && whole <= range_of(dtype).most ? std::optional(whole) : std::nullopt;
}

}  // namespace

NpyFile load_npy(const std::filesystem::path& path, const std::function<void(const Shape&)>& check_shape) {
  std::ifstream file(path, std::ios::binary);
  if (file.peek(); file.fail()) {  // a folder opens, and fails only when it is read
    throw BadInput(fmt::format("cannot read '{}': {}", path.string(), std::generic_category().message(errno)));
  }
  const NpyHeader header = at_place(path.string(), [&] { return read_npy_header(file); });
  if (check_shape) check_shape(header.shape);
  return at_place(path.string(), [&] {
    return NpyFile{path, header, stored_values(file, path, header.shape, stored_type(header.descr).bytes)};
  });
}

HostTensor to_tensor(const NpyFile& file, DataType dtype) {
  const NpyHeader& header = file.header;
  const StoredType type = stored_type(header.descr);
  const size_t count = file.values.size() / type.bytes;
  const size_t width = size_of(dtype);
  const bool has_type = type.kind == 'f' && type.bytes == width && (dtype == DataType::f16 || dtype == DataType::f32);
  if (has_type && !type.big_endian && !header.fortran_order) return {header.shape, dtype, file.values};
  HostTensor tensor{header.shape, dtype, std::string(count * width, '\0')};
  for (size_t i = 0; i < count; ++i) {
    const char* place = &file.values[(header.fortran_order ? fortran_index(i, header.shape) : i) * type.bytes];
    const std::optional<i64> bits = dtype > DataType::s8
                                        ? exact_integer(place, type, dtype)
                                        : std::optional<i64>(encode_in_range(dtype, value_at(place, type)));
    if (!bits) throw out_of_range(file, value_at(place, type), i, dtype);
    std::memcpy(&tensor.bytes[i * width], &*bits, width);
  }
  return tensor;
}

HostTensor read_npy(const std::filesystem::path& path, DataType dtype,
                    const std::function<void(const Shape&)>& check_shape) {
  return to_tensor(load_npy(path, check_shape), dtype);
}

std::string npy_bytes(const HostTensor& tensor) {
  const auto header = [&](const char* descr) { return npy_header_bytes({descr, false, tensor.shape}); };
  const std::map<DataType, const char*> own_types = {
      {DataType::f16, "<f2"}, {DataType::f32, "<f4"}, {DataType::s8, "|i1"},     {DataType::u8, "|u1"},
      {DataType::s32, "<i4"}, {DataType::s64, "<i8"}, {DataType::boolean, "|b1"}};
  if (own_types.contains(tensor.dtype)) return header(own_types.at(tensor.dtype)) + tensor.bytes;
  std::string file = header("<f4");
  const size_t width = size_of(tensor.dtype);
  file.reserve(file.size() + tensor.bytes.size() / width * sizeof(float));
  for (size_t place = 0; place < tensor.bytes.size(); place += width) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &tensor.bytes[place], width);
    const auto value = static_cast<float>(decode(tensor.dtype, bits));
    file.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  return file;
}

}  // namespace convtune
