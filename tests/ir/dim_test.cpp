#include "ir/dim.hpp"

#include <gtest/gtest.h>

#include <array>
#include <nlohmann/json.hpp>

#include "support/error.hpp"

namespace convtune {
namespace {

Dim tiles_of_an_image() { return min(Dim::batch() * ceil_div(Dim::named("height") + 2, 8) * Dim::named("width"), 500); }

TEST(Dim, IsEvaluatedAtNamedSizes) {
  const auto tiles = [](i64 batch, i64 height, i64 width) {
    return tiles_of_an_image().at(std::array<NamedSize, 3>{{{"width", width}, {"batch", batch}, {"height", height}}});
  };
  EXPECT_EQ(tiles(3, 14, 5), 30);
  EXPECT_EQ(tiles(3, 15, 5), 45);
  EXPECT_EQ(tiles(300, 15, 5), 500);
  EXPECT_THROW(tiles_of_an_image().at(3), BadInput);
  EXPECT_EQ(tiles_of_an_image().with("height", 15).with("width", 5), min(Dim::batch() * 15, 500));
}

TEST(Dim, RefusesOverflowAndNamesThatAreNotIdentifiers) {
  EXPECT_EQ((Dim::batch() * (i64{1} << 30)).at(1024), i64{1} << 40);
  EXPECT_THROW((Dim::batch() * (i64{1} << 60)).at(1024), BadInput);
  EXPECT_THROW(ceil_div(Dim::batch(), 0).at(1), BadInput);
  EXPECT_THROW(Dim::named("x); abort("), BadInput);
}

// A program's hash covers its plan's JSON, so what a release stored must be written again as it was.
TEST(Dim, KeepsItsStoredForms) {
  for (const char* text : {"7", R"({"per_batch":49,"divisor":64,"multiplier":3,"constant":5,"limit":0})",
                           R"({"per_batch":10,"divisor":1,"multiplier":4,"constant":0,"limit":132})",
                           R"({"per_batch":1,"divisor":1,"multiplier":4,"constant":0,"limit":0})",
                           R"({"per_batch":1,"divisor":1,"multiplier":1,"constant":0,"limit":0})"}) {
    EXPECT_EQ(Json(Json::parse(text).get<Dim>()).dump(), Json::parse(text).dump());
  }
  EXPECT_EQ(Json::parse(R"({"per_batch":49,"divisor":64,"multiplier":3,"constant":5,"limit":0})").get<Dim>().at(65),
            155);
  EXPECT_EQ(Json(tiles_of_an_image()).get<Dim>(), tiles_of_an_image());
}

}  // namespace
}  // namespace convtune
