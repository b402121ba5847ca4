#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "codegen/compiler.hpp"
#include "codegen/file_cache.hpp"

namespace convtune {

// All that decides what the compiler makes of a source.
std::string compilation_key(const std::string& source, const CompileTarget& target);

// Compiled kernels in a FileCache.
class CubinCache {
 public:
  static constexpr i64 kDefaultBytes = i64{1} << 30;

  // Past `most_bytes`, the entries that were used longest ago go.
  explicit CubinCache(std::filesystem::path folder, i64 most_bytes = kDefaultBytes);

  // Under XDG_CACHE_HOME or ~/.cache; none if the environment names neither.
  static std::optional<CubinCache> of_user();

  std::optional<Compilation> find(const std::string& source, const CompileTarget& target) const;
  // Keeps it if it succeeded.
  void keep(const std::string& source, const CompileTarget& target, const Compilation& compilation) const;

 private:
  FileCache files_;
};

// `compile`, unless the cache has the result.
Compilation compile_cached(const std::string& source, const CompileTarget& target,
                           const std::optional<CubinCache>& cache);

// Some way to compile, which several threads may use at once.
using Compiler = std::function<Compilation(const std::string& source, const CompileTarget& target)>;

// `compile_cached`, on the calling thread.
Compiler cached_compiler(std::optional<CubinCache> cache = CubinCache::of_user());

}  // namespace convtune
