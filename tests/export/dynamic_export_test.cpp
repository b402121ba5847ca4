#include <gtest/gtest.h>

#include "cli/shell.hpp"
#include "export/launcher.hpp"
#include "store/samples.hpp"

namespace convtune {
namespace {

Program bucket_program(i64 batch) {
  Launch launch;
  launch.grid[0] = Dim{batch};
  launch.arguments = {{"input", Pointer{Buffer::a}},
                      {"residual", Pointer{Buffer::residual}},
                      {"output", Pointer{Buffer::out}},
                      {"scratch", Pointer{Buffer::workspace}},
                      {"batch", Scalar{Dim::batch()}}};
  return {"void convtune_kernel() {}\n", {batch, {launch}, Dim{100 * batch}}, 90};
}

// An image has 6 bytes in `a` and 20 in `out`, so only every eighth is aligned. It prints batch/bucket for the launches
// at batches of 2 and 23, and then what three odd calls return.
std::string run_with_buckets(const std::vector<i64>& batches) {
  ExportedKernel kernel{
      "demo", parse_problem({.gemm = "1,10,3", .beta = "1"}), target_device("h100"), {}, bucket_program(1)};
  for (const i64 batch : batches) kernel.buckets.push_back({{}, bucket_program(batch)});
  const ScratchFolder folder;
  write_file_atomically(folder / "launcher.inc", render_code(kernel) + render_launcher(kernel));
  const Outcome run = run_shell(folder,
                                "nvcc -std=c++17 -x c++ -cudart none -DA_BYTES=6 -DOUT_BYTES=20 -I. -Xcompiler "
                                "-Wall,-Wextra,-Werror,-fsanitize=address '" CONVTUNE_SOURCE_DIR
                                "/tests/export/fake_buckets.inc' && ./a.out");
  return run.out + run.err;
}

TEST(DynamicLauncher, TakesTheSmallestBucketAndKeepsPiecesAligned) {
  EXPECT_EQ(run_with_buckets({1, 4, 11}), " 2/4 8/11 8/11 7/11 0 1 1");
}

TEST(DynamicLauncher, PassesPiecesThroughTheWorkspaceIfNoBucketCanKeepThemAligned) {
  EXPECT_EQ(run_with_buckets({3, 7}), " 2/3 7/7 7/7 7/7 2/3 0 1 1");
}

}  // namespace
}  // namespace convtune
