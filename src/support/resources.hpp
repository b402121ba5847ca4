#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace convtune {

// A file that is built into the program, such as a template or a config. The path is from the project's root.
std::string_view resource(std::string_view path);

// The sorted paths of the built-in files under a folder, such as "configs/devices".
std::vector<std::string> resources_under(std::string_view folder);

// The same without their folders and extensions: "a100", "h100", ...
std::vector<std::string> resource_names(std::string_view folder);

}  // namespace convtune
