#include "space/space.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "space/lowering.hpp"
#include "space/samples.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;

using Names = std::set<std::string>;

Problem dense_layer() { return layer("32,64,56,56,64,3,1,1"); }

Space list_on_h100(const Problem& problem, const SpaceOptions& options = {}) {
  return list_space(problem, target_device("h100"), options);
}

Names families_in(const Space& space) {
  Names families;
  for (const Candidate& candidate : space.candidates) families.insert(candidate.family);
  return families;
}

Names values_in(const Space& space, const std::string& parameter) {
  Names values;
  for (const Candidate& candidate : space.candidates) {
    const Value* value = candidate.config.find(parameter);
    values.insert(value != nullptr ? to_string(*value) : "absent");
  }
  return values;
}

// The limits that cuda.h gives for encoding a tensor map.
bool driver_encodes(const TensorMap& map, i64 batch) {
  const auto all_between = [](const std::vector<i64>& values, i64 least, i64 most) {
    return std::all_of(values.begin(), values.end(), [&](i64 value) { return value >= least && value <= most; });
  };
  for (const Size& dim : map.dims) {
    if (dim.at(batch) < 1 || dim.at(batch) > i64{1} << 32) return false;
  }
  for (const i64 stride : map.byte_strides) {
    if (stride % 16 != 0 || stride >= i64{1} << 40) return false;
  }
  const i64 row_bytes = map.element_bytes * (map.im2col ? map.im2col->channels : map.box.front());
  const bool extent_fits = map.im2col
                               ? all_between(map.im2col->lower_corner, -128, 127) &&
                                     all_between(map.im2col->upper_corner, -128, 127) && map.im2col->pixels <= 1024
                               : all_between(map.box, 1, 256);
  return extent_fits && all_between(map.element_strides, 1, 8) && map.base.offset.at(batch) % 16 == 0 &&
         row_bytes % 16 == 0 && (map.swizzle_bytes == 0 || row_bytes <= map.swizzle_bytes);
}

// What the device would refuse in the launch, or nothing.
std::string misfit(const Launch& launch, i64 batch, const Device& device) {
  const i64 threads = launch.block[0] * launch.block[1] * launch.block[2];
  if (threads < 32 || threads > 1024) return "threads";
  const i64 shared_limit = launch.dynamic_shared ? device.shared_per_block : device.static_shared_limit();
  if (launch.shared_bytes < 0 || launch.shared_bytes > shared_limit) return "shared memory";
  if (launch.dynamic_shared && launch.shared_bytes <= device.static_shared_limit()) return "needlessly dynamic";
  for (int axis = 0; axis < 3; ++axis) {
    const i64 blocks = launch.grid[axis].at(batch);
    if (blocks < 1 || blocks > (axis == 0 ? kMostBlocks : 65535)) return "grid";
  }
  if (launch.cluster > (device.arch >= 90 ? 8 : 1) || launch.grid[0].at(batch) % launch.cluster != 0) return "cluster";
  if (launch.dependent && !device.has_dependent_launch()) return "dependent launch";
  for (const Argument& argument : launch.arguments) {
    const auto* map = std::get_if<TensorMap>(&argument.value);
    if (map != nullptr && (device.arch < 90 || !driver_encodes(*map, batch))) return argument.name;
  }
  return "";
}

// Every candidate can be launched and is what it says, and one of them suits any compiler.
void expect_usable(const Problem& problem, const Device& device, const SpaceOptions& options) {
  SCOPED_TRACE(to_flags(problem) + " on " + device.name);
  bool has_portable = false;
  for (const Candidate& candidate : list_space(problem, device, options).candidates) {
    SCOPED_TRACE(candidate.family + " " + to_string(candidate.config));
    const Recipe recipe = lower(problem, device, candidate);
    LaunchPlan plan{problem.batch, {}, recipe.workspace_bytes};
    for (const Kernel& kernel : recipe.kernels) {
      ASSERT_EQ(misfit(kernel.launch, problem.batch, device), "");
      const i64 threads = kernel.launch.block[0] * kernel.launch.block[1] * kernel.launch.block[2];
      ASSERT_GE(kernel.resident_blocks, 1);
      ASSERT_LE(kernel.resident_blocks * threads, device.threads_per_multiprocessor);
      plan.launches.push_back(kernel.launch);
    }
    ASSERT_EQ(candidate.plain, plan.is_plain());
    ASSERT_EQ(candidate.shared_bytes, plan.most_shared_bytes());
    ASSERT_TRUE(std::isfinite(candidate.predicted_us) && candidate.predicted_us > 0) << candidate.predicted_us;
    has_portable = has_portable || (candidate.plain && candidate.shared_bytes <= Device::kPortableSharedBytes);
  }
  EXPECT_TRUE(has_portable);
}

