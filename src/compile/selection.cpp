#include "compile/selection.hpp"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "space/recipe.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

// Guesses that are compiled in the hope of one that does not spill registers.
constexpr size_t kMostAttempts = 4;
// A family's guesses tend to fail alike, and it has hundreds.
constexpr int kMostFailuresOfAFamily = 3;
// For a problem that varies.
constexpr size_t kMostTrialsConsidered = 64, kMostFittingGuesses = 12;
constexpr i64 kHarmlessWorkspaceBytes = i64{256} << 20;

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

std::vector<Guess> guesses_for(const Results* results, const Problem& problem, const Device& device,
                               const TrialFilter& filter) {
  std::vector<TunedProblem> tuned = results != nullptr ? results->tuned(device) : std::vector<TunedProblem>();
  const std::vector<TunedProblem> shipped = all_shipped(device);
  tuned.insert(tuned.end(), shipped.begin(), shipped.end());
  SpaceOptions options;
  if (!filter.family.empty()) options.families = {filter.family};
  options.plain_only = filter.plain_only;
  return rank_guesses(problem, device, tuned, options);
}

// Tries kernels for one problem, and keeps count of those that fail.
class Attempts {
 public:
  Attempts(const Results* results, const Problem& problem, const Device& device, const ProgramCheck& check,
           const Compiler& compiler)
      : results_(results), problem_(problem), device_(device), check_(check), compiler_(compiler) {}

  std::optional<Selected> stored(const TrialProgram& winner) {
    // An older release's kernel has passed only that release's checks.
    const bool proven = winner.trial.latency_ms && renders_as_stored(problem_, device_, winner.trial);
    return admitted(compiled(choice_of(winner.trial), winner.program, device_, compiler_), winner.trial.family,
                    proven ? ProgramCheck() : check_);
  }

  std::optional<Selected> guessed(const Guess& guess) { return admitted(built(guess), guess.candidate.family, check_); }

  // The first that passes, except that one which spills registers waits for the next few.
  std::optional<Selected> first_good(const std::vector<Guess>& guesses) {
    std::vector<const Guess*> spilling;
    for (const Guess& guess : guesses) {
      if (failures_[guess.candidate.family] >= kMostFailuresOfAFamily) continue;
      Selected kernel = built(guess);
      std::optional<Selected> taken;
      if (kernel.compilation.usage.handicapped()) {
        spilling.push_back(&guess);
        if (spilling.size() == kMostAttempts) taken = first_of(std::exchange(spilling, {}));
      } else {
        taken = admitted(std::move(kernel), guess.candidate.family, check_);
      }
      if (taken) return taken;
    }
    return first_of(spilling);
  }

  // Throws Error if there is none.
  Selected best_of(const std::vector<Guess>& guesses) {
    if (std::optional<Selected> taken = first_good(guesses)) return std::move(*taken);
    throw Error(
        fmt::format("no kernel for {} works on {}. The first, {}", to_flags(problem_), device_.name, first_failure_));
  }

 private:
  Selected built(const Guess& guess) const {
    return compiled(choice_of(guess), render_program(problem_, device_, guess.candidate), device_, compiler_);
  }

  std::optional<Selected> first_of(const std::vector<const Guess*>& guesses) {
    for (const Guess* guess : guesses) {
      if (std::optional<Selected> taken = guessed(*guess)) return taken;
    }
    return std::nullopt;
  }

  std::optional<Selected> admitted(Selected kernel, const std::string& family, const ProgramCheck& check) {
    // A race may pass a check today although it failed one before.
    const bool known_wrong = results_ != nullptr && results_->was_ever_wrong(kernel.program);
    const std::string defect = known_wrong ? "once gave a wrong result" : defect_of(kernel, check);
    if (defect.empty()) {
      if (!first_failure_.empty()) kernel.choice.origin += ", since " + first_failure_;
      return kernel;
    }
    ++failures_[family];
    if (first_failure_.empty()) {
      const i64 trial = kernel.choice.trial;
      first_failure_ = fmt::format("{} {}", trial != 0 ? fmt::format("trial {}", trial) : kernel.choice.params, defect);
    }
    return std::nullopt;
  }

  const Results* results_;
  const Problem& problem_;
  const Device& device_;
  const ProgramCheck& check_;
  const Compiler& compiler_;
  std::map<std::string, int> failures_;  // by family
  std::string first_failure_;
};

size_t chosen_index(const Chooser& chooser, const std::vector<TrialProgram>& winners,
                    const std::vector<Guess>& guesses) {
  std::vector<Choice> choices;
  choices.reserve(winners.size() + guesses.size());
  for (const TrialProgram& winner : winners) choices.push_back(choice_of(winner.trial));
  for (const Guess& guess : guesses) choices.push_back(choice_of(guess));
  const i64 index = chooser(choices);
  if (index < 0 || index >= std::ssize(choices)) {
    throw BadInput(
        fmt::format("the selection function returned {}; the choices are 0 to {}", index, choices.size() - 1));
  }
  return index;
}

