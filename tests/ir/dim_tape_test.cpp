#include "ir/dim_tape.hpp"

#include <gmock/gmock.h>

#include "support/error.hpp"

namespace convtune {
namespace {

TEST(DimTape, GivesEachFormulasValueAndRepeatsNoOperation) {
  const Dim width = Dim::named("w"), height = Dim::named("h"), tiles = ceil_div(width, 8) * height;
  const std::vector<Dim> formulas = {min(tiles, 132), tiles + 1, ceil_div(1, width), ceil_div(height, 1) + width, 7,
                                     height};
  DimTape tape({"w", "h"});
  std::vector<Dim> stand_ins(formulas.size());
  std::ranges::transform(formulas, stand_ins.begin(), [&](const Dim& formula) { return tape.add(formula); });
  for (const std::vector<NamedSize>& sizes : {std::vector<NamedSize>{{"w", 17}, {"h", 5}}, {{"w", 800}, {"h", 3}}}) {
    const std::vector<NamedSize> results = tape.evaluate(sizes);
    EXPECT_EQ(results.size(), 2 + 7);
    for (size_t index = 0; index < formulas.size(); ++index)
      EXPECT_EQ(stand_ins[index].at(results), formulas[index].at(sizes)) << index;
  }
  EXPECT_THROW(tape.add(Dim::named("depth") + 1), BadInput);
}

}  // namespace
}  // namespace convtune
