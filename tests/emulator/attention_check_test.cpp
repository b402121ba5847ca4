// The profiler's kernels for attention, run on the host, judge programs that run in the emulator.
#include "profiler/attention_check.hpp"

#include <gmock/gmock.h>

#include "codegen/compiler.hpp"
#include "emulator/attention_cases.hpp"
#include "emulator/host_check.hpp"
#include "emulator/host_run.hpp"
#include "profiler/check_kernels.hpp"
#include "support/text.hpp"

namespace convtune::emulator {
namespace {

auto runner_of(const HostProgram& program) {
  return [&program](std::vector<std::string>& tensors) { EXPECT_EQ(program.run(tensors, false), ""); };
}

TEST(AttentionCheck, AcceptsRightKernelsAndRejectsWrongOnes) {
  struct Edit {
    const char *right, *wrong;
    TestData data;
  };
  // For the sliced tensors, the bf16 ones with a mask, and the causal one.
  const std::vector<std::pair<size_t, std::vector<Edit>>> victims = {
      {0,
       {{"i % 2 >= room", "i % 2 + 1 >= room", TestData::normal},
        {"i % 2 >= room", "i % 2 > room", TestData::integers},
        {"column + own_column < columns", "column + own_column < columns + 8 * (query == 0)", TestData::normal}}},
      {2, {{"fmaf(score, P::scale,", "fmaf(score, P::scale * 1.02f,", TestData::normal}}},
      {6, {{"query + 1)", "query + 2)", TestData::normal}}}};
  const Device device = target_device("h100");
  const Specimens all = attention_cases(device);
  for (const auto& [index, edits] : victims) {
    const Specimen& one = all.at(index);
    SCOPED_TRACE(label_of_attention(one));
    const AttentionProblem& problem = *one.problem.as<AttentionProblem>();
    const Compilation for_gpu = compile(attention_check_source(problem), check_kernels_target(device));
    EXPECT_TRUE(for_gpu.ok()) << for_gpu.log;
    const HostCheck check(portable_attention_check_source(problem), checked_call_of(problem));
    const HostProgram sound(one.program());
    for (const TestData data : {TestData::normal, TestData::integers, TestData::ones}) {
      EXPECT_EQ(check.rejected_outputs(data, runner_of(sound)), 0);
    }
    for (const Edit& edit : edits) {
      Program program = one.program();
      program.source = replace_all(program.source, edit.right, edit.wrong);
      EXPECT_GT(check.rejected_outputs(edit.data, runner_of(HostProgram(program))), 0) << edit.wrong;
    }
  }
}

}  // namespace
}  // namespace convtune::emulator
