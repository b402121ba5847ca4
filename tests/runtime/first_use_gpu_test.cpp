#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <future>
#include <vector>

#include "compile/selection.hpp"
#include "gpu/contexts.hpp"
#include "gpu/driver.hpp"
#include "gpu_test.hpp"
#include "runtime/auxiliary.hpp"
#include "runtime/convtune.h"
#include "runtime/problem_text.hpp"
#include "runtime/runnable.hpp"
#include "support/scratch.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// Each test has an empty cache, and problems of its own, so that its checks really run.
class FirstUse : public GpuTest {
 protected:
  FirstUse() { setenv("XDG_CACHE_HOME", cache_.path().c_str(), 1); }
  ~FirstUse() override {
    usual_cache_ ? setenv("XDG_CACHE_HOME", usual_cache_->c_str(), 1) : unsetenv("XDG_CACHE_HOME");
  }

  // The first guess must pass.
  static void expect_selected(const char* flags) {
    convtune_kernel* kernel = nullptr;
    ASSERT_EQ(convtune_select(nullptr, flags, 0, &kernel), CONVTUNE_OK) << convtune_last_error();
    EXPECT_THAT(convtune_kernel_choice(kernel)->origin, testing::Not(testing::HasSubstr("since")));
    convtune_release(kernel);
  }

  i64 verdicts_kept() const {
    i64 count = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(cache_ / "convtune/verdicts")) {
      count += entry.is_regular_file() ? 1 : 0;
    }
    return count;
  }

 private:
  const char* const variable_ = std::getenv("XDG_CACHE_HOME");
  const std::optional<std::string> usual_cache_ =
      variable_ != nullptr ? std::optional<std::string>(variable_) : std::nullopt;
  ScratchFolder cache_;
};

TEST_F(FirstUse, RejectsAWrongKernel) {
  const Problem problem = problem_from_text("--shape 2,16,9,9,16,3,1,1");
  const ProgramCheck check = first_use_check(problem, gpu_at(0));
  Program program = select_kernel(nullptr, problem, device(), check).program;
  program.source = replace_all(program.source, "value += terms.at[i].bias", "value -= terms.at[i].bias");
  EXPECT_THAT(check(program, compile(program.source, compile_target(device()))), testing::HasSubstr("wrong values"));
  EXPECT_EQ(verdicts_kept(), 2);
}

TEST_F(FirstUse, LeavesACaptureIntact) {
  const Stream stream;
  const DeviceMemory memory(4);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  driver().cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  stream.fill(memory.region(), 1);
  expect_selected("--shape 2,24,9,9,16,3,1,1");
  std::async(std::launch::async, expect_selected, "--shape 2,32,9,9,16,3,1,1").get();
  driver().cuStreamEndCapture(stream.get(), &graph);
  driver().cuGraphInstantiateWithFlags(&executable, graph, 0);
  driver().cuGraphLaunch(executable, stream.get());
  int filled = 0;
  stream.download(memory.region(), &filled);
  EXPECT_EQ(filled, 0x01010101);
  EXPECT_EQ(verdicts_kept(), 2);
  driver().cuGraphExecDestroy(executable);
  driver().cuGraphDestroy(graph);
}

TEST_F(FirstUse, LeavesThreadsWithoutAContext) {
  std::vector<std::future<CUcontext>> threads(4);
  for (std::future<CUcontext>& thread : threads) {
    thread = std::async(std::launch::async, [] {
      expect_selected("--shape 2,40,9,9,16,3,1,1");
      return current_context();
    });
  }
  for (std::future<CUcontext>& thread : threads) EXPECT_EQ(thread.get(), nullptr);
  EXPECT_EQ(verdicts_kept(), 1);
}

TEST_F(FirstUse, ChecksTensorsLargerThanTheFreeMemory) {
  const DeviceMemory hog(free_memory_bytes() - (i64{96} << 20));
  expect_selected("--shape 130,64,56,56,128,3,1,1");  // 150 MiB
  EXPECT_EQ(verdicts_kept(), 1);
}

TEST_F(FirstUse, PassesTheAuxiliaryKernels) {
  if (device().arch < 80) GTEST_SKIP() << "max_pool needs sm_80";
  for (const char* flags : {"--shape 8,64,112,112,1,3,2,1", "--shape 3,3,7,9,1,2,2,0 --dtype bf16",
                            "--shape 2,6,33,35,1,3,1,1 --dtype f32", "--shape 5,2048,7,7,1,1,1,0"}) {
    for (const char* name : {"max_pool", "average_pool", "to_nhwc"}) {
      convtune_kernel* kernel = nullptr;
      EXPECT_EQ(convtune_select_auxiliary(name, flags, 0, &kernel), CONVTUNE_OK) << convtune_last_error();
      convtune_release(kernel);
    }
  }
  EXPECT_EQ(verdicts_kept(), 12);
}

}  // namespace
}  // namespace convtune
