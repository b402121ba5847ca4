#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "families/specimen.hpp"
#include "support/text.hpp"

namespace convtune {

// "a+b" asks for both.
inline bool has_all(const Traits& traits, const std::string& wanted) {
  const std::vector<std::string> each = split(wanted, '+');
  return std::all_of(each.begin(), each.end(), [&](const std::string& one) { return traits.contains(one); });
}

// What the GPU tests would run on an H100 is known without one, so a gap in them shows on any machine.
class Coverage {
 public:
  explicit Coverage(const Specimens& specimens = {}) {
    for (const Specimen& specimen : specimens) add(specimen.traits());
  }

  void add(const Traits& traits) { traits_.push_back(traits); }

  // Each of `subjects` meets each of `traits` in some specimen.
  void expect(const std::vector<std::string>& subjects, const std::vector<std::string>& traits) const {
    for (const std::string& subject : subjects) {
      for (const std::string& trait : traits) {
        const std::string wanted = fmt::format("{}+{}", subject, trait);
        EXPECT_TRUE(
            std::any_of(traits_.begin(), traits_.end(), [&](const Traits& one) { return has_all(one, wanted); }))
            << "no " << subject << " kernel has " << trait;
      }
    }
  }

 private:
  std::vector<Traits> traits_;
};

}  // namespace convtune
