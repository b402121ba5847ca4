#include "codegen/cubin_cache.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <utility>
#include <vector>

#include "support/error.hpp"
#include "support/files.hpp"
#include "support/hash.hpp"

// An entry is the hash of the rest, the compiler's log, a zero byte, and the image.
namespace convtune {
namespace {

namespace fs = std::filesystem;

// Each subfolder has an equal part of the limit, so that keeping to it never means listing the whole cache.
constexpr std::size_t kSubfolderDigits = 2;
constexpr i64 kSubfolders = 256;
constexpr std::size_t kHashDigits = 32;

// Other processes may remove files meanwhile.
void trim(const fs::path& subfolder, i64 most_bytes) {
  std::vector<std::tuple<fs::file_time_type, i64, fs::path>> entries;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(subfolder)) {
    const auto bytes = static_cast<i64>(entry.file_size(gone));
    if (!gone) entries.emplace_back(entry.last_write_time(gone), bytes, entry.path());
  }
  std::sort(entries.rbegin(), entries.rend());
  for (const auto& [used, bytes, path] : entries) {
    most_bytes -= bytes;
    if (most_bytes < 0) fs::remove(path, gone);
  }
}

fs::path folder_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && fs::path(value).is_absolute() ? value : "";
}

}  // namespace

CubinCache::CubinCache(fs::path folder, i64 most_bytes) : folder_(std::move(folder)), most_bytes_(most_bytes) {}

std::optional<CubinCache> CubinCache::of_user() {
  fs::path base = folder_in("XDG_CACHE_HOME");
  if (base.empty() && !folder_in("HOME").empty()) base = folder_in("HOME") / ".cache";
  if (base.empty()) return std::nullopt;
  return CubinCache(base / "convtune" / "cubins");
}

fs::path CubinCache::path_of(const std::string& source, const CompileTarget& target) const {
  const std::string key = hash_hex(
      fmt::format("{}\n{}\n{}\n{}", compiler_version(), fmt::join(compiler_options(target), " "), target.ptx, source));
  return folder_ / key.substr(0, kSubfolderDigits) / key.substr(kSubfolderDigits);
}

std::optional<Compilation> CubinCache::find(const std::string& source, const CompileTarget& target) const {
  const fs::path path = path_of(source, target);
  std::string entry;
  try {
    entry = read_file(path);
  } catch (const Error&) {
    return std::nullopt;
  }
  const std::size_t log_end = entry.find('\0', kHashDigits);
  if (log_end == std::string::npos || !entry.starts_with(hash_hex(std::string_view(entry).substr(kHashDigits)))) {
    return std::nullopt;
  }
  std::error_code read_only;
  fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
  const std::string log = entry.substr(kHashDigits, log_end - kHashDigits);
  return Compilation{entry.substr(log_end + 1), log, parse_usage(log)};
}

void CubinCache::keep(const std::string& source, const CompileTarget& target, const Compilation& compilation) const {
  if (!compilation.ok()) return;
  const fs::path path = path_of(source, target);
  const std::string content = compilation.log + '\0' + compilation.image;
  try {
    fs::create_directories(path.parent_path());
    write_file_atomically(path, hash_hex(content) + content);
    trim(path.parent_path(), most_bytes_ / kSubfolders);
  } catch (const std::runtime_error&) {
    return;  // a full or read-only disk must not stop a search
  }
}

Compilation compile_cached(const std::string& source, const CompileTarget& target,
                           const std::optional<CubinCache>& cache) {
  if (std::optional<Compilation> found = cache ? cache->find(source, target) : std::nullopt) return std::move(*found);
  Compilation compilation = compile(source, target);
  if (cache) cache->keep(source, target, compilation);
  return compilation;
}

}  // namespace convtune
