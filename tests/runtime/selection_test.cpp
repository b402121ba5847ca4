#include "compile/selection.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "compile/guess.hpp"
#include "profiler/check_kernels.hpp"
#include "profiler/program_checker.hpp"
#include "runtime/auxiliary.hpp"
#include "runtime/problem_text.hpp"
#include "store/samples.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

TunedProblem won_by(const std::string& flags, const Candidate& candidate) {
  TunedProblem tuned{problem_from_text(flags), {}};
  tuned.winner.family = candidate.family;
  tuned.winner.config = candidate.config;
  return tuned;
}

std::string passes_all(const Program& /*program*/, const Compilation& /*compilation*/) { return ""; }

// Fails the first few programs that it is shown.
struct FailingCheck {
  size_t failures;
  std::vector<Program> seen{};

  std::string operator()(const Program& program, const Compilation& /*compilation*/) {
    seen.push_back(program);
    return seen.size() <= failures ? "wrong values" : "";
  }
};

TEST(ProblemText, ReadsWhatTheCommandPrints) {
  for (const char* flags : {"--shape 2,8,9,9,8,1x3,2,0 --pads 0,1,0,2 --groups 2 --dtype bf16 --epilogue scale,gelu",
                            "--gemm 8,16,32 --trans-b --alpha -2 --beta 0.5"}) {
    const Problem problem = problem_from_text(flags);
    EXPECT_EQ(to_flags(problem), flags);
    EXPECT_EQ(problem_from_text(Json(problem).dump(2)), problem);
  }
  EXPECT_EQ(problem_from_text(" --shape=2, 16, 8, 8, 16, 3, 1, 1\n"), sample_problem());
}

TEST(ProblemText, NamesWhatIsWrong) {
  const auto error = [](const std::string& text) { return error_of([&] { problem_from_text(text); }); };
  EXPECT_THAT(error("--gemm 1,2,3 --db x"), HasSubstr("'--db' is not a problem's flag"));
  EXPECT_THAT(error("--gemm 1,2,3 --dtype"), HasSubstr("--dtype needs a value"));
  EXPECT_THAT(error("--gemm 1,2,3 --gemm 1,2,4"), HasSubstr("twice"));
  EXPECT_THAT(error("{\"op\":"), HasSubstr("not valid JSON"));
  EXPECT_THAT(error("{}"), HasSubstr("does not describe a problem"));
  EXPECT_THAT(error(std::string(5000, '{')), HasSubstr("the limit is 4096"));
  EXPECT_NE(error(""), "");
}

TEST(Guesses, TrustAWinnerMoreTheNearerItsProblemIs) {
  const std::string flags = "--shape 32,64,28,28,64,3,1,1";
  const Problem problem = problem_from_text(flags);
  const Device device = target_device("a100");
  const std::vector<Guess> alone = rank_guesses(problem, device, {});
  const Candidate& best = alone.front().candidate;
  const auto slower = std::find_if(alone.begin(), alone.end(), [&](const Guess& guess) {
    return guess.candidate.predicted_us > 1.05 * best.predicted_us;
  });
  ASSERT_NE(slower, alone.end());
  const auto first_after = [&](const std::string& other, const Candidate& winner) {
    return rank_guesses(problem, device, {won_by(other, winner)}).front();
  };

  const Guess near = first_after("--shape 24,64,28,28,64,3,1,1", slower->candidate);
  EXPECT_EQ(near.candidate.config, slower->candidate.config);
  EXPECT_EQ(near.reason, "the winner of --shape 24,64,28,28,64,3,1,1");
  EXPECT_EQ(first_after("--shape 1,512,7,7,512,1,1,0", slower->candidate).candidate.config, best.config);
  EXPECT_EQ(first_after(flags + " --dtype bf16", slower->candidate).candidate.config, best.config);
  EXPECT_EQ(first_after(flags, alone.back().candidate).candidate.config, alone.back().candidate.config);
}

TEST(Guesses, TakeTheShippedWinnerOfAShippedProblem) {
  const Device device = target_device("h100");
  const std::vector<TunedProblem> shipped = all_shipped(device);
  ASSERT_FALSE(shipped.empty());
  EXPECT_EQ(rank_guesses(shipped[0].problem, device, shipped).front().candidate.config, shipped[0].winner.config);
  EXPECT_THAT(all_shipped(target_device("t4")), testing::IsEmpty());
}

