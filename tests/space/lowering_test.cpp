#include "space/lowering.hpp"

#include <gmock/gmock.h>

#include "space/samples.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr Lowering kUnchanged{};
constexpr Lowering kFolded{.fold_patches = true};

Recipe recipe_of(const ProductProblem& problem, const std::string& family, const std::string& pins) {
  const Device h100 = target_device("h100");
  return lower(problem, h100, best_with(problem, h100, family, pins));
}

std::vector<std::string> suffixes(const Recipe& recipe) {
  std::vector<std::string> found;
  for (const Kernel& kernel : recipe.kernels) found.push_back(kernel.launch.suffix);
  return found;
}

Pointer pointer(const Kernel& kernel, const std::string& name) {
  for (const Argument& argument : kernel.launch.arguments) {
    if (argument.name != name) continue;
    const auto* map = std::get_if<TensorMap>(&argument.value);
    return map != nullptr ? map->base : std::get<Pointer>(argument.value);
  }
  throw std::runtime_error("the kernel has no argument " + name);
}

// The sizes that follow the batch: the core's grid and its tensor maps.
std::vector<i64> sizes_at(const Recipe& recipe, i64 batch) {
  const Launch& launch = core_of(recipe).launch;
  std::vector<i64> sizes;
  for (const Dim& blocks : launch.grid) sizes.push_back(blocks.at(batch));
  for (const Argument& argument : launch.arguments) {
    if (const auto* map = std::get_if<TensorMap>(&argument.value)) {
      for (const Dim& dim : map->dims) sizes.push_back(dim.at(batch));
    }
  }
  return sizes;
}

TEST(Lowering, IsOfferedOnlyWhereItApplies) {
  EXPECT_THAT(lowerings_of(layer("2,64,8,8,64,3,1,1")), ElementsAre(kUnchanged));
  EXPECT_THAT(lowerings_of(layer("2,30,8,8,30,3,1,1", {.groups = "30"})), ElementsAre(kUnchanged));
  EXPECT_THAT(lowerings_of(layer("2,20,8,8,64,3,1,1", {.groups = "2"})), Contains(Lowering{.pad_channels = 16}));
  EXPECT_THAT(lowerings_of(layer("2,8,16,16,64,4,4,0")), ElementsAre(kUnchanged, kFolded));
  for (const ProductProblem& problem :
       {layer("2,8,16,16,64,4,2,0"), layer("2,8,16,16,64,4,4,2"), layer("2,8,16,18,64,4,4,0"),
        layer("2,8,16,16,64,4,4,0", {.dilation = "2"}), layer("2,8,16,16,64,4,4,0", {.groups = "2"})}) {
    EXPECT_THAT(lowerings_of(problem), Not(Contains(kFolded))) << to_flags(problem);
  }
}

TEST(Lowering, MergesPhasesOnlyWhereASpoiltOutputWouldShow) {
  constexpr Lowering kMerged{.merge_phases = true};
  const auto offered = [](const char* shape, const char* dtype) {
    return lowerings_of(layer(shape, {.dtype = dtype, .out_dtype = "s8", .op = "dgrad"}));
  };
  EXPECT_THAT(offered("2,8,8,8,16,3,2,1", "f16"), Not(Contains(kMerged)));
  EXPECT_THAT(offered("2,8,8,8,16,3,2,1", "s8"), Contains(kMerged));
  EXPECT_THAT(offered("2,8,8,8,16,2,2,0", "f16"), Contains(kMerged));
}

TEST(Lowering, CopiesAreOfferedOnlyWhereTheyChangeALayout) {
  constexpr Lowering kRepacked{.repack = true};
  constexpr Lowering kMerged{.merge_phases = true};
  EXPECT_THAT(lowerings_of(layer("2,64,8,8,64,3,1,1", {.layout = "nchw"})), ElementsAre(kUnchanged, kRepacked));
  EXPECT_THAT(lowerings_of(layer("2,64,1,1,64,1,1,0", {.layout = "nchw"})), ElementsAre(kUnchanged));
  EXPECT_THAT(lowerings_of(gemm("64,64,64", {.trans_a = true})), ElementsAre(kUnchanged));
  EXPECT_THAT(lowerings_of(gemm("64,64,64", {.dtype = "s8"})), ElementsAre(kUnchanged, kRepacked));
  EXPECT_THAT(lowerings_of(layer("2,64,8,8,64,3,2,1", {.op = "dgrad"})), ElementsAre(kUnchanged));
  EXPECT_THAT(lowerings_of(layer("2,3,32,32,64,7,2,3", {.op = "dgrad"})), Contains(kMerged));
  EXPECT_THAT(lowerings_of(layer("2,64,8,8,64,4,2,0", {.op = "transposed"})), Contains(kMerged));
}

