#pragma once

#include <optional>
#include <string>

#include "problem/problem.hpp"

namespace convtune {

// The problem flags as the user typed them; those not given are empty.
struct ProblemFlags {
  std::optional<std::string> shape{};
  std::optional<std::string> dilation{};
  std::optional<std::string> groups{};
  std::optional<std::string> pads{};
  std::optional<std::string> epilogue{};
  std::optional<std::string> dtype{};
  std::optional<std::string> out_dtype{};
  std::optional<std::string> op{};
  std::optional<std::string> layout{};

  bool operator==(const ProblemFlags&) const = default;
};

// The result has passed check(). Throws BadInput, also when there is no shape.
Problem parse_problem(const ProblemFlags& flags);

}  // namespace convtune
