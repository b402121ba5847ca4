#include "plan/engine_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <system_error>

#include "plan/model_check.hpp"
#include "plan/model_json.hpp"
#include "plan/safetensors.hpp"
#include "support/error.hpp"
#include "support/hash.hpp"

namespace convtune {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr const char* kVersionKey = "convtune_engine";
constexpr const char* kRecipeTensor = "recipe";
constexpr std::string_view kChecksumKey = R"("checksum":")";
constexpr size_t kChecksumDigits = 32;
constexpr std::string_view kNotAnEngine = "it is not an engine file. `convtune compile` makes one from an ONNX model.";

// A refusal that is not about damage, and so needs no advice on it.
class OtherFile : public BadInput {
 public:
  explicit OtherFile(std::string_view message) : BadInput(std::string(message)) {}
};

// Calls visit(name, bytes, type) for each tensor of the file. Code has no type, and is stored as bytes.
// A weight's index makes its name unique even after invalid UTF-8 in it has been replaced.
template <class Plan, class Visit>
void for_each_tensor(Plan& plan, const Visit& visit) {
  for (size_t index = 0; index < plan.weights.size(); ++index) {
    auto& weight = plan.weights[index];
    visit(fmt::format("weights/{}/{}", index, weight.name), weight.tensor.bytes, weight.tensor.type());
  }
  for (size_t index = 0; index < plan.kernels.size(); ++index) {
    visit(fmt::format("kernels/{}/source", index), plan.kernels[index].source, std::nullopt);
    visit(fmt::format("kernels/{}/image", index), plan.kernels[index].image, std::nullopt);
  }
}

// The hash of the hashes of the header, with zeros for this checksum, and of each tensor in the file's order.
class Checksum {
 public:
  explicit Checksum(std::string header) {
    header.replace(place_in(header), kChecksumDigits, kChecksumDigits, '0');
    add(header);
  }

  static size_t place_in(std::string_view header) {
    const size_t key = header.find(kChecksumKey);
    if (key == std::string_view::npos) throw BadInput("it has no checksum");
    return key + kChecksumKey.size();
  }

  void add(std::string_view bytes) { hashes_ += hash_hex(bytes); }
  std::string digits() const { return hash_hex(hashes_); }

 private:
  std::string hashes_;
};

const std::string& metadata_at(const SafetensorsHeader::Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) throw BadInput("it has no " + key);
  return found->second;
}

void check_version(const SafetensorsHeader::Metadata& metadata) {
  if (!metadata.contains(kVersionKey)) throw OtherFile(kNotAnEngine);
  const std::string& text = metadata.at(kVersionKey);
  int version = 0;
  std::from_chars(text.data(), text.data() + text.size(), version);
  if (version < 1) throw BadInput("its version is not a number");
  if (version > kEngineVersion) {
    throw OtherFile(
        fmt::format("it is an engine of format version {}, and convtune {} reads up to version {}. Update convtune, or "
                    "compile the model again with this one.",
                    version, CONVTUNE_VERSION, kEngineVersion));
  }
}

// A file's bytes, from the first to the last.
struct ByteSource {
  size_t left = 0;
  std::function<std::string(size_t)> next;

  void require(size_t count) const {
    if (count > left) throw BadInput(fmt::format("it is truncated by at least {} bytes", count - left));
  }

  std::string take(size_t count) {
    require(count);
    left -= count;
    return next(count);
  }
};

std::string take_header(ByteSource& source) {
  std::uint64_t length = 0;
  if (source.left <= sizeof length) throw OtherFile(kNotAnEngine);
  std::memcpy(&length, source.take(sizeof length).data(), sizeof length);
  const std::string first = source.take(1);
  if (first != "{" || length == 0 || length > SafetensorsHeader::kMostBytes) throw OtherFile(kNotAnEngine);
  return first + source.take(length - 1);
}

