#include "codegen/compiler.hpp"

#include <gmock/gmock.h>

namespace convtune {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kSource = R"(extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; })";

TEST(Compiler, MakesACubinAndReportsItsRegisters) {
  const Compilation compilation = compile(kSource, compile_target(target_device("h100")));
  EXPECT_THAT(compilation.image, StartsWith("\177ELF"));
  EXPECT_GT(compilation.usage.registers, 0);
  EXPECT_FALSE(compilation.usage.handicapped());
}

TEST(Compiler, MakesPtxForAGpuThatRunsOlderCode) {
  const Compilation compilation = compile(kSource, compile_target(as_older_arch(target_device("h100"), 75)));
  EXPECT_THAT(compilation.image, HasSubstr(".target sm_75"));
  EXPECT_GT(compilation.usage.registers, 0);
}

TEST(Compiler, GivesTheFirstError) {
  const Compilation compilation = compile("\n__global__ void f() { missing(); }", {.arch_name = "sm_80"});
  EXPECT_FALSE(compilation.ok());
  EXPECT_THAT(compilation.first_error(), HasSubstr("(2): error: identifier \"missing\""));
  EXPECT_THAT(compile(kSource, {.arch_name = "sm_7"}).first_error(), HasSubstr("architecture"));
}

TEST(Compiler, ReportsTheWorstOfSeveralKernels) {
  const KernelUsage usage = parse_usage(
      "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized due to "
      "insufficient register resources for the wgmma pipeline in the function 'a'\n"
      "ptxas         .     56 bytes stack frame, 52 bytes spill stores, 96 bytes spill loads\n"
      "ptxas info    : Used 168 registers, used 2 barriers\n"
      "ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
      "ptxas info    : Used 24 registers, used 0 barriers\n");
  EXPECT_EQ(usage.registers, 168);
  EXPECT_EQ(usage.spilled_bytes, 52);
  EXPECT_TRUE(usage.serialised);
}

}  // namespace
}  // namespace convtune