TEST(Space, OrdinaryLayersHaveHundredsOfDistinctCandidatesInPredictedOrder) {
  const std::vector<std::pair<Problem, Names>> layers = {
      {dense_layer(), {"mma", "wgmma", "halo"}},
      {layer("1,1024,14,14,256,1,1,0"), {"mma", "wgmma"}},
      {layer("64,3,224,224,64,7,2,3"), {"mma", "stem"}},
      {layer("32,96,56,56,96,7,1,3", {.groups = "96"}), {"mma", "depthwise"}},
      {layer("32,128,56,56,128,3,1,1", {.groups = "32"}), {"mma", "grouped"}}};
  for (const auto& [problem, families] : layers) {
    SCOPED_TRACE(to_flags(problem));
    const Space space = list_on_h100(problem);
    EXPECT_GE(space.candidates.size(), 200);
    EXPECT_LT(space.candidates.size(), 2000);
    EXPECT_THAT(families_in(space), IsSupersetOf(families));
    Names distinct;
    double slowest_yet = 0;
    for (const Candidate& candidate : space.candidates) {
      ASSERT_TRUE(distinct.insert(candidate.family + to_string(candidate.config)).second);
      ASSERT_GE(candidate.predicted_us, slowest_yet);
      slowest_yet = candidate.predicted_us;
    }
  }
}

TEST(Space, EveryRejectionHasAReasonAndEveryAbsentFamilyARejection) {
  for (const char* target : {"h100", "t4"}) {
    const Space space = list_space(dense_layer(), target_device(target), {});
    Names accounted_for = families_in(space);
    Names reasons;
    for (const Rejection& rejection : space.rejections) {
      EXPECT_THAT(rejection.reason, HasSubstr(" "));
      EXPECT_GT(rejection.count, 0) << rejection.reason;
      EXPECT_TRUE(reasons.insert(rejection.family + rejection.reason).second) << rejection.reason;
      accounted_for.insert(rejection.family);
    }
    EXPECT_THAT(accounted_for, testing::UnorderedElementsAreArray(family_names())) << target;
  }
}

TEST(Space, OnlyHopperRunsTheWgmmaFamilies) {
  EXPECT_EQ(families_on(target_device("h100")), family_names());
  EXPECT_THAT(families_on(target_device("t4")), ElementsAre("mma", "depthwise", "grouped"));
  EXPECT_THAT(families_in(list_space(dense_layer(), target_device("a100"), {})), ElementsAre("mma"));
}

TEST(Space, CanBeNarrowedToFamilies) {
  SpaceOptions options;
  options.families = {"wgmma", "mma"};
  EXPECT_THAT(families_in(list_on_h100(dense_layer(), options)), ElementsAre("mma", "wgmma"));
  EXPECT_THAT(error_of([] { list_on_h100(dense_layer(), only("winograd")); }),
              AllOf(HasSubstr("'winograd'"), HasSubstr("mma, wgmma")));
}

TEST(Space, CanBeNarrowedToPlainKernels) {
  SpaceOptions options;
  options.plain_only = true;
  const Space space = list_on_h100(layer("32,36,56,56,64,3,1,1"), options);
  EXPECT_THAT(families_in(space), IsSupersetOf({"mma", "wgmma", "halo"}));
  for (const Candidate& candidate : space.candidates) ASSERT_TRUE(candidate.plain) << to_string(candidate.config);
}

