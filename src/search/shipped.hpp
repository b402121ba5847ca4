#pragma once

#include <string>
#include <vector>

#include "problem/problem.hpp"
#include "space/device.hpp"
#include "store/trial.hpp"

namespace convtune {

// What configs/tuned/ holds for one problem and GPU model.
struct Shipped {
  std::string origin;          // the GPU and the compiler that measured them
  std::vector<Trial> winners;  // the winner, then the plain one if it differs; only their families and configurations
};

// Without winners if nothing is shipped. They need not be valid any more.
Shipped shipped_for(const Problem& problem, const Device& device);

struct TunedProblem {
  Problem problem;
  Trial winner;
};

// Every problem that is shipped for this GPU model.
std::vector<TunedProblem> all_shipped(const Device& device);

}  // namespace convtune