ModelPlan take_plan(ByteSource& source, EngineWeights weights) {
  const std::string text = take_header(source);
  const SafetensorsHeader header = parse_safetensors_header(text, check_version);
  size_t tensor_bytes = 0;
  for (const auto& tensor : header.tensors) tensor_bytes += static_cast<size_t>(tensor.type.bytes());
  source.require(tensor_bytes);
  if (source.left > tensor_bytes) throw BadInput(fmt::format("{} bytes follow its end", source.left - tensor_bytes));

  Checksum checksum(text);
  std::map<std::string, std::string> contents;
  for (const auto& [name, type] : header.tensors) {
    checksum.add(contents[name] = source.take(static_cast<size_t>(type.bytes())));
  }
  if (checksum.digits() != metadata_at(header.metadata, "checksum")) throw BadInput("its checksum does not match");

  ModelPlan plan = parse_plan_text(metadata_at(header.metadata, "plan"));
  for_each_tensor(plan, [&](const std::string& name, std::string& bytes, const std::optional<TensorType>& type) {
    const auto found = contents.find(name);
    if (found == contents.end() && type && weights == EngineWeights::left_out) {
      bytes.assign(static_cast<size_t>(type->bytes()), '\0');
      return;
    }
    if (found == contents.end()) throw BadInput("a tensor that its plan names is missing");
    bytes = std::move(found->second);
  });
  plan.recipe = std::move(contents[kRecipeTensor]);
  check_model(plan);
  return plan;
}

ModelPlan read_plan(ByteSource source, EngineWeights weights) {
  const auto damaged = [](std::string_view reason) {
    return BadInput(fmt::format("the engine is damaged: {}. Copy it again, or compile the model again.", reason));
  };
  try {
    return take_plan(source, weights);
  } catch (const OtherFile&) {
    throw;
  } catch (const BadInput& error) {
    throw damaged(error.what());
  } catch (const Json::exception&) {
    throw damaged("its header is malformed");  // the library's words would quote the damaged bytes
  }
}

}  // namespace

std::string engine_file_bytes(const ModelPlan& plan, EngineWeights weights) {
  check_model(plan);
  std::vector<std::pair<SafetensorsHeader::Tensor, std::string_view>> tensors;
  const auto add = [&](const std::string& name, const std::string& bytes, const std::optional<TensorType>& type) {
    if (type && weights == EngineWeights::left_out) return;
    tensors.push_back({{name, type.value_or(TensorType{DataType::u8, {std::ssize(bytes)}})}, bytes});
  };
  for_each_tensor(plan, add);
  if (!plan.recipe.empty()) add(kRecipeTensor, plan.recipe, std::nullopt);
  // With the widest elements first, every tensor is aligned.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const auto& tensor) { return size_of(tensor.first.type.dtype); });

  SafetensorsHeader header{
      .metadata = {{"checksum", std::string(kChecksumDigits, '0')},
                   {kVersionKey, std::to_string(plan.varies() ? kEngineVersion : kFixedEngineVersion)},
                   {"written_by", "convtune " CONVTUNE_VERSION},
                   {"plan", plan_text(plan)}},
      .tensors = {}};
  for (const auto& [tensor, bytes] : tensors) header.tensors.push_back(tensor);
  std::string text = header_text(header);
  Checksum checksum(text);
  size_t tensor_bytes = 0;
  for (const auto& [tensor, bytes] : tensors) {
    checksum.add(bytes);
    tensor_bytes += bytes.size();
  }
  text.replace(Checksum::place_in(text), kChecksumDigits, checksum.digits());

  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{text.size()});
  std::string file;
  file.reserve(length.size() + text.size() + tensor_bytes);
  file.append(length.data(), length.size()).append(text);
  for (const auto& [tensor, bytes] : tensors) file += bytes;
  return file;
}

bool is_engine_file(const std::filesystem::path& path) {
  if (path.extension() == ".engine") return true;
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return false;
  constexpr std::string_view kHeaderStart = R"({"__metadata__")";
  std::string start(sizeof(std::uint64_t) + kHeaderStart.size(), ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.ends_with(kHeaderStart);
}

ModelPlan read_engine_file(const std::filesystem::path& path) {
  const auto unreadable = [&](const std::error_code& cause) {
    return BadInput(fmt::format("cannot read '{}': {}", path.string(), cause.message()));
  };
  std::error_code cause;
  const size_t size = std::filesystem::file_size(path, cause);
  if (cause) throw unreadable(cause);
  std::ifstream file(path, std::ios::binary);
  if (!file) throw unreadable({errno, std::generic_category()});
  const auto next = [&](size_t count) {
    std::string bytes(count, '\0');
    if (!file.read(bytes.data(), std::ssize(bytes))) throw BadInput("it cannot be read to its end");
    return bytes;
  };
  return at_place("'" + path.string() + "'", [&] { return read_plan({size, next}, EngineWeights::included); });
}

ModelPlan parse_engine_file(std::string_view bytes, EngineWeights weights) {
  const auto next = [&](size_t count) {
    std::string taken(bytes.substr(0, count));
    bytes.remove_prefix(count);
    return taken;
  };
  return read_plan({bytes.size(), next}, weights);
}

}  // namespace convtune
