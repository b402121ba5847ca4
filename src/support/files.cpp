#include "support/files.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "support/error.hpp"

namespace convtune {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

std::string failure(std::string_view verb, const fs::path& path, int cause) {
  return fmt::format("cannot {} '{}': {}", verb, path.string(), std::generic_category().message(cause));
}

// `shown` is the path that the caller asked for.
void write_whole(const fs::path& path, std::string_view text, const fs::path& shown) {
  File file(std::fopen(path.c_str(), "wbe"));
  if (!file) {
    const int cause = errno;
    throw BadInput(failure("write", shown, cause) + (cause == ENOENT ? "; create its folder first" : ""));
  }
  const bool complete = text.empty() || std::fwrite(text.data(), text.size(), 1, file.get()) == 1;
  if (!complete || std::fclose(file.release()) != 0) throw Error(failure("write", shown, errno));
}

}  // namespace

std::string read_file(const fs::path& path, size_t most_bytes) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) throw BadInput(failure("read", path, errno));
  std::string text;
  std::array<char, 65536> chunk{};
  while (const size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    if (count > most_bytes - text.size()) {
      throw BadInput(fmt::format("'{}' is larger than the limit of {} MiB; split it", path.string(), most_bytes >> 20));
    }
    text.append(chunk.data(), count);
  }
  if (std::ferror(file.get()) != 0) throw BadInput(failure("read", path, errno));
  return text;
}

void write_file_atomically(const fs::path& path, std::string_view text) {
  std::error_code error;
  const fs::file_status existing = fs::status(path, error);
  if (fs::exists(existing) && !fs::is_regular_file(existing)) {
    write_whole(path, text, path);
    return;
  }
  const fs::path target = fs::exists(existing) ? fs::canonical(path) : path;
  const fs::path temporary = fmt::format("{}.{}.tmp", target.string(), gettid());
  try {
    write_whole(temporary, text, path);
    if (fs::exists(existing)) fs::permissions(temporary, existing.permissions(), error);
    fs::rename(temporary, target, error);
    if (error) throw BadInput(failure("write", path, error.value()));
  } catch (const Error&) {
    fs::remove(temporary, error);
    throw;
  }
}

}  // namespace convtune
