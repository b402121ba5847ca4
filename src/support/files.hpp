#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace convtune {

// The whole of a file or pipe. Throws BadInput, naming the path and the cause, also past `most_bytes`.
std::string read_file(const std::filesystem::path& path, size_t most_bytes = std::string::npos);

// Readers see the old content or the new, never a part, and a failure leaves the old. The folder must exist.
// A symbolic link is followed, and a pipe or device such as /dev/stdout is simply written to.
// Throws BadInput if the path cannot be written, and Error if writing fails part of the way.
void write_file_atomically(const std::filesystem::path& path, std::string_view text);

}  // namespace convtune