TEST(Lowering, StridedDataGradientsMultiplyNoMoreThanTheirLayers) {
  for (const char* shape : {"8,128,56,56,128,3,2,1", "8,256,56,56,512,1,2,0", "8,64,32,32,64,4,2,1",
                            "2,64,27,27,64,5,3,2", "2,64,8,16,16,64,3,2,1", "4,64,3000,64,8,4,2"}) {
    const double forward = layer(shape).flops();
    const ProductProblem problem = layer(shape, {.op = "dgrad"});
    for (const Lowering& lowering : lowerings_of(problem)) {
      EXPECT_LE(lowering.steps(problem).core.flops(), forward) << shape;
    }
    // That count takes each tap for one phase only, so the grid must cover each phase's outputs once and no more.
    const Recipe recipe = recipe_of(
        problem, "mma", "merge_phases=0,block_row_warps=1,block_col_warps=1,warp_row_tiles=1,warp_col_tiles=1");
    const Product core = kUnchanged.steps(problem).core;
    EXPECT_EQ(core.phases() * core.pixels() * core.group_filters(), problem.out_elements()) << shape;
    EXPECT_EQ(recipe.kernels.at(0).launch.grid[0].at(recipe.batch),
              core.phases() * ceil_div(core.pixels(), 16) * problem.channels / 16)
        << shape;
  }
}

TEST(Lowering, FoldedPatchesNeedNoCopy) {
  for (const ProductProblem& problem : {layer("2,3,12,20,5,4,4,0"), layer("2,3,13,20,5,4,4,0"),
                                        layer("3,2,6,9,5,2x3,2x3,0"), layer("2,5,7,8,3,3x2,1x2,1x0")}) {
    SCOPED_TRACE(to_flags(problem));
    ASSERT_THAT(lowerings_of(problem), Contains(kFolded));
    const Product core = kFolded.steps(problem).core;
    EXPECT_EQ(core.width().filter, 1);
    EXPECT_EQ(core.input.elements(), problem.a_elements());
    EXPECT_EQ(core.weights.elements(), problem.b_elements());
    EXPECT_EQ(core.output.elements(), problem.out_elements());
    EXPECT_EQ(core.flops(), problem.flops());
    const Recipe recipe = recipe_of(problem, "mma", "fold_patches=1,pad_channels=0,split_k=1");
    EXPECT_THAT(suffixes(recipe), ElementsAre(""));
    EXPECT_EQ(recipe.workspace_bytes, Dim{});
  }
}

TEST(Lowering, PaddingPointsTheCoresTensorMapsAtThePaddedCopies) {
  const Recipe recipe = recipe_of(layer("3,37,9,9,64,3,1,1"), "wgmma", "feed=tma,pad_channels=40");
  ASSERT_THAT(suffixes(recipe), ElementsAre("_repack", ""));
  const Kernel& padding = recipe.kernels[0];
  EXPECT_EQ(pointer(padding, "from_0").buffer, Buffer::a);
  EXPECT_EQ(pointer(padding, "from_1").buffer, Buffer::b);
  EXPECT_EQ(pointer(recipe.kernels[1], "input_map"), pointer(padding, "to_0"));
  EXPECT_EQ(pointer(recipe.kernels[1], "weight_map"), pointer(padding, "to_1"));
}

TEST(Lowering, SplitKAddsUpPartialSumsInASecondLaunch) {
  const ProductProblem problem = layer("3,64,9,9,50,3,1,1");
  const Recipe recipe = recipe_of(problem, "mma", "split_k=4");
  ASSERT_THAT(suffixes(recipe), ElementsAre("", "_add_partial_sums"));
  EXPECT_EQ(recipe.kernels[0].launch.grid[1].at(problem.batch), 4);
  EXPECT_EQ(pointer(recipe.kernels[0], "partial_sums"), pointer(recipe.kernels[1], "partial_sums"));
  EXPECT_EQ(pointer(recipe.kernels[1], "output").buffer, Buffer::out);
  EXPECT_GE(recipe.workspace_bytes.at(problem.batch), 4 * sizeof(float) * problem.out_elements());
}

