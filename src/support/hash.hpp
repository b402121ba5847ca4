#pragma once

#include <string>
#include <string_view>

namespace convtune {

// The 128-bit XXH3 hash as 32 hexadecimal digits. Databases hold these, so it must never change.
std::string hash_hex(std::string_view bytes);

}  // namespace convtune
