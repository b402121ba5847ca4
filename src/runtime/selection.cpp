#include "runtime/selection.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "codegen/cubin_cache.hpp"
#include "runtime/guess.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

// Guesses that are compiled in the hope of one that does not spill registers.
constexpr size_t kMostAttempts = 4;

Choice choice_of(const Trial& trial) {
  return {.params = to_string(parameters_with_family(trial.family, trial.config)),
          .origin = fmt::format(fmt::runtime(trial.latency_ms ? "trial {}" : "a guess: trial {}, never run"), trial.id),
          .guess = !trial.latency_ms,
          .plain = trial.plain,
          .latency_ms = trial.latency_ms.value_or(0),
          .trial = trial.id};
}

Choice choice_of(const Guess& guess) {
  const Candidate& candidate = guess.candidate;
  return {.params = to_string(parameters_with_family(candidate.family, candidate.config)),
          .origin = "a guess: " + guess.reason,
          .plain = candidate.plain};
}

std::vector<Guess> guesses_for(const Results* results, const Problem& problem, const Device& device) {
  std::vector<TunedProblem> tuned = results != nullptr ? results->tuned(device) : std::vector<TunedProblem>();
  const std::vector<TunedProblem> shipped = all_shipped(device);
  tuned.insert(tuned.end(), shipped.begin(), shipped.end());
  return rank_guesses(problem, device, tuned);
}

}  // namespace

Selected compile_choice(Choice choice, const Program& program, const Device& device) {
  Compilation compilation = compile_cached(program.source, compile_target(device, program.arch), CubinCache::of_user());
  if (!compilation.ok()) {
    throw Error(fmt::format("the kernel ({}) does not compile: {}", choice.origin, compilation.first_error()));
  }
  return {std::move(choice), program.plan, std::move(compilation)};
}

Selected select_kernel(const Results* results, const Problem& problem, const Device& device, const Chooser& chooser) {
  const std::vector<TrialProgram> winners =
      results != nullptr ? results->winners(problem, device) : std::vector<TrialProgram>();
  // Listing the space takes longer than loading a winner.
  const std::vector<Guess> guesses =
      winners.empty() || chooser ? guesses_for(results, problem, device) : std::vector<Guess>();
  std::vector<Choice> choices;
  choices.reserve(winners.size() + guesses.size());
  for (const TrialProgram& winner : winners) choices.push_back(choice_of(winner.trial));
  for (const Guess& guess : guesses) choices.push_back(choice_of(guess));
  const auto take = [&](size_t index) {
    if (index < winners.size()) return compile_choice(choices[index], winners[index].program, device);
    const Candidate& candidate = guesses[index - winners.size()].candidate;
    return compile_choice(choices[index], render_program(problem, device, candidate), device);
  };

  if (chooser) {
    const i64 index = chooser(choices);
    if (index < 0 || index >= std::ssize(choices)) {
      throw BadInput(
          fmt::format("the selection function returned {}; the choices are 0 to {}", index, choices.size() - 1));
    }
    return take(index);
  }
  Selected first = take(0);
  if (!winners.empty() || !first.compilation.usage.handicapped()) return first;
  for (size_t index = 1; index < std::min(kMostAttempts, choices.size()); ++index) {
    if (Selected next = take(index); !next.compilation.usage.handicapped()) return next;
  }
  return first;
}

}  // namespace convtune
