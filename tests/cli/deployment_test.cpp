// From a search to a registry, and from that to what real compilers build.
#include "cli/program.hpp"

namespace convtune {
namespace {

TEST_F(Cli, ARegistryOfTwoGpusComesBackTheSameAndGivesALibraryThatBuilds) {
  write_file_atomically(folder / "net.csv", "name,N,C,H,W,F,K,S,P\nl1.a,2,64,8,8,64,1,1,0\nl1.b,2,64,8,8,64,1,1,0\n");
  succeed("search --offline --trials 1 --workload net.csv --family wgmma --batches 2 --db h100.sqlite");
  succeed("search --offline --trials 1 --workload net.csv --target t4 --db t4.sqlite");
  expect_refusal("merge h100.sqlite net.csv --db both.sqlite", "neither a database nor a registry");
  expect_refusal("merge h100.sqlite absent --db both.sqlite", "no file 'absent'");
  EXPECT_FALSE(exists(folder / "both.sqlite"));
  EXPECT_EQ(printed("merge h100.sqlite t4.sqlite --db both.sqlite").at("new_searches").dump(), "2");
  succeed("export --format registry --db both.sqlite");
  succeed("merge registry.json --db back.sqlite");
  EXPECT_EQ(succeed("export --format registry --db back.sqlite -o -").out, read_file(folder / "registry.json"));
  EXPECT_EQ(printed("merge registry.json both.sqlite --db both.sqlite").at("new_trials").dump(), "0");
  EXPECT_EQ(printed("best --db registry.json").size(), 2);

  expect_refusal("export --format library --db registry.json -o .", "not an exported library");
  succeed("export --format library --db registry.json --name net");
  succeed("export --format library --db registry.json --name net");
  write_file_atomically(folder / "main.c", R"(
#include "net.h"
int main(void) {
  return net_l1_a(0, 0, 0, 0, 0, 0, 0) + net_l1_b_dynamic(5, 0, 0, 0, 0, 0, 0, 0) + (int)net_l1_b_workspace_size();
})");
  const Outcome build = run_shell(folder,
                                  "cmake -S net -B built && cmake --build built --verbose && "
                                  "cc main.c -Inet/include built/libnet.so -Wl,--allow-shlib-undefined");
  ASSERT_EQ(build.code, 0) << build.out << build.err;
  EXPECT_THAT(build.out, testing::ContainsRegex("code=sm_90a [^\n]*H100"));
  EXPECT_THAT(build.out, testing::ContainsRegex("code=compute_75 [^\n]*T4"));
}

TEST_F(Cli, AProfilerAndAnNnfusionGroupCompile) {
  succeed("search --offline --trials 1 --shape 1,8,6,6,8,3,1,1 --epilogue bias,residual --plain");
  succeed("export --format profiler --name compare -o check.cu");
  const Outcome profiler = run_shell(folder, "eval \"$(sed -n 's|^// Build: ||p' check.cu)\"");
  EXPECT_EQ(profiler.code, 0) << profiler.err;
  EXPECT_EQ(profiler.err, "");
  EXPECT_TRUE(exists(folder / "compare_profiler"));

  // Cut up and put together again as NNFusion does.
  succeed("export --format nnfusion --name Group0");
  const std::string code = written("Group0.json").at("code");
  const size_t signature = code.find("__global__");
  const size_t body = code.find('{', signature) + 1;
  EXPECT_EQ(code.find("extern \"C\""), std::string::npos);
  write_file_atomically(
      folder / "group.cu",
      fmt::format(
          "#include <cuda_fp16.h>\n{}extern \"C\" {}{}}}\nvoid (*typed)(half*, half*, half*, half*, half*) = Group0;\n",
          code.substr(0, signature), code.substr(signature, body - signature),
          code.substr(body, code.rfind('}') - 1 - body)));
  const Outcome group = run_shell(folder, "nvcc -std=c++17 -arch=sm_90a -ptx group.cu");
  EXPECT_EQ(group.code, 0) << group.err;
}

}  // namespace
}  // namespace convtune
