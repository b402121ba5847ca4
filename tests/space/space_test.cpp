#include "space/space.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "families/random_problems.hpp"
#include "space/family.hpp"
#include "space/launchable.hpp"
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

ProductProblem dense_layer() { return layer("32,64,56,56,64,3,1,1"); }

Space list_on_h100(const ProductProblem& problem, const SpaceOptions& options = {}) {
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

// Every candidate can be launched and is what it says.
void expect_launchable(const ProductProblem& problem, const Device& device, const Space& space) {
  SCOPED_TRACE(to_flags(problem) + " on " + device.name);
  for (const Candidate& candidate : space.candidates) {
    ASSERT_EQ(misfit(problem, device, candidate), "") << candidate.family << " " << to_string(candidate.config);
  }
}

// And one of them suits any compiler.
void expect_usable(const ProductProblem& problem, const Device& device, const SpaceOptions& options) {
  const Space space = list_space(problem, device, options);
  expect_launchable(problem, device, space);
  const auto is_portable = [](const Candidate& one) {
    return one.plain && one.shared_bytes <= Device::kPortableSharedBytes;
  };
  EXPECT_TRUE(std::any_of(space.candidates.begin(), space.candidates.end(), is_portable))
      << to_flags(problem) << " on " << device.name;
}

TEST(Space, OrdinaryLayersHaveHundredsOfDistinctCandidatesInPredictedOrder) {
  const std::vector<std::pair<ProductProblem, Names>> layers = {
      {dense_layer(), {"mma", "wgmma", "halo"}},
      {layer("1,1024,14,14,256,1,1,0"), {"mma", "wgmma"}},
      {layer("64,3,224,224,64,7,2,3"), {"mma", "stem"}},
      {layer("32,96,56,56,96,7,1,3", {.groups = "96"}), {"mma", "depthwise"}},
      {layer("32,128,56,56,128,3,1,1", {.groups = "32"}), {"mma", "grouped"}},
      {layer("32,128,56,56,128,3,2,1", {.op = "dgrad"}), {"mma", "wgmma"}},
      {layer("32,96,56,56,96,7,1,3", {.groups = "96", .op = "wgrad"}), {"mma", "depthwise_wgrad"}},
      {gemm("1,4096,4096"), {"mma", "wgmma", "gemv"}}};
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
    EXPECT_THAT(accounted_for, testing::UnorderedElementsAreArray(product_family_names())) << target;
  }
}

TEST(Space, OnlyHopperRunsTheWgmmaFamilies) {
  EXPECT_EQ(families_on(target_device("h100")), family_names());
  EXPECT_THAT(families_on(target_device("t4")),
              ElementsAre("mma", "depthwise", "depthwise_mma", "grouped", "depthwise_wgrad", "gemv", "packed_mma",
                          "map", "reduce", "attention_mma", "chain_gemv", "inverted_residual"));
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
  const ProductProblem tiny = layer("1,8,2,2,8,1,1,0");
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
  EXPECT_THAT(list_on_h100(dense_layer(), only("mma", "chunk=2,stage=99")).rejections,
              testing::Contains(testing::Field(&Rejection::reason, HasSubstr("range, probably stage=99, whose"))));
}

TEST(Space, EveryCandidateFitsItsDevice) {
  const std::vector<ProductProblem> problems = {dense_layer(),
                                                layer("1,512,7,7,2048,3,2,1"),
                                                layer("16,3,224,224,96,4,4,0"),
                                                layer("2,38,65,33,21,3,1,0", {.dilation = "2", .pads = "0,3,1,2"}),
                                                layer("1,64,300,300,64,3,9,130"),
                                                layer("32,96,56,56,96,7,1,3", {.groups = "96"}),
                                                layer("32,128,56,56,128,3,2,1", {.groups = "4"})};
  for (const std::string& target : target_names()) {
    for (const ProductProblem& problem : problems) expect_usable(problem, target_device(target), {});
  }
}

