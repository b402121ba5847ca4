#include <bit>
#include <thread>
#include <vector>

#include "gpu/driver.hpp"
#include "gpu_test.hpp"
#include "runtime/convtune.h"

namespace convtune {
namespace {

// C = A B in f32, on small whole numbers, so that every sum is exact.
class CApi : public GpuTest {
 protected:
  static constexpr int kSize = 48;
  static constexpr i64 kBytes = i64{4} * kSize * kSize;

  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    ASSERT_EQ(convtune_select(nullptr, "--gemm 48,48,48 --dtype f32", CONVTUNE_CURRENT_DEVICE, &kernel_), CONVTUNE_OK)
        << convtune_last_error();
    stream_.emplace();
    for (DeviceMemory* memory : {&a_, &b_, &out_}) *memory = DeviceMemory(kBytes);
    workspace_ = DeviceMemory(static_cast<i64>(convtune_workspace_size(kernel_)));
    stream_->upload(values(5).data(), a_.region());
    stream_->upload(values(7).data(), b_.region());
    stream_->fill(out_.region(), 0xFF);
    stream_->synchronize();
  }

  void TearDown() override { convtune_release(kernel_); }

  static std::vector<float> values(int period) {
    std::vector<float> matrix(kBytes / 4);
    for (int i = 0; i < kSize * kSize; ++i) matrix[i] = static_cast<float>(i % period - 2);
    return matrix;
  }

  convtune_status launch(CUdeviceptr offset = 0) const {
    const auto at = [&](const DeviceMemory& memory) { return std::bit_cast<void*>(memory.address() + offset); };
    return convtune_launch(kernel_, at(a_), at(b_), nullptr, nullptr, at(out_), at(workspace_), stream_->get());
  }

  void expect_product() const {
    const std::vector<float> a = values(5);
    const std::vector<float> b = values(7);
    std::vector<float> expected(a.size());
    for (int i = 0; i < kSize * kSize; ++i) {
      for (int k = 0; k < kSize; ++k) expected[i] += a[i / kSize * kSize + k] * b[k * kSize + i % kSize];
    }
    std::vector<float> found(a.size());
    stream_->download(out_.region(), found.data());
    EXPECT_EQ(found, expected);
  }

  convtune_kernel* kernel_ = nullptr;
  std::optional<Stream> stream_;
  DeviceMemory a_, b_, out_, workspace_;
};

TEST_F(CApi, LaunchesAGuessFromAThreadWithNoContext) {
  EXPECT_TRUE(convtune_kernel_choice(kernel_)->guess);
  EXPECT_EQ(launch(4), CONVTUNE_BAD_INPUT);
  std::thread([&] { EXPECT_EQ(launch(), CONVTUNE_OK) << convtune_last_error(); }).join();
  expect_product();
}

TEST_F(CApi, EvenTheFirstLaunchCanBeCaptured) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  driver().cuStreamBeginCapture(stream_->get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_EQ(launch(), CONVTUNE_OK) << convtune_last_error();
  driver().cuStreamEndCapture(stream_->get(), &graph);
  driver().cuGraphInstantiateWithFlags(&executable, graph, 0);
  driver().cuGraphLaunch(executable, stream_->get());
  expect_product();
  driver().cuGraphExecDestroy(executable);
  driver().cuGraphDestroy(graph);
}

}  // namespace
}  // namespace convtune
