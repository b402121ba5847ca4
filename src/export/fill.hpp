#pragma once

#include <map>
#include <string>
#include <string_view>

namespace convtune {

// The pattern with each @KEY@ replaced by its value. Values are not searched for keys.
std::string fill_text(std::string_view pattern, const std::map<std::string, std::string>& values);

// The same, for a file of templates/export.
std::string fill_template(std::string_view file, const std::map<std::string, std::string>& values);

}  // namespace convtune
