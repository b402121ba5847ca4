#pragma once

#include "ir/size_formula.hpp"

namespace convtune {

// Sets `least` and `most` from its terms and domains. They may not be reached.
void find_bounds(SizeFormula& formula);

}  // namespace convtune
