#pragma once

#include <cstdint>
#include <vector>

#include "ir/size_formula.hpp"

namespace convtune {

// The sizes for which one profile's kernels are chosen.
struct ProfileSizes {
  SizeValues values;
  bool is_tuned = true;  // otherwise its kernels are guessed from the winners of the others
};

// For an end with no wide gap between it and the typical sizes.
enum class NearEnds : std::uint8_t { tuned, guessed };

// The typical sizes, both ends, and untuned ones in the wide gaps between those. Tuned ones come first. If no size
// varies there is one, with no values. `work` is what grows with the sizes, such as the elements of the inputs.
std::vector<ProfileSizes> profile_sizes(const std::vector<SizeRange>& ranges, Size work,
                                        NearEnds near_ends = NearEnds::tuned);

// The profile's own sizes, and then up to `count` others, spread over those for which it is the nearest by `work`.
std::vector<SizeValues> sizes_served(const std::vector<SizeRange>& ranges, Size work,
                                     const std::vector<ProfileSizes>& profiles, const SizeValues& own, int count);

// Sizes within the ranges that are odd and unlike each other, as far as the model allows.
SizeValues irregular_sizes(const std::vector<SizeRange>& ranges);

}  // namespace convtune
