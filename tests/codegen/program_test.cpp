#include "codegen/program.hpp"

#include <gmock/gmock.h>

#include <set>

#include "codegen/compiler.hpp"
#include "codegen/source_library.hpp"
#include "space/samples.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr std::string_view kEntry = "extern \"C\" __global__";
constexpr const char* kNineParameters =
    "block_row_warps=2,block_col_warps=2,warp_row_tiles=2,warp_col_tiles=2,chunk=2,stage=2,use_async=1,raster=0,vec=8";

Problem dense_layer() { return layer("8,64,20,20,256,3,1,1"); }

Program rendered(const Problem& problem, const std::string& family, const std::string& pins = "") {
  const Device h100 = target_device("h100");
  return render_program(problem, h100, best_with(problem, h100, family, pins));
}

Program mma_with(const std::string& change, const Problem& problem = dense_layer()) {
  return render_program(problem, target_device("a100"), {"mma", parse_config(kNineParameters + ("," + change))});
}

std::vector<Program> one_of_each_kind() {
  return {rendered(layer("2,37,9,9,64,3,1,1"), "mma", "split_k=2,pad_channels=40"),
          rendered(dense_layer(), "wgmma", "feed=tma"),
          rendered(dense_layer(), "halo", "feed=copy"),
          rendered(layer("2,3,32,32,64,7,2,3"), "stem"),
          rendered(layer("2,32,9,9,32,3,1,1", {.groups = "32"}), "depthwise"),
          rendered(layer("2,32,9,9,32,3,1,1", {.groups = "8"}), "grouped"),
          rendered(layer("2,32,9,9,32,3,1,1", {.groups = "32", .op = "wgrad"}), "depthwise_wgrad"),
          rendered(gemm("2,64,4096", {.dtype = "s8"}), "gemv"),
          rendered(layer("2,64,9,9,64,3,1,1", {.dtype = "e4m3", .layout = "nchw"}), "wgmma", "feed=tma")};
}

// The first line of each kernel.
std::vector<std::string> entries_of(const std::string& source) {
  std::vector<std::string> lines = split(source, '\n');
  std::erase_if(lines, [](const std::string& line) { return line.find("__global__") == std::string::npos; });
  return lines;
}

TEST(Program, HasNoIncludeMacroOrPlaceholder) {
  for (const Program& program : one_of_each_kind()) {
    for (const std::string& line : split(program.source, '\n')) {
      ASSERT_THAT(line, AnyOf(Not(HasSubstr("#")), HasSubstr("#pragma unroll")));
      ASSERT_THAT(line, Not(HasSubstr("$")));
    }
  }
}

TEST(Program, HasAKernelForEachLaunchAndEndsWithTheLast) {
  for (const Program& program : one_of_each_kind()) {
    const std::vector<std::string> entries = entries_of(program.source);
    ASSERT_EQ(entries.size(), program.plan.launches.size());
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const std::string name = std::string(kProgramName) + program.plan.launches[i].suffix;
      EXPECT_THAT(entries[i], AllOf(StartsWith(std::string(kEntry)), HasSubstr(" " + name + "(")));
    }
    EXPECT_EQ(program.source.find("\n}", program.source.rfind(kEntry)), program.source.size() - 3);
  }
}

// The buffers of a plain kernel's arguments, once its source is seen to take them under the same names.
std::vector<Buffer> plain_arguments(const Problem& problem, const std::string& family) {
  SpaceOptions options = only(family);
  options.plain_only = true;
  options.shortlist = 1;
  const Device h100 = target_device("h100");
  const Program program = render_program(problem, h100, list_space(problem, h100, options).candidates.at(0));
  std::vector<Buffer> buffers;
  std::size_t place = program.source.rfind(kEntry);
  for (const Argument& argument : program.plan.launches.at(0).arguments) {
    buffers.push_back(std::get<Pointer>(argument.value).buffer);
    place = program.source.find("void* " + argument.name, place);
    EXPECT_NE(place, std::string::npos) << family << " " << argument.name;
  }
  return buffers;
}

TEST(Program, APlainKernelTakesBiasOperandsResidualAndOutput) {
  using enum Buffer;
  const std::string shape = "8,64,20,20,256,3,1,1";
  EXPECT_THAT(plain_arguments(layer(shape), "mma"), ElementsAre(bias, a, b, out));
  EXPECT_THAT(plain_arguments(layer(shape, {.epilogue = "relu"}), "mma"), ElementsAre(a, b, out));
  EXPECT_THAT(plain_arguments(layer(shape, {.epilogue = "scale"}), "mma"), ElementsAre(bias, a, b, out));
  for (const char* family : {"mma", "wgmma", "halo"}) {
    EXPECT_THAT(plain_arguments(layer(shape, {.epilogue = "bias,residual"}), family),
                ElementsAre(bias, a, b, residual, out));
  }
  EXPECT_THAT(plain_arguments(gemm("2,64,64", {.beta = "1"}), "gemv"), ElementsAre(a, b, residual, out));
}

// Inside the kernel the two change places.
TEST(Program, APlainWeightGradientTakesXAndThenDy) {
  using enum Buffer;
  const std::string shape = "8,64,20,20,64,3,1,1";
  for (const char* family : {"mma", "wgmma"}) {
    EXPECT_THAT(plain_arguments(layer(shape, {.op = "wgrad"}), family), ElementsAre(a, b, out));
  }
  EXPECT_THAT(plain_arguments(layer(shape, {.groups = "64", .epilogue = "residual", .op = "wgrad"}), "depthwise_wgrad"),
              ElementsAre(a, b, residual, out));
}

