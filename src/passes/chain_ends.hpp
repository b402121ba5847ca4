#pragma once

#include <optional>
#include <vector>

#include "passes/call_survey.hpp"

// Recognises the work before and after a call that its kernel might take on. ChainProblem describes each kind.
namespace convtune {

struct FoundPlanarInput {
  ValueId node = 0;
  std::optional<ChainProblem::Levels> levels{};
};

// The graph's input, if the call reads all of it, with its channels moved to the end, in another type or quantised.
std::optional<FoundPlanarInput> find_planar_input(const CallSurvey& survey, ValueId call);

// Whether the call's result is only an output of the graph, with its channels moved to the front.
bool has_planar_output(const CallSurvey& survey, ValueId call);

struct FoundPrologue {
  ChainProblem::Prologue prologue;
  // By the axes of the call's input. The tables vary only along its first and its last.
  Expr input;
  std::optional<Expr> scale{}, shift{};
};

std::optional<FoundPrologue> find_prologue(const CallSurvey& survey, ValueId call);

struct FoundPool {
  ValueId node = 0;
  std::vector<Axis> windows;
};

std::optional<FoundPool> find_pool(const CallSurvey& survey, ValueId call);

// Sums and variances over whole channels of each image, or over groups of them.
struct FoundMoments {
  ChainProblem::Moments moments;
  std::vector<ValueId> nodes;
};

std::optional<FoundMoments> find_moments(const CallSurvey& survey, ValueId call);

// One of those nodes for the new graph, from the new nodes of the moments.
ValueId rebuild_from_moments(const Graph& old, ValueId node, ValueId mean, std::optional<ValueId> variance,
                             Rebuilder& rebuilder);

}  // namespace convtune