TEST(Space, DependentLaunchIsOfferedWhereItExistsUnlessSwitchedOff) {
  SpaceOptions options = only("mma");
  EXPECT_THAT(values_in(list_on_h100(dense_layer(), options), "dependent_launch"), ElementsAre("0", "1"));
  EXPECT_THAT(values_in(list_space(dense_layer(), target_device("a100"), options), "dependent_launch"),
              ElementsAre("0"));
  options = only("wgmma");
  options.dependent_launch = false;
  const Space space = list_on_h100(dense_layer(), options);
  EXPECT_THAT(values_in(space, "dependent_launch"), ElementsAre("0"));
  EXPECT_THAT(values_in(space, "feed"), Contains("tma"));
}

TEST(Space, PinsHoldEvenForValuesThatTheSpaceFileLacks) {
  SpaceOptions options;
  options.pinned = parse_config("chunk=3,vec=2,dependent_launch=1");
  const Space space = list_on_h100(dense_layer(), options);
  EXPECT_THAT(families_in(space), ElementsAre("mma"));
  EXPECT_THAT(values_in(space, "chunk"), ElementsAre("3"));
  EXPECT_THAT(values_in(space, "vec"), ElementsAre("2"));
  EXPECT_THAT(values_in(space, "dependent_launch"), ElementsAre("1"));
  EXPECT_GT(values_in(space, "warp_row_tiles").size(), 1);
}

TEST(Space, AWastefulPinIsListedAndAnImpossibleOneIsExplained) {
  const Problem tiny = layer("1,8,2,2,8,1,1,0");
  EXPECT_THAT(families_in(list_on_h100(tiny, only("mma", "block_row_warps=8,warp_row_tiles=4"))), ElementsAre("mma"));
  for (const char* pins : {"block_row_warps=8,block_col_warps=8", "chunk=0", "use_async=1", "dependent_launch=1"}) {
    const Space space = list_space(tiny, target_device("t4"), only("mma", pins));
    EXPECT_THAT(families_in(space), IsEmpty()) << pins;
    EXPECT_THAT(space.rejections, Not(IsEmpty())) << pins;
  }
}

TEST(Space, ABadPinIsAnErrorThatSuggestsTheCure) {
  const auto error = [](const char* family, const char* pins) {
    return error_of([&] { list_on_h100(dense_layer(), only(family, pins)); });
  };
  EXPECT_THAT(error("mma", "chunks=2"), AllOf(HasSubstr("'chunks'"), HasSubstr("did you mean 'chunk'")));
  EXPECT_THAT(error("mma", "temperature=2"), AllOf(HasSubstr("'temperature'"), Not(HasSubstr("did you mean"))));
  EXPECT_THAT(error("mma", "chunk=deep"), HasSubstr("'chunk' must be a whole number"));
  EXPECT_THAT(error("wgmma", "feed=dma"), AllOf(HasSubstr("'dma'"), HasSubstr("tma")));
}

TEST(Space, EveryCandidateFitsItsDevice) {
  const std::vector<Problem> problems = {dense_layer(),
                                         layer("1,512,7,7,2048,3,2,1"),
                                         layer("16,3,224,224,96,4,4,0"),
                                         layer("2,38,65,33,21,3,1,0", {.dilation = "2", .pads = "0,3,1,2"}),
                                         layer("1,64,300,300,64,3,9,130"),
                                         layer("32,96,56,56,96,7,1,3", {.groups = "96"}),
                                         layer("32,128,56,56,128,3,2,1", {.groups = "4"})};
  for (const std::string& target : target_names()) {
    for (const Problem& problem : problems) expect_usable(problem, target_device(target), {});
  }
}

TEST(Space, MmaTakesEveryProblemOnEveryTarget) {
  std::vector<Problem> problems = random_problems(42, 1);
  for (Problem huge : random_problems(14, 2)) {
    huge.batch *= ceil_div(i64{3} << 30, std::max(huge.input_elements(), huge.output_elements()));
    problems.push_back(huge);
  }
  for (const char* shape : {"1,1,1,1,1,1,1,0", "1,1,1,1,1,31,1,15", "1,3,50000,50000,2,3,1,1",
                            "1,65536,1,1,65536,1,1,0", "1,1,1,2000000000,1,1x9,1,0", "2,8,500,500,8,101,100,0"}) {
    problems.push_back(layer(shape));
  }
  SpaceOptions options = only("mma");
  options.shortlist = 4;
  for (const std::string& target : target_names()) {
    for (const Problem& problem : problems) expect_usable(problem, target_device(target), options);
  }
}

}  // namespace
}  // namespace convtune