SpaceOptions few_of_each(SpaceOptions options = {}) {
  options.shortlist = 4;
  return options;
}

// Each target gets other problems, with every pair of operation and type that it has.
TEST(Space, EveryOperationAndTypeFitsEveryTarget) {
  unsigned seed = 0;
  for (const std::string& target : target_names()) {
    const Device device = target_device(target);
    for (const ProductProblem& problem : random_problems(55, ++seed)) {
      if (has_types(device, problem)) expect_usable(problem, device, few_of_each());
    }
  }
}

TEST(Space, WindowsOfThreeAxesUseTmaOnlyWhileTheirCornersFitFiveBits) {
  const SpaceOptions options = few_of_each(only("wgmma", "feed=tma"));
  for (const char* op : {"fprop", "wgrad"}) {
    for (const auto& [shape, fits] :
         {std::pair("2,64,8,8,8,64,3,1,1x16x1", true), std::pair("2,64,8,8,8,64,3,1,1x17x1", false),
          std::pair("2,64,8,8,64,3,1,17", true)}) {
      const ProductProblem problem = layer(shape, {.op = op});
      EXPECT_EQ(!list_on_h100(problem, options).candidates.empty(), fits) << to_flags(problem);
      expect_launchable(problem, target_device("h100"), list_on_h100(problem, options));
    }
  }
}

TEST(Space, MmaTakesEveryProblemOnEveryTarget) {
  std::vector<ProductProblem> problems;
  for (ProductProblem huge : random_problems(15, 2)) {
    const i64 factor = ceil_div(i64{3} << 30, std::max(huge.a_elements(), huge.out_elements()));
    huge.batch = std::min<i64>(huge.batch * factor, kMostBlocks);
    check(huge);
    problems.push_back(huge);
  }
  for (const char* shape : {"1,1,1,1,1,1,1,0", "1,1,1,1,1,31,1,15", "1,3,50000,50000,2,3,1,1",
                            "1,65536,1,1,65536,1,1,0", "1,1,1,2000000000,1,1x9,1,0", "2,8,500,500,8,101,100,0"}) {
    problems.push_back(layer(shape));
  }
  for (const std::string& target : target_names()) {
    const Device device = target_device(target);
    for (const ProductProblem& problem : problems) {
      if (has_types(device, problem)) expect_usable(problem, device, few_of_each(only("mma")));
    }
  }
}

TEST(Space, ATypeThatTheGpuLacksIsRefusedWithTheReason) {
  const auto error = [](const char* target, const ProblemFlags& flags) {
    return error_of([&] { list_space(layer("1,32,4,4,32,1,1,0", flags), target_device(target), only("mma")); });
  };
  EXPECT_THAT(error("t4", {.dtype = "bf16"}), AllOf(HasSubstr("bf16 needs sm_80"), HasSubstr("is sm_75")));
  EXPECT_THAT(error("t4", {.dtype = "tf32"}), AllOf(HasSubstr("tf32 needs sm_80"), HasSubstr("such as f32")));
  EXPECT_THAT(error("a100", {.dtype = "e4m3"}), AllOf(HasSubstr("e4m3 needs sm_89"), HasSubstr("is sm_80")));
  EXPECT_THAT(error("a100", {.out_dtype = "e5m2"}), HasSubstr("e5m2 needs sm_89"));

  const ProductProblem problem = layer("1,32,4,4,32,1,1,0", {.dtype = "e4m3"});
  const Candidate candidate = best_with(problem, target_device("l40s"), "mma");
  EXPECT_THAT(error_of([&] { lower(problem, target_device("a100"), candidate); }), HasSubstr("needs sm_89"));
  for (const char* type : {"f16", "f32", "s8"})
    EXPECT_TRUE(has_types(target_device("t4"), gemm("8,8,8", {.dtype = type})));
}