TEST(Selecting, RunsTheStoredProgramOfAWinner) {
  const ScratchFolder folder;
  Database database(folder / "db", Database::Access::create);
  SampleSearch search(database);
  search.add(sample_trial(1, 3.0));
  const TrialProgram plain = search.add(sample_trial(2, 2.0));
  const TrialProgram winner = search.add(sample_trial(3, 1.0, "wgmma", false));
  const Results results(folder / "db");
  const Device device = target_device("h100");

  // No template renders these made-up kernels.
  const Selected selected = select_kernel(&results, sample_problem(), device, passes_all);
  EXPECT_EQ(selected.program, winner.program);
  EXPECT_FALSE(selected.choice.guess);
  EXPECT_EQ(selected.choice.latency_ms, 1.0);
  EXPECT_EQ(selected.choice.trial, winner.trial.id);

  const auto first_plain = [](const std::vector<Choice>& choices) {
    EXPECT_TRUE(choices.back().guess);
    return std::find_if(choices.begin(), choices.end(), [](const Choice& each) { return each.plain; }) -
           choices.begin();
  };
  EXPECT_EQ(select_kernel(&results, sample_problem(), device, passes_all, first_plain).program, plain.program);
  EXPECT_THAT(
      error_of([&] { select_kernel(&results, sample_problem(), device, passes_all, [](const auto&) { return -1; }); }),
      HasSubstr("returned -1"));
  EXPECT_THAT(results.winners(sample_problem(), target_device("a100")), testing::IsEmpty());
}

TEST(Selecting, TakesTheNextGuessAfterOneThatFailsItsCheck) {
  const Problem problem = problem_from_text("--gemm 2,64,64 --trans-b");
  const Device device = target_device("a100");
  FailingCheck check{1};
  const Selected selected = select_kernel(nullptr, problem, device, std::ref(check));
  ASSERT_EQ(check.seen.size(), 2);
  EXPECT_NE(check.seen[0], check.seen[1]);
  EXPECT_EQ(selected.program, check.seen[1]);
  EXPECT_THAT(selected.choice.origin, HasSubstr("failed its check (wrong values)"));

  FailingCheck hopeless{1000};
  EXPECT_THAT([&] { select_kernel(nullptr, problem, device, std::ref(hopeless), {}, {.family = "gemv"}); },
              testing::Throws<Error>(testing::Property(&Error::what, HasSubstr("no kernel for --gemm 2,64,64"))));
  EXPECT_EQ(hopeless.seen.size(), 3);
}

TEST(Selecting, PassesOverAGuessThatOnceGaveAWrongResult) {
  const Device device = target_device("h100");
  const Program first = select_kernel(nullptr, sample_problem(), device, passes_all).program;
  TrialProgram wrong = failing(sample_trial(1, 1.0), Status::wrong_result);
  wrong.program = first;
  wrong.trial.program_hash = program_hash(first);
  const ScratchFolder folder;
  Database database(folder / "db", Database::Access::create);
  SampleSearch(database).add(wrong);
  const Results results(folder / "db");

  const Selected selected = select_kernel(&results, sample_problem(), device, passes_all);
  EXPECT_NE(selected.program, first);
  EXPECT_THAT(selected.choice.origin, HasSubstr("once gave a wrong result"));
}

TEST(Selecting, SeesWinnersThatAreStoredAfterTheFirstLook) {
  const ScratchFolder folder;
  Database database(folder / "db", Database::Access::create);
  SampleSearch search(database);
  search.add(sample_trial(1, 3.0));
  const Results results(folder / "db");
  const Device device = target_device("h100");
  EXPECT_EQ(results.tuned(device).size(), 1);
  EXPECT_EQ(results.tuned(target_device("a100")).size(), 0);
  const auto [problem, before] = results.tuned(device).at(0);
  EXPECT_EQ(before.latency_ms, 3.0);

  search.add(sample_trial(2, 2.0));
  const auto [same_problem, after] = results.tuned(device).at(0);
  EXPECT_EQ(after.latency_ms, 2.0);
}

TEST(Selecting, ReplacesAChoosersPlainKernelWithAPlainOne) {
  const auto last_plain = [](const std::vector<Choice>& choices) {
    return choices.rend() -
           std::find_if(choices.rbegin(), choices.rend(), [](const Choice& one) { return one.plain; }) - 1;
  };
  FailingCheck check{1};
  const Selected selected = select_kernel(nullptr, problem_from_text("--gemm 2,64,64 --trans-b"), target_device("h100"),
                                          std::ref(check), last_plain);
  EXPECT_EQ(selected.program, check.seen.at(1));
  EXPECT_TRUE(selected.program.plan.is_plain());
}