TEST(Lowering, WorkspacePiecesAreAlignedAndDisjoint) {
  const ProductProblem problem = layer("3,5,9,12,7,3,3,0");
  for (const Lowering lowering : {Lowering{.pad_channels = 8}, Lowering{.fold_patches = true, .pad_channels = 16}}) {
    Config pins = parse_config("split_k=2,chunk=1,fold_patches=0");
    lowering.record_in(pins);
    const Recipe recipe = recipe_of(problem, "mma", to_string(pins));
    ASSERT_THAT(suffixes(recipe), ElementsAre("_repack", "", "_add_partial_sums"));
    const Product core = lowering.steps(problem).core;
    std::vector<std::pair<i64, i64>> pieces;
    for (const auto& [name, bytes] :
         {std::pair("input", 2 * core.input.elements()), std::pair("weights", 2 * core.weights.elements()),
          std::pair("partial_sums", 2 * 4 * core.output.elements())}) {
      const Pointer start = pointer(recipe.kernels[1], name);
      EXPECT_EQ(start.buffer, Buffer::workspace) << name;
      pieces.emplace_back(start.offset.at(recipe.batch), bytes);
    }
    std::sort(pieces.begin(), pieces.end());
    i64 used = 0;
    for (const auto& [offset, bytes] : pieces) {
      EXPECT_EQ(offset % 16, 0);
      EXPECT_GE(offset, used);
      used = offset + bytes;
    }
    EXPECT_LE(used, recipe.workspace_bytes.at(recipe.batch));
  }
}

TEST(Lowering, TheCoresSizesFollowTheBatch) {
  const Device h100 = target_device("h100");
  const ProductProblem patches = layer("2,3,32,32,64,4,4,0");
  const std::vector<std::tuple<ProductProblem, std::string, std::string>> cases = {
      {patches, "mma", "fold_patches=1,pad_channels=16,split_k=2"},
      {patches, "wgmma", "fold_patches=1,pad_channels=16,feed=tma,split_k=2"},
      {layer("2,128,9,9,64,3,1,1"), "halo", "feed=tma,split_k=2"},
      {layer("2,64,9,9,128,3,1,1", {.op = "dgrad"}), "wgmma", "feed=tma,split_k=2"},
      {layer("2,32,9,9,32,3,1,1", {.groups = "32"}), "depthwise", ""}};
  for (const auto& [problem, family, pins] : cases) {
    const Candidate candidate = best_with(problem, h100, family, pins);
    ProductProblem larger = problem;
    larger.batch = 77;
    const Recipe recipe = lower(problem, h100, candidate);
    EXPECT_EQ(sizes_at(recipe, larger.batch), sizes_at(lower(larger, h100, candidate), larger.batch)) << family;
    EXPECT_NE(sizes_at(recipe, larger.batch), sizes_at(recipe, problem.batch)) << family;
  }
}

TEST(Lowering, RefusesACandidateOfAnotherDeviceOrProblem) {
  const Device h100 = target_device("h100");
  const ProductProblem problem = layer("2,64,8,8,64,3,1,1");
  const auto error = [](const ProductProblem& other, const Device& device, const Candidate& candidate) {
    return error_of([&] { lower(other, device, candidate); });
  };
  const Candidate halo = best_with(problem, h100, "halo", "feed=tma,dependent_launch=0");
  EXPECT_THAT(error(problem, target_device("a100"), halo), HasSubstr("halo cannot take"));
  EXPECT_THAT(error(layer("2,64,8,8,64,3,2,1"), h100, halo), HasSubstr("stride"));

  Candidate mma = best_with(problem, h100, "mma", "dependent_launch=1");
  EXPECT_THAT(error(problem, target_device("a100"), mma), HasSubstr("mma cannot take"));
  mma.config.set("pad_channels", 8);
  EXPECT_THAT(error(problem, h100, mma), AllOf(HasSubstr("mma cannot take"), HasSubstr("pad_channels=8")));
}

}  // namespace
}  // namespace convtune