TEST(UserSpace, IsListedWholeAndChoosesItsFamilies) {
  SpaceOptions options;
  options.shortlist = 1;
  options.pinned =
      parse_config("block_row_warps=2,block_col_warps=2,warp_row_tiles=1,warp_col_tiles=1,chunk=2,stage=2");
  options.user_space = {{"vec", {1, 2, 8}}, {"use_async", {0, 1}}, {"raster", {0, 64, -1}}, {"stage", {3, 4}}};
  const Space space = list_on_h100(dense_layer(), options);
  EXPECT_THAT(families_in(space), ElementsAre("mma"));
  EXPECT_THAT(values_in(space, "stage"), ElementsAre("2"));
  EXPECT_EQ(space.candidates.size(), 3 * 2 * 2 * 2);  // less raster -1; with dependent launch and without
  options.user_space.push_back({"dependent_launch", {0}});
  EXPECT_EQ(list_on_h100(dense_layer(), options).candidates.size(), 3 * 2 * 2);
}

TEST(UserSpace, ChoosesAmongLowerings) {
  SpaceOptions options = only("mma", "block_row_warps=2,block_col_warps=2,warp_row_tiles=1,warp_col_tiles=1");
  options.user_space = {{"pad_channels", {0, 8}}};
  EXPECT_THAT(values_in(list_on_h100(layer("8,3,32,32,64,3,1,1"), options), "pad_channels"),
              ElementsAre("8", "absent"));
}

TEST(UserSpace, IsRefusedIfMisspeltOrTooLarge) {
  const auto refusal = [](const std::vector<Parameter>& parameters) {
    SpaceOptions options;
    options.user_space = parameters;
    return error_of([&] { list_on_h100(dense_layer(), options); });
  };
  EXPECT_THAT(refusal({{"chunks", {1}}}), HasSubstr("did you mean 'chunk'?"));
  EXPECT_THAT(refusal({{"chunk", {1, "two"}}}), HasSubstr("'two'"));
  const std::vector<Value> many(1000, 1);
  EXPECT_THAT(refusal({{"chunk", many}, {"stage", many}}), HasSubstr("more than 10000000 combinations"));
}

TEST(Explanation, RepeatsThePredictionAndNamesTheTermsOfEveryFamily) {
  const Device device = target_device("h100");
  SpaceOptions options;
  options.shortlist = 4;
  Names families;
  ProblemFlags depthwise, grouped, wgrad;
  depthwise.groups = wgrad.groups = "64";
  grouped.groups = "8";
  wgrad.op = "wgrad";
  const std::string shape = "8,64,28,28,64,3,1,1";
  for (const ProductProblem& problem :
       {layer("8,3,64,64,64,3,1,1"), layer(shape), layer("8,64,28,28,64,7,1,3", depthwise), layer(shape, grouped),
        layer(shape, wgrad), gemm("1,64,8192")}) {
    for (const Candidate& candidate : list_space(problem, device, options).candidates) {
      SCOPED_TRACE(candidate.family + " " + to_string(candidate.config));
      families.insert(candidate.family);
      const Prediction terms = explain(problem, device, candidate);
      EXPECT_DOUBLE_EQ(terms.us, candidate.predicted_us);
      EXPECT_GE(std::min(terms.waves, terms.resident_blocks), 1);
      const double products = terms.tensor + terms.arithmetic + (candidate.family == "grouped" ? terms.shared : 0);
      for (const double cycles : {products, terms.dram}) {
        EXPECT_GT(cycles, 0);
        EXPECT_LT(cycles / device.clock_ghz / 1e3, terms.us);
      }
      const Recipe recipe = lower(problem, device, candidate);
      EXPECT_EQ(terms.added_us > 0, recipe.kernels.size() > 1);
      i64 most = 0;
      for (const Kernel& kernel : recipe.kernels) most = std::max(most, kernel.launch.shared_bytes);
      EXPECT_EQ(most_shared_bytes(problem, device, candidate), most);
    }
  }
  EXPECT_EQ(families.size(), product_family_names().size());
}

}  // namespace
}  // namespace convtune