// A kernel that suits a small size may need a workspace many times its tensors at the largest.
std::vector<Guess> first_that_fit(const std::vector<Guess>& guesses, const Problem& problem, const Device& device,
                                  const std::vector<SizeRange>& ranges) {
  std::vector<Guess> fitting;
  for (const Guess& guess : guesses) {
    if (fitting.size() == kMostFittingGuesses) break;
    try {
      const Dim workspace_bytes = lower(problem, device, guess.candidate).workspace_bytes;
      if (most_of(workspace_bytes, ranges) <= std::max(kHarmlessWorkspaceBytes, 2 * problem.tensor_bytes().most()))
        fitting.push_back(guess);
    } catch (const BadInput&) {
      continue;  // it needs fixed sizes
    }
  }
  return fitting;
}

}  // namespace

std::vector<Guess> varying_guesses(const Results* results, const Problem& problem, const std::vector<SizeRange>& ranges,
                                   const Device& device, const TrialFilter& filter) {
  return first_that_fit(guesses_for(results, problem, device, filter), problem, device, ranges);
}

Selected select_varying_kernel(const Results* results, const Problem& problem, const std::vector<SizeRange>& ranges,
                               const Problem& tuned, const Device& device, const ProgramCheck& check,
                               const Compiler& compiler) {
  std::vector<Trial> trials;
  if (results != nullptr) {
    trials = results->runners_up(tuned, device, HUGE_VAL, kMostTrialsConsidered);
    if (const auto winners = results->winners(tuned, device); !winners.empty())
      trials.insert(trials.begin(), winners[0].trial);
  }
  std::vector<Guess> measured;
  for (const Trial& trial : trials) {
    if (trial.latency_ms) measured.push_back({{trial.family, trial.config}, fmt::format("trial {}", trial.id)});
  }
  Attempts attempts(results, problem, device, check, compiler);
  if (std::optional<Selected> kernel = attempts.first_good(first_that_fit(measured, problem, device, ranges))) {
    const Trial& trial =
        *std::ranges::find(trials, kernel->choice.params, [](const Trial& each) { return choice_of(each).params; });
    kernel->choice = choice_of(trial);
    return std::move(*kernel);
  }
  const std::vector<Guess> guesses = guesses_for(results, problem, device, {});
  const std::vector<Guess> fitting = first_that_fit(guesses, problem, device, ranges);
  return attempts.best_of(fitting.empty() ? guesses : fitting);
}

Selected compiled(Choice choice, Program program, const Device& device, const Compiler& compiler) {
  Compilation compilation = compiler(program.source, compile_target(device, program.arch));
  return {std::move(choice), std::move(program), std::move(compilation)};
}

std::string defect_of(const Selected& kernel, const ProgramCheck& check) {
  if (!kernel.compilation.ok()) {
    const CudaVersion needed = oldest_cuda_for(kernel.program);
    return fmt::format(
        "does not compile with {} ({})", compiler_version(),
        needed > nvrtc_version() ? "it needs CUDA " + to_string(needed) : kernel.compilation.first_error());
  }
  const std::string reason = check ? check(kernel.program, kernel.compilation) : "";
  return reason.empty() ? "" : fmt::format("failed its check ({})", reason);
}

Selected select_kernel(const Results* results, const Problem& problem, const Device& device, const ProgramCheck& check,
                       const Chooser& chooser, const TrialFilter& filter, const Compiler& compiler) {
  const std::vector<TrialProgram> winners =
      results != nullptr ? results->winners(problem, device, filter) : std::vector<TrialProgram>();
  Attempts attempts(results, problem, device, check, compiler);
  if (!chooser && !winners.empty()) {
    // Before the space is listed, which takes longer than loading a winner.
    if (std::optional<Selected> winner = attempts.stored(winners.front())) return std::move(*winner);
  }
  std::vector<Guess> guesses = guesses_for(results, problem, device, filter);
  if (chooser) {
    const size_t index = chosen_index(chooser, winners, guesses);
    const bool is_stored = index < winners.size();
    std::optional<Selected> chosen =
        is_stored ? attempts.stored(winners[index]) : attempts.guessed(guesses[index - winners.size()]);
    if (chosen) return std::move(*chosen);
    // Whoever chose a plain kernel may have no workspace to give.
    const bool plain = is_stored ? winners[index].trial.plain : guesses[index - winners.size()].candidate.plain;
    if (!is_stored) guesses.erase(guesses.begin() + static_cast<std::ptrdiff_t>(index - winners.size()));
    std::erase_if(guesses, [&](const Guess& guess) { return plain && !guess.candidate.plain; });
  }
  Selected guess = attempts.best_of(guesses);
  const std::string lost = shipped_but_unbuildable(problem, device, filter.plain_only);
  if (!lost.empty()) guess.choice.origin += "; " + lost;
  return guess;
}

}  // namespace convtune
