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

Recipe recipe_of(const Problem& problem, const std::string& family, const std::string& pins) {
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

// For each output pixel in turn, the input element that meets each weight of a filter; -1 in the padding.
std::vector<i64> im2col(const Problem& problem) {
  const Axis& h = problem.height();
  const Axis& w = problem.width();
  std::vector<i64> elements;
  for (i64 pixel = 0; pixel < problem.pixels(); ++pixel) {
    for (i64 k = 0; k < problem.depth(); ++k) {
      const i64 tap = k / problem.channels;
      const i64 y = pixel / w.output() % h.output() * h.stride + tap / w.filter * h.dilation - h.pad_begin;
      const i64 x = pixel % w.output() * w.stride + tap % w.filter * w.dilation - w.pad_begin;
      const i64 cell = (pixel / problem.image_pixels() * h.size + y) * w.size + x;
      const bool inside = y >= 0 && y < h.size && x >= 0 && x < w.size;
      elements.push_back(inside ? cell * problem.channels + k % problem.channels : -1);
    }
  }
  return elements;
}

// Every size of a recipe that may depend on the batch.
std::vector<i64> sizes_at(const Recipe& recipe, i64 batch) {
  std::vector<i64> sizes = {recipe.workspace_bytes.at(batch)};
  for (const Kernel& kernel : recipe.kernels) {
    for (const Size& blocks : kernel.launch.grid) sizes.push_back(blocks.at(batch));
    for (const Argument& argument : kernel.launch.arguments) {
      sizes.push_back(pointer(kernel, argument.name).offset.at(batch));
      if (const auto* map = std::get_if<TensorMap>(&argument.value)) {
        for (const Size& dim : map->dims) sizes.push_back(dim.at(batch));
      }
    }
  }
  return sizes;
}

TEST(Lowering, IsOfferedOnlyWhereItApplies) {
  EXPECT_THAT(lowerings_of(layer("2,64,8,8,64,3,1,1")), ElementsAre(kUnchanged));
  EXPECT_THAT(lowerings_of(layer("2,30,8,8,30,3,1,1", {.groups = "30"})), ElementsAre(kUnchanged));
  EXPECT_THAT(lowerings_of(layer("2,20,8,8,64,3,1,1", {.groups = "2"})), Contains(Lowering{.pad_channels = 16}));
  EXPECT_THAT(lowerings_of(layer("2,8,16,16,64,4,4,0")), ElementsAre(kUnchanged, kFolded));
  for (const Problem& problem :
       {layer("2,8,16,16,64,4,2,0"), layer("2,8,16,16,64,4,4,2"), layer("2,8,16,18,64,4,4,0"),
        layer("2,8,16,16,64,4,4,0", {.dilation = "2"}), layer("2,8,16,16,64,4,4,0", {.groups = "2"})}) {
    EXPECT_THAT(lowerings_of(problem), Not(Contains(kFolded))) << to_flags(problem);
  }
}

TEST(Lowering, FoldedPatchesAreTheSameProductsOfTheSameTensors) {
  for (const Problem& problem : {layer("2,3,12,20,5,4,4,0"), layer("2,3,13,20,5,4,4,0"), layer("3,2,6,9,5,2x3,2x3,0"),
                                 layer("2,5,7,8,3,3x2,1x2,1x0")}) {
    SCOPED_TRACE(to_flags(problem));
    ASSERT_THAT(lowerings_of(problem), Contains(kFolded));
    const Problem core = kFolded.core_problem(problem);
    EXPECT_EQ(core.width().filter, 1);
    EXPECT_EQ(core.input_elements(), problem.input_elements());
    EXPECT_EQ(core.weight_elements(), problem.weight_elements());
    EXPECT_EQ(core.output_elements(), problem.output_elements());
    EXPECT_EQ(core.flops(), problem.flops());
    EXPECT_EQ(im2col(core), im2col(problem));
    const Recipe recipe = recipe_of(problem, "mma", "fold_patches=1,pad_channels=0,split_k=1");
    EXPECT_THAT(suffixes(recipe), ElementsAre(""));
    EXPECT_EQ(recipe.workspace_bytes, Size{});
  }
}

TEST(Lowering, PaddingPointsTheCoresTensorMapsAtThePaddedCopies) {
  const Recipe recipe = recipe_of(layer("3,37,9,9,64,3,1,1"), "wgmma", "feed=tma,pad_channels=40");
  ASSERT_THAT(suffixes(recipe), ElementsAre("_pad_channels", ""));
  const Kernel& padding = recipe.kernels[0];
  EXPECT_EQ(pointer(padding, "input").buffer, Buffer::a);
  EXPECT_EQ(pointer(padding, "weights").buffer, Buffer::b);
  EXPECT_EQ(pointer(recipe.kernels[1], "input_map"), pointer(padding, "padded_input"));
  EXPECT_EQ(pointer(recipe.kernels[1], "weight_map"), pointer(padding, "padded_weights"));
}

TEST(Lowering, SplitKAddsUpPartialSumsInASecondLaunch) {
  const Problem problem = layer("3,64,9,9,50,3,1,1");
  const Recipe recipe = recipe_of(problem, "mma", "split_k=4");
  ASSERT_THAT(suffixes(recipe), ElementsAre("", "_add_partial_sums"));
  EXPECT_EQ(recipe.kernels[0].launch.grid[1].at(problem.batch), 4);
  EXPECT_EQ(pointer(recipe.kernels[0], "partial_sums"), pointer(recipe.kernels[1], "partial_sums"));
  EXPECT_EQ(pointer(recipe.kernels[1], "output").buffer, Buffer::out);
  EXPECT_GE(recipe.workspace_bytes.at(problem.batch), 4 * sizeof(float) * problem.output_elements());
}

TEST(Lowering, WorkspacePiecesAreAlignedAndDisjointAtAnyBatch) {
  for (const Lowering lowering : {Lowering{false, 8}, Lowering{true, 16}}) {
    Problem problem = layer("3,5,9,12,7,3,3,0");
    Config pins = parse_config("split_k=2,chunk=1");
    pins.set("fold_patches", lowering.fold_patches ? 1 : 0);
    lowering.record_in(pins);
    const Recipe recipe = recipe_of(problem, "mma", to_string(pins));
    ASSERT_THAT(suffixes(recipe), ElementsAre("_pad_channels", "", "_add_partial_sums"));
    for (const i64 batch : {1, 3, 1000}) {
      problem.batch = batch;
      const Problem core = lowering.core_problem(problem);
      std::vector<std::pair<i64, i64>> pieces;
      for (const auto& [name, bytes] :
           {std::pair("input", 2 * core.input_elements()), std::pair("weights", 2 * core.weight_elements()),
            std::pair("partial_sums", 2 * 4 * core.output_elements())}) {
        const Pointer start = pointer(recipe.kernels[1], name);
        EXPECT_EQ(start.buffer, Buffer::workspace) << name;
        pieces.emplace_back(start.offset.at(batch), bytes);
      }
      std::sort(pieces.begin(), pieces.end());
      i64 used = 0;
      for (const auto& [offset, bytes] : pieces) {
        EXPECT_EQ(offset % 16, 0);
        EXPECT_GE(offset, used);
        used = offset + bytes;
      }
      EXPECT_LE(used, recipe.workspace_bytes.at(batch));
    }
  }
}

TEST(Lowering, SizesFollowTheBatch) {
  const Device h100 = target_device("h100");
  const Problem patches = layer("2,3,32,32,64,4,4,0");
  const std::vector<std::tuple<Problem, std::string, std::string>> cases = {
      {patches, "mma", "fold_patches=1,pad_channels=16,split_k=2"},
      {patches, "wgmma", "fold_patches=1,pad_channels=16,feed=tma,split_k=2"},
      {layer("2,128,9,9,64,3,1,1"), "halo", "feed=tma,split_k=2"},
      {layer("2,32,9,9,32,3,1,1", {.groups = "32"}), "depthwise", ""}};
  for (const auto& [problem, family, pins] : cases) {
    const Candidate candidate = best_with(problem, h100, family, pins);
    Problem larger = problem;
    larger.batch = 77;
    const Recipe recipe = lower(problem, h100, candidate);
    EXPECT_EQ(sizes_at(recipe, larger.batch), sizes_at(lower(larger, h100, candidate), larger.batch)) << family;
    EXPECT_NE(sizes_at(recipe, larger.batch), sizes_at(recipe, problem.batch)) << family;
  }
}

TEST(Lowering, RefusesACandidateOfAnotherDeviceOrProblem) {
  const Device h100 = target_device("h100");
  const Problem problem = layer("2,64,8,8,64,3,1,1");
  const auto error = [](const Problem& other, const Device& device, const Candidate& candidate) {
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
