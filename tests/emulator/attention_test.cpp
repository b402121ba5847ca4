#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <iostream>

#include "codegen/compiler.hpp"
#include "emulator/attention_cases.hpp"
#include "emulator/attention_exercise.hpp"
#include "emulator/gpu_run.hpp"
#include "emulator/host_run.hpp"
#include "gpu_test.hpp"
#include "profiler/profiler.hpp"
#include "support/text.hpp"

namespace convtune::emulator {
namespace {

const AttentionProblem& attention_in(const Specimen& specimen) { return *specimen.problem.as<AttentionProblem>(); }

std::string attention_faults(const AttentionProblem& problem, const Program& program) {
  const HostProgram compiled(program);
  for (const Scores scores : {Scores::peaked, Scores::negative}) {
    const AttentionExercise exercise(problem, scores);
    std::vector<std::string> tensors = exercise.tensors();
    std::string faults = compiled.run(tensors, scores == Scores::negative);
    if (faults.empty()) faults = exercise.mistakes_in(tensors.back());
    if (!faults.empty()) return faults;
    if (!std::equal(tensors.begin(), tensors.end() - 1, exercise.tensors().begin())) return "an input has been changed";
  }
  return "";
}

// A VAE's single head, a vision transformer, Whisper's encoder, and a U-Net's cross-attention.
std::vector<Problem> attention_in_models() {
  return {
      attention_of(R"("queries": 4096, "head_size": 512)"),
      attention_of(R"("heads": 12, "queries": 197, "head_size": 64)"),
      attention_of(R"("batch": 64, "heads": 12, "queries": 197, "head_size": 64)"),
      attention_of(R"("heads": 6, "queries": 1500, "head_size": 64)"),
      attention_of(R"("batch": 2, "heads": 8, "queries": 4096, "keys": 77, "head_size": 40)"),
      attention_of(R"("dtype": "bf16", "batch": 2, "heads": 8, "queries": 1024, "head_size": 160, "mask": "causal")"),
      attention_of(R"("batch": 4, "heads": 8, "queries": 301, "head_size": 80, "mask": "additive")")};
}

TEST(EmulatedAttention, AgreesWithAFloat64Loop) {
  std::string sources;
  for (const Specimen& one : attention_cases(target_device("h100"))) {
    const Program program = one.program();
    EXPECT_EQ(attention_faults(attention_in(one), program), "") << label_of_attention(one);
    sources += program.source;
  }
  for (const char* path : {"persistent = true", "persistent = false", "query_stages = 1", "query_stages = 2",
                           "moves_registers = true", "moves_registers = false", "dependent_launch = false"}) {
    EXPECT_TRUE(sources.find(path) != std::string::npos) << "no case has " << path;
  }
}

TEST(EmulatedAttention, CatchesPlantedFaults) {
  struct Edit {
    std::string label, right, wrong, symptom;  // the victim is the first case whose label holds `label`
  };
  const Specimens all = attention_cases(target_device("h100"));
  for (const Edit& edit : std::vector<Edit>{
           {"mask:causal", "query + 1)", "query + 2)", "wrong outputs"},
           {"attention_mma", "i % 2 >= room", "i % 2 > room", "wrong outputs"},
           {"attention_mma", "column + own_column < columns", "column + own_column <= columns", "illegal access"},
           {"warps=8", "== minus_infinity() ? 0 : maximum", "== minus_infinity() ? maximum : maximum", "wrong outputs"},
           {"d512", "wait_for_products<1>();", "wait_for_products<2>();", "wrong outputs"}}) {
    const auto victim = std::ranges::find_if(
        all, [&](const Specimen& one) { return label_of_attention(one).find(edit.label) != std::string::npos; });
    ASSERT_NE(victim, all.end()) << edit.label;
    Program program = victim->program();
    ASSERT_NE(program.source.find(edit.right), std::string::npos) << edit.right;
    program.source = replace_all(program.source, edit.right, edit.wrong);
    EXPECT_THAT(attention_faults(attention_in(*victim), program), testing::HasSubstr(edit.symptom)) << edit.right;
  }
}

TEST(AttentionSpace, HasAFewConfigurationsForEveryHeadOnEveryGpu) {
  for (const std::string& target : target_names()) {
    const Device device = target_device(target);
    std::vector<Problem> problems = attention_in_models();
    for (i64 size = kSmallestHead; size <= kLargestHead; size += 8) {
      problems.emplace_back(attention_of(R"("heads": 4, "queries": 333, "head_size": )" + std::to_string(size)));
    }
    for (int heads = 1; heads <= 48; ++heads) {
      for (const char* tokens : {"256", "1100"}) {
        problems.emplace_back(
            attention_of(fmt::format(R"("heads": {}, "queries": {}, "head_size": 64)", heads, tokens)));
      }
    }
    for (const Problem& problem : problems) {
      if (device.arch < 80 && problem.arithmetic_type() == DataType::bf16) continue;
      for (const std::string family : {"attention_mma", "attention_wgmma"}) {
        if (family == "attention_wgmma" && !device.has_wgmma()) continue;
        const Space space =
            list_space(problem, device, {.families = {family}, .dependent_launch = false, .pinned = {}});
        EXPECT_THAT(space.candidates.size(), testing::AllOf(testing::Ge(1), testing::Le(12)))
            << family << " on " << target << ": " << to_flags(problem);
      }
    }
  }
}

TEST(AttentionSpace, FillsTheGpuWithASingleHead) {
  const Device device = target_device("h100");
  const Problem problem = attention_in_models().front();
  const Program program = render_program(problem, device, list_space(problem, device, {}).candidates.front());
  EXPECT_GE(program.plan.launches.front().grid[0].at(1), 128);
}

TEST(AttentionSpace, LeadersCompileWithoutSpillsOrSerialisedProducts) {
  const Device device = target_device("h100");
  for (const Problem& problem : attention_in_models()) {
    const Program program = render_program(problem, device, list_space(problem, device, {}).candidates.front());
    const Compilation compilation = compile(program.source, compile_target(device));
    ASSERT_TRUE(compilation.ok()) << compilation.log;
    EXPECT_FALSE(compilation.usage.handicapped()) << to_flags(problem) << "\n" << compilation.log;
  }
}

class AttentionOnTheGpu : public GpuTest {};

// The programs and the inputs that pass in the emulator must pass here.
TEST_F(AttentionOnTheGpu, AgreesWithAFloat64Loop) {
  for (const Specimen& one : attention_cases(device())) {
    std::cout << label_of_attention(one) << std::endl;  // first, so that a hang follows the name of its cause
    const Executable executable = build_executable(one.program(), one.device);
    for (const Scores scores : {Scores::peaked, Scores::negative}) {
      const AttentionExercise exercise(attention_in(one), scores);
      std::vector<std::string> tensors = exercise.tensors();
      run_on_the_gpu(executable, tensors);
      EXPECT_EQ(exercise.mistakes_in(tensors.back()), "") << label_of_attention(one);
    }
  }
}

TEST_F(AttentionOnTheGpu, TheProfilerAcceptsThoseCasesAndRejectsALostKey) {
  for (const Specimen& one : attention_cases(device())) {
    Profiler profiler(one.problem, device());
    Program program = one.program();
    const Measurement sound = profiler.check(build_executable(program, one.device));
    EXPECT_TRUE(sound.ok()) << label_of_attention(one) << "\n" << sound.reason;
    if (attention_in(one).keys != 70) continue;
    program.source = replace_all(program.source, "i % 2 >= room", "i % 2 + 1 >= room");
    EXPECT_EQ(profiler.check(build_executable(program, one.device)).verdict, Verdict::wrong_result);
  }
}

TEST_F(AttentionOnTheGpu, EveryCandidateForTheModelsIsRight) {
  for (const Problem& problem : attention_in_models()) {
    if (device().arch < 80 && problem.arithmetic_type() == DataType::bf16) continue;
    const std::vector<Candidate> candidates = list_space(problem, device(), {}).candidates;
    const std::vector<Executable> executables = in_parallel(candidates, [&](const Candidate& candidate) {
      return build_executable(render_program(problem, device(), candidate), device());
    });
    Profiler profiler(problem, device());
    std::cout << to_flags(problem) << std::endl;
    for (size_t i = 0; i < candidates.size(); ++i) {
      std::cout << "  " << candidates[i].family << " " << to_string(candidates[i].config) << std::flush;
      const Measurement result = profiler.measure(executables[i]);
      EXPECT_TRUE(result.ok()) << result.reason;
      std::cout << ": " << 1e3 * result.latency_ms << " us, predicted " << candidates[i].predicted_us << std::endl;
    }
  }
}

}  // namespace
}  // namespace convtune::emulator
