#include "codegen/compiler.hpp"

#include <gmock/gmock.h>

#include "codegen/compile_pool.hpp"
#include "support/files.hpp"
#include "support/scratch.hpp"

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

class Cache : public testing::Test {
 protected:
  std::vector<std::filesystem::path> entries() const {
    std::vector<std::filesystem::path> paths;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path())) {
      if (entry.is_regular_file()) paths.push_back(entry.path());
    }
    return paths;
  }

  ScratchFolder folder;
  CompileTarget target{.arch_name = "sm_80"};
};

TEST_F(Cache, GivesAPoolWhatWasCompiledBeforeWithoutAWorker) {
  const CubinCache cache(folder.path());
  const Compilation compiled = compile(kSource, target);
  cache.keep(kSource, target, compiled);
  CompilePool pool("/bin/false", 1, Seconds(5), cache);
  pool.submit(0, kSource, target);
  const Compilation found = pool.next(Seconds(10)).value().compilation;
  EXPECT_EQ(found.image, compiled.image);
  EXPECT_EQ(found.usage.registers, compiled.usage.registers);

  EXPECT_FALSE(cache.find(std::string(kSource) + " ", target));
  EXPECT_FALSE(cache.find(kSource, {.arch_name = "sm_75"}));
  EXPECT_FALSE(cache.find(kSource, {.arch_name = "sm_80", .ptx = true}));
}

TEST_F(Cache, KeepsNoFailureAndReplacesADamagedEntry) {
  const CubinCache cache(folder.path());
  cache.keep("source", target, {"", "error", {}});
  EXPECT_TRUE(entries().empty());
  const Compilation good{std::string("image\0bytes", 11), "log", {}};
  cache.keep("source", target, good);
  const std::filesystem::path path = entries().at(0);
  const std::string whole = read_file(path);
  for (const std::string& damaged :
       {std::string(), whole.substr(0, 20), whole.substr(0, whole.size() - 1), whole + "x"}) {
    write_file_atomically(path, damaged);
    EXPECT_FALSE(cache.find("source", target));
    cache.keep("source", target, good);
    EXPECT_EQ(cache.find("source", target).value().image, good.image);
  }
}

TEST_F(Cache, StaysWithinItsLimitByDroppingWhatWasUsedLongestAgo) {
  constexpr i64 kLimit = i64{1} << 20;
  const CubinCache cache(folder.path(), kLimit);
  const Compilation kernel{std::string(1000, 'x'), "", {}};
  cache.keep("in use", target, kernel);
  for (int i = 0; i < 3000; ++i) {
    cache.keep(std::to_string(i), target, kernel);
    ASSERT_TRUE(cache.find("in use", target));
  }
  i64 bytes = 0;
  for (const std::filesystem::path& path : entries()) bytes += static_cast<i64>(file_size(path));
  EXPECT_LE(bytes, kLimit);
  EXPECT_GT(bytes, kLimit / 2);
  EXPECT_TRUE(cache.find("2999", target));
}

TEST_F(Cache, ThatCannotBeWrittenIsOnlyEmpty) {
  write_file_atomically(folder / "file", "");
  const CubinCache cache(folder / "file");
  cache.keep("source", target, {"image", "", {}});
  EXPECT_FALSE(cache.find("source", target));
}

}  // namespace
}  // namespace convtune
