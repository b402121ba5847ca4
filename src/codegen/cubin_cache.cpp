#include "codegen/cubin_cache.hpp"

#include <fmt/format.h>

#include <utility>

// A value is the compiler's log, a zero byte, and the image.
namespace convtune {

std::string compilation_key(const std::string& source, const CompileTarget& target) {
  return fmt::format("{}\n{}\n{}\n{}", compiler_version(), fmt::join(compiler_options(target), " "), target.ptx,
                     source);
}

CubinCache::CubinCache(std::filesystem::path folder, i64 most_bytes) : files_(std::move(folder), most_bytes) {}

std::optional<CubinCache> CubinCache::of_user() {
  const std::optional<std::filesystem::path> folder = FileCache::user_folder("cubins");
  return folder ? std::optional(CubinCache(*folder)) : std::nullopt;
}

std::optional<Compilation> CubinCache::find(const std::string& source, const CompileTarget& target) const {
  const std::string value = files_.find(compilation_key(source, target)).value_or("");
  const std::size_t log_end = value.find('\0');
  if (log_end == std::string::npos) return std::nullopt;
  const std::string log = value.substr(0, log_end);
  return Compilation{value.substr(log_end + 1), log, parse_usage(log)};
}

void CubinCache::keep(const std::string& source, const CompileTarget& target, const Compilation& compilation) const {
  if (compilation.ok()) files_.keep(compilation_key(source, target), compilation.log + '\0' + compilation.image);
}

Compilation compile_cached(const std::string& source, const CompileTarget& target,
                           const std::optional<CubinCache>& cache) {
  if (std::optional<Compilation> found = cache ? cache->find(source, target) : std::nullopt) return std::move(*found);
  Compilation compilation = compile(source, target);
  if (cache) cache->keep(source, target, compilation);
  return compilation;
}

Compiler cached_compiler(std::optional<CubinCache> cache) {
  return [cache = std::move(cache)](const std::string& source, const CompileTarget& target) {
    return compile_cached(source, target, cache);
  };
}

}  // namespace convtune
