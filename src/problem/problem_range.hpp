#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/input_shapes.hpp"
#include "ir/size_formula.hpp"
#include "problem/problem.hpp"

namespace convtune {

// A convolution, a GEMM, a map or a reduction at every size between --min-shapes and --max-shapes.
//
// Whatever their layouts, a convolution's tensors are x=NxCxHxW and w=FxCxKxK, and a GEMM's are a=MxK and b=KxN, after
// any stack. An axis that an end leaves out has the size of one that must equal it, or else the problem's own.
class ProblemRange {
 public:
  // Throws BadInput if the shapes contradict the problem or each other, or none varies.
  ProblemRange(Problem typical, const InputShapes& least, const InputShapes& most);

  const std::vector<SizeRange>& ranges() const { return ranges_; }
  // Takes a number or a formula for each range.
  Problem at(const SizeValues& values) const;

 private:
  Problem typical_;
  std::vector<SizeRange> ranges_;
  std::set<std::pair<std::string, std::string>> varying_axes_;  // the names of a tensor and of a range
};

}  // namespace convtune