TEST(Program, HoldsOnlyWhatItUses) {
  const auto has_tma = AnyOf(HasSubstr("cp.async.bulk.tensor"), HasSubstr("TensorMap"));
  const auto has_wgmma = HasSubstr("wgmma.mma_async");
  const auto has_mma = HasSubstr("mma.sync.aligned");
  EXPECT_THAT(mma_with("").source, AllOf(has_mma, Not(has_wgmma), Not(has_tma), Not(HasSubstr("mbarrier."))));
  EXPECT_THAT(rendered(dense_layer(), "wgmma", "feed=tma").source, AllOf(has_wgmma, has_tma, Not(has_mma)));
  for (const char* family : {"wgmma", "halo"}) {
    const Program plain = rendered(dense_layer(), family, "feed=copy,dependent_launch=0");
    EXPECT_TRUE(plain.plan.is_plain());
    EXPECT_THAT(plain.source, AllOf(has_wgmma, Not(has_tma), Not(HasSubstr("extern __shared__"))));
  }
  EXPECT_THAT(rendered(layer("2,32,9,9,32,3,1,1", {.groups = "32"}), "depthwise").source,
              Not(AnyOf(has_mma, has_wgmma, has_tma)));
}

TEST(Program, EachOfTheNineMmaParametersChangesTheMachineCode) {
  const auto cubin = [](const std::string& change) {
    return compile(mma_with(change).source, {.arch_name = "sm_80"}).image;
  };
  const std::string unchanged = cubin("");
  ASSERT_TRUE(cubin("") == unchanged);
  std::set<std::string> cubins = {"", unchanged};
  for (const char* change : {"block_row_warps=1", "block_col_warps=1", "warp_row_tiles=1", "warp_col_tiles=1",
                             "chunk=1", "stage=3", "use_async=0", "raster=2", "vec=4"}) {
    EXPECT_TRUE(cubins.insert(cubin(change)).second) << change;
  }
  EXPECT_THAT(mma_with("block_row_warps=4").plan.launches.at(0).block, ElementsAre(32, 4, 2));
  EXPECT_TRUE(mma_with("stage=0") == mma_with("stage=1"));
}

TEST(Program, IndicesAreWideOnlyForHugeTensors) {
  EXPECT_THAT(mma_with("").source, HasSubstr("using Index = int;"));
  for (const char* shape : {"1024,32,256,256,1,1,1,0", "1024,1,256,256,32,1,1,0", "1,65536,1,1,32768,1,1,0"}) {
    for (const char* op : {"fprop", "dgrad", "wgrad"}) {
      EXPECT_THAT(mma_with("", layer(shape, {.op = op})).source, HasSubstr("using Index = long long;")) << shape << op;
    }
  }
  EXPECT_THAT(mma_with("", layer("60,128,513,513,128,3,2,0")).source, HasSubstr("using Index = int;"));
}

TEST(Program, RenamingReachesEveryGlobalName) {
  const Program program = mma_with("split_k=2");
  const std::string first = renamed(program.source, "first");
  EXPECT_THAT(first, Not(HasSubstr(std::string(kProgramName))));
  EXPECT_THAT(entries_of(first), ElementsAre(HasSubstr(" first("), HasSubstr(" first_add_partial_sums(")));
  const Compilation together = compile(first + renamed(program.source, "second"), {.arch_name = "sm_80"});
  EXPECT_TRUE(together.ok()) << together.log;
}

TEST(Program, TheHashFollowsTheSourceAndThePlan) {
  const Program program = mma_with("");
  EXPECT_EQ(program_hash(mma_with("")), program_hash(program));
  std::vector<Program> changed(4, program);
  changed[0].source += ' ';
  changed[1].plan.launches[0].grid[0] = 1000;
  changed[2].plan.launches[0].dependent = true;
  changed[3].plan.workspace_bytes = 16;
  std::set<std::string> hashes = {program_hash(program)};
  for (const Program& other : changed) EXPECT_TRUE(hashes.insert(program_hash(other)).second);
}

TEST(SourceLibrary, AHeaderThatIsReachedTwiceAppearsOnceAndFirst) {
  const std::vector<std::string> types = declarations_of({"common/types.cuh"});
  const std::vector<std::string> all = declarations_of({"mma/kernel.cuh", "common/types.cuh"});
  ASSERT_GT(all.size(), types.size());
  EXPECT_EQ(std::vector(all.begin(), all.begin() + std::ssize(types)), types);
  EXPECT_EQ(std::set(all.begin(), all.end()).size(), all.size());
  EXPECT_THAT(all, Each(Not(HasSubstr("#include"))));
}

TEST(SourceLibrary, KeepsWhatTheRootNeedsThroughOthersInOrder) {
  const std::vector<std::string> parts = {"// Of a warp.\ninline constexpr int kLanes = 32;\n",
                                          "using Unused = int;\n",
                                          "template <int kCount>\nstruct alignas(8) Row {\n  int at[kLanes];\n};\n",
                                          "int first(Row<1> row) { return row.at[0]; }\n",
                                          "int run() {\n  return first({});\n}\n",
                                          "int later() { return run(); }\n"};
  EXPECT_EQ(needed_by("run", parts), parts[0] + '\n' + parts[2] + '\n' + parts[3] + '\n' + parts[4] + '\n');
  EXPECT_EQ(needed_by("kLanes", parts), parts[0] + '\n');
  EXPECT_EQ(needed_by("absent", parts), "");
}

TEST(SourceLibrary, CommentsMembersAndLongerWordsAreNotUses) {
  const std::vector<std::string> parts = {"int load();\n", "int store();\n", "int wait();\n",
                                          "void run() {\n  ring.load();  // then store()\n  wait_for_all();\n}\n"};
  EXPECT_EQ(needed_by("run", parts), parts[3] + '\n');
}

}  // namespace
}  // namespace convtune
