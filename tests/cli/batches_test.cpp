#include "cli/program.hpp"

namespace convtune {
namespace {

std::vector<int> bucket_sizes(const Json& info) {
  std::vector<int> sizes;
  for (const Json& bucket : info.value("buckets", Json::array())) sizes.push_back(bucket.at("batch"));
  return sizes;
}

TEST_F(Cli, BatchesAreTunedAsBucketsAndExportedAsOneFunction) {
  const std::string rest = ",64,8,8,64,3,1,1 ";
  const Json winners = printed("search --offline --topk 1 --shape 5" + rest + "--batches '8, 2,8,4'");
  ASSERT_EQ(winners.size(), 3);
  for (const Json& winner : winners) EXPECT_EQ(winner.at("params").at("dynamic_batch").dump(), "1");

  const auto exported = [&](const std::string& flags) {
    succeed("export --extended " + flags);
    const Json info = written("info.json");
    return std::pair(info.at("problem").at("batch").get<int>(), bucket_sizes(info));
  };
  using Sizes = std::vector<int>;
  EXPECT_EQ(exported(""), std::pair(8, Sizes{2, 4, 8}));
  EXPECT_EQ(exported("--batches 2,4"), std::pair(4, Sizes{2, 4}));
  EXPECT_EQ(exported("--shape 4" + rest), std::pair(4, Sizes{2, 4, 8}));
  EXPECT_EQ(exported("--batches 2,8 --shape 5" + rest), std::pair(8, Sizes{2, 8}));
  expect_refusal("export", "--extended or --format cuda", 1);
  expect_refusal("export --extended --batches 2,3", "--batches names 3");

  succeed("export --format cuda --name layer");
  write_file_atomically(folder / "main.c",
                        "#include \"layer.h\"\nint call(void) { return layer_dynamic(3, 0, 0, 0, 0, 0, 0, 0); }\n");
  const Outcome build = run_shell(folder,
                                  "nvcc -std=c++17 -gencode=arch=compute_90a,code=sm_90a -Werror all-warnings -shared "
                                  "-Xcompiler -fPIC layer.cu main.c -o liblayer.so && nm -D liblayer.so");
  EXPECT_THAT(build.out, testing::HasSubstr("T layer_dynamic")) << build.err;
}

TEST_F(Cli, BatchesAreRefusedWhereTheyCannotWork) {
  const std::string search = "search --offline --batches ";
  expect_refusal(search + "1,8 --shape 1,8,8,8,8,3,1,1 --op wgrad", "wgrad sums over the batch");
  expect_refusal(search + "1,8 --gemm 8,8,8 --trans-a", "with --trans-a");
  expect_refusal(search + "1,8 --gemm 8,8,8 --gemm-batch 2", "with --gemm-batch");
  expect_refusal(search + "1,8 --gemm 8,8,8 --plain", "--plain");
  expect_refusal(search + "1,8 --gemm 8,8,8 --config dynamic_batch=0", "Give one of them");
  for (const char* list : {"0", "1,,2", "8,x", "2147483648"}) {
    expect_refusal(search + list + " --gemm 8,8,8", "--batches has");
  }
  EXPECT_FALSE(std::filesystem::exists(folder / "nni.sqlite"));
}

}  // namespace
}  // namespace convtune
