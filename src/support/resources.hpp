#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace convtune {

// A file under templates/ or configs/, built into the program. The path is relative to the project's root.
std::string_view resource(std::string_view path);

// The sorted paths of the built-in files under a folder, such as "configs/devices".
std::vector<std::string> resources_under(std::string_view folder);

}  // namespace convtune
