#pragma once

#include <map>
#include <string>
#include <string_view>

namespace convtune {

// A file of templates/export with each @KEY@ replaced by its value. Values are not searched for keys.
std::string fill_template(std::string_view file, const std::map<std::string, std::string>& values);

}  // namespace convtune
