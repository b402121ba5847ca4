// Real exports, through real compilers.
#include <set>

#include "cli/program.hpp"
#include "codegen/compiler.hpp"
#include "space/samples.hpp"

namespace convtune {
namespace {

constexpr const char* kNvcc = "nvcc -std=c++17 -gencode=arch=compute_90a,code=sm_90a ";

TEST_F(Cli, TwentyExportsOfEveryFamilyCompileAsOneFile) {
  const std::vector<std::string> problems = {"2,64,16,16,64,3,1,1",
                                             "2,3,32,32,64,3,2,1",
                                             "2,64,16,16,64,7,1,3 --groups 64",
                                             "2,64,16,16,64,3,1,1 --groups 8",
                                             "2,64,16,16,64,3,1,1 --groups 64 --op wgrad",
                                             "1,64,1,2,64,1,1,0 --dtype s8"};
  std::set<std::string> families;
  for (const std::string& problem : problems) {
    for (const Json& candidate : printed("space --offline --shape " + problem)) {
      const std::string family = candidate.at("family");
      if (families.insert(family).second)
        succeed(fmt::format("search --offline --trials 2 --family {} --shape {}", family, problem));
    }
  }
  EXPECT_THAT(families, testing::UnorderedElementsAreArray(product_family_names()));

  const Json trials = printed("trials");
  std::string code;
  std::string launchers;
  for (size_t i = 0; i < 20; ++i) {
    succeed(
        fmt::format("export --extended --name layer{} --trial {}", i, trials.at(i % trials.size()).at("trial").dump()));
    const Json info = written("info.json");
    code += info.at("code").get<std::string>();
    launchers += info.value("launcher", "");
  }
  const Compilation by_nvrtc = compile(code, {"sm_90a", true});
  EXPECT_TRUE(by_nvrtc.ok()) << by_nvrtc.log;
  write_file_atomically(folder / "all.cu", code + launchers);
  const Outcome by_nvcc = run_shell(folder, fmt::format("{}-c all.cu", kNvcc));
  EXPECT_EQ(by_nvcc.code, 0) << by_nvcc.err;
}

TEST_F(Cli, TwoCudaExportsLinkIntoOneCProgram) {
  succeed("search --offline --trials 1 --shape 8,128,28,28,128,3,1,1 --layer one");
  succeed("search --offline --trials 1 --shape 1,5,9,9,7,3,1,1 --epilogue none --plain --layer two");
  succeed("export --format cuda --layer one --name one");
  succeed("export --format cuda --layer two --name two");
  write_file_atomically(folder / "main.c", R"(
#include "one.h"
#include "two.h"
int main(void) {
  return one(0, 0, 0, 0, 0, 0, 0) + two(0, 0, 0, 0, 0, 0, 0) + (int)(one_workspace_size() + two_workspace_size());
})");
  const Outcome build = run_shell(folder, fmt::format("nvcc -c main.c && {}main.o one.cu two.cu -lcuda", kNvcc));
  EXPECT_EQ(build.code, 0) << build.err;
}

}  // namespace
}  // namespace convtune