TEST(Selecting, ChecksAStoredKernelUnlessTodaysWasMeasured) {
  const Device device = target_device("h100");
  const Candidate candidate = rank_guesses(sample_problem(), device, {}).front().candidate;
  const Program todays = render_program(sample_problem(), device, candidate);
  const auto select = [&](bool measured, const std::string& added_source, FailingCheck& check) {
    const ScratchFolder folder;
    Database database(folder / "db", Database::Access::create);
    TrialProgram stored = sample_trial(1, measured ? std::optional(1.0) : std::nullopt);
    stored.program = todays;
    stored.program.source += added_source;
    stored.trial.family = candidate.family;
    stored.trial.config = candidate.config;
    stored.trial.program_hash = program_hash(stored.program);
    SampleSearch(database).add(stored);
    const Results results(folder / "db");
    return select_kernel(&results, sample_problem(), device, std::ref(check));
  };
  FailingCheck unused{1};
  EXPECT_FALSE(select(true, "", unused).choice.guess);
  EXPECT_THAT(unused.seen, testing::IsEmpty());

  FailingCheck never_run{0};
  EXPECT_NE(select(false, "", never_run).choice.trial, 0);
  EXPECT_THAT(never_run.seen, testing::ElementsAre(todays));

  // Its parameters are not lost with it.
  FailingCheck older_release{1};
  EXPECT_EQ(select(true, "// older\n", older_release).program, todays);
  FailingCheck newer_compiler{0};
  const Selected rendered_again = select(true, "no compiler takes this\n", newer_compiler);
  EXPECT_THAT(newer_compiler.seen, testing::ElementsAre(todays));
  EXPECT_TRUE(rendered_again.choice.guess);
  EXPECT_THAT(rendered_again.choice.origin, HasSubstr("since trial 1 does not compile"));
}

TEST(Auxiliary, KernelsCompileForEveryTypeAndWidth) {
  for (const auto& [target, flags] :
       {std::pair("h100", "--shape 2,64,12,12,1,3,2,1"), std::pair("a100", "--shape 1,3,7,9,1,2,2,0 --dtype bf16"),
        std::pair("h100", "--shape 1,6,5,5,1,3,1,1 --dtype f32")}) {
    const Device device = target_device(target);
    for (const char* name : {"max_pool", "average_pool", "to_nhwc"}) {
      const Program program = auxiliary_program(name, problem_from_text(flags).product(), device);
      const Compilation compilation = compile(program.source, compile_target(device));
      EXPECT_TRUE(compilation.ok()) << name << " " << flags << "\n" << compilation.log;
      EXPECT_FALSE(compilation.usage.handicapped()) << name << " " << flags;
    }
  }
}

TEST(Auxiliary, ReferencesCompile) {
  for (const Definition definition : {Definition::max_pool, Definition::average_pool, Definition::to_nhwc}) {
    const ProductProblem layer = auxiliary_layer(definition, problem_from_text("--shape 2,24,40,40,1,3,2,1").product());
    EXPECT_NO_THROW(compile_checker(layer, target_device("h100"), compile, definition));
  }
}

TEST(Auxiliary, RefusesWhatItCannotCompute) {
  const auto error = [](const char* name, const char* flags, const char* target = "h100") {
    return error_of([&] { auxiliary_program(name, problem_from_text(flags).product(), target_device(target)); });
  };
  EXPECT_THAT(error("min_pool", "--shape 1,8,8,8,8,2,2,0"), HasSubstr("no auxiliary kernel 'min_pool'"));
  EXPECT_THAT(error("max_pool", "--shape 1,8,8,8,8,2,2,0", "t4"), HasSubstr("needs sm_80"));
  EXPECT_THAT(error("max_pool", "--shape 1,8,8,8,8,2,2,2"), HasSubstr("all padding"));
  EXPECT_THAT(error("max_pool", "--shape 1,8,8,8,8,2,2,0 --dilation 2"), HasSubstr("no dilation"));
  EXPECT_THAT(error("average_pool", "--gemm 8,8,8"), HasSubstr("2D fprop"));
}

}  // namespace
}  // namespace convtune
