#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "space/parameters.hpp"
#include "space/recipe.hpp"
#include "space/samples.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;

template <class Type>
Type through_json(const Type& value) {
  return Json::parse(Json(value).dump()).get<Type>();
}

LaunchPlan plan_of(const ProductProblem& problem, const std::string& family, const std::string& pins) {
  const Device h100 = target_device("h100");
  const Recipe recipe = lower(problem, h100, best_with(problem, h100, family, pins));
  LaunchPlan plan{recipe.batch, {}, recipe.workspace_bytes};
  for (const Kernel& kernel : recipe.kernels) plan.launches.push_back(kernel.launch);
  return plan;
}

TEST(LaunchPlan, IsPlainOnlyIfGridBlockAndPointersSuffice) {
  LaunchPlan plain;
  plain.launches.emplace_back().arguments = {{"input", Pointer{Buffer::a}}};
  EXPECT_TRUE(plain.is_plain());
  std::vector<LaunchPlan> extended(6, plain);
  extended[0].workspace_bytes = Dim::batch() * 4;
  extended[1].launches.emplace_back();
  extended[2].launches[0].dynamic_shared = true;
  extended[3].launches[0].dependent = true;
  extended[4].launches[0].arguments.push_back({"map", TensorMap{}});
  extended[5].launches[0].arguments.push_back({"batch", Scalar{}});
  for (const LaunchPlan& plan : extended) EXPECT_FALSE(plan.is_plain()) << Json(plan).dump();
}

TEST(LaunchPlan, RealPlansSurviveJson) {
  const ProductProblem problem = layer("8,37,20,24,64,3,1,0", {.pads = "0,1,2,3"});
  const std::vector<std::pair<LaunchPlan, std::string>> plans_and_keys = {
      {plan_of(problem, "wgmma", "feed=tma,multicast=weights,dependent_launch=1"), "\"lower_corner\""},
      {plan_of(problem, "halo", "feed=tma,split_k=1"), "\"box\""},
      {plan_of(problem, "mma", "split_k=2,pad_channels=40"), "\"workspace\""}};
  for (const auto& [plan, key] : plans_and_keys) {
    EXPECT_THAT(Json(plan).dump(), HasSubstr(key));
    EXPECT_TRUE(through_json(plan) == plan) << Json(plan).dump();
  }
}

TEST(LaunchPlan, FieldsThatRealPlansLeaveAtTheirDefaultsSurviveJsonToo) {
  LaunchPlan plan;
  Launch& launch = plan.launches.emplace_back();
  launch.dynamic_shared = true;
  launch.grid[2] = min(ceil_div(Dim::batch() * 2, 3) * 4 + 1, 5);
  launch.arguments = {{"batch", Scalar{Dim::batch()}},
                      {"map", TensorMap{.base = {Buffer::residual}, .element_bytes = 4, .l2_promotion_bytes = 0}}};
  EXPECT_TRUE(through_json(plan) == plan) << Json(plan).dump();

  Json damaged = plan;
  damaged["launches"][0]["arguments"][1]["tensor_map"]["base"]["buffer"] = "scratch";
  EXPECT_THAT(error_of([&] { damaged.get<LaunchPlan>(); }), HasSubstr("'scratch'"));
}

TEST(Config, ReadsNumbersAndWordsInTheirOrder) {
  const Config config = parse_config(" n = 64 ,feed=tma,,raster=-1,n=96");
  EXPECT_EQ(config.number("n"), 96);
  EXPECT_EQ(config.word("feed"), "tma");
  EXPECT_EQ(config.number_or("raster", 7), -1);
  EXPECT_EQ(config.number_or("stage", 7), 7);
  EXPECT_EQ(to_string(config), "n=96,feed=tma,raster=-1");
  EXPECT_EQ(Json(config).dump(), R"({"n":96,"feed":"tma","raster":-1})");
  EXPECT_TRUE(through_json(config) == config);
}

TEST(Config, ErrorsNameTheSetting) {
  for (const std::string setting : {"chunk", "chunk=", "=4", "chunk=4=2"}) {
    EXPECT_THAT(error_of([&] { parse_config("vec=8," + setting); }),
                AllOf(HasSubstr("'" + setting + "'"), HasSubstr("name=value")));
  }
  const Config config = parse_config("n=wide,feed=1");
  EXPECT_THAT(error_of([&] { config.number("n"); }), HasSubstr("'n' must be a whole number"));
  EXPECT_THAT(error_of([&] { config.word("feed"); }), HasSubstr("'feed' must be a word"));
  EXPECT_THAT(error_of([&] { config.number("stage"); }), HasSubstr("'stage'"));
}

TEST(Parameters, EveryCombinationOfAnNniSpaceIsVisitedOnce) {
  const std::vector<Parameter> parameters = parse_parameters(
      R"({"n": {"_type": "choice", "_value": [8, 16.0]}, "feed": {"_type": "choice", "_value": ["tma", "copy"]}})");
  std::vector<std::string> visited;
  for_each_config(parameters, [&](const Config& config) { visited.push_back(to_string(config)); });
  EXPECT_THAT(visited, ElementsAre("n=8,feed=tma", "n=8,feed=copy", "n=16,feed=tma", "n=16,feed=copy"));
  EXPECT_THAT(error_of([] { parse_parameters(R"({"n": {"_type": "choice", "_value": []}})"); }), HasSubstr("'n'"));
}

std::string values_of(const std::string& type, const std::string& list) {
  std::string text;
  const auto parameters = parse_parameters(R"({"n": {"_type": ")" + type + R"(", "_value": )" + list + "}}");
  for (const Value& value : parameters.at(0).values) text += to_string(value) + " ";
  return text;
}

TEST(Parameters, HaveTheValuesThatNniWouldDraw) {
  EXPECT_EQ(values_of("choice", R"([4, 4.0, "4", 8e0, true])"), "4 8 1 ");
  EXPECT_EQ(values_of("randint", "[1, 4.0]"), "1 2 3 ");
  EXPECT_EQ(values_of("quniform", "[2, 10, 5]"), "2 5 10 ");
  EXPECT_EQ(values_of("quniform", "[16, 64, 16]"), "16 32 48 64 ");
}

TEST(Parameters, BadOnesAreRefusedWithTheCause) {
  const auto refusal = [](const char* type, const char* list) { return error_of([&] { values_of(type, list); }); };
  EXPECT_THAT(refusal("loguniform", "[1, 2]"), HasSubstr(R"('n' has the _type "loguniform")"));
  EXPECT_THAT(refusal("choice", "[2.5]"), HasSubstr("2.5"));
  EXPECT_THAT(refusal("choice", "[1e30]"), HasSubstr("at most"));
  EXPECT_THAT(refusal("choice", R"([{"_name": "a"}])"), HasSubstr("nesting"));
  EXPECT_THAT(refusal("choice", "4"), HasSubstr("a list"));
  EXPECT_THAT(refusal("choice", "[4,]"), HasSubstr("line 1"));
  EXPECT_THAT(refusal("randint", "[2, 2]"), HasSubstr("upper bound"));
  EXPECT_THAT(refusal("randint", "[5]"), HasSubstr("[lower, upper]"));
  EXPECT_THAT(refusal("randint", "[0, 99999]"), HasSubstr("more than 10000"));
  EXPECT_THAT(refusal("quniform", "[1, 8, 0]"), HasSubstr("q > 0"));
  EXPECT_THAT(refusal("quniform", "[0, 10, 2.5]"), HasSubstr("2.5"));
  EXPECT_THAT(error_of([] { parse_parameters(R"({"n": 1, "n": 2})"); }), HasSubstr("twice"));
  EXPECT_THAT(error_of([] { parse_parameters("[]"); }), HasSubstr("no parameter"));
}

TEST(Device, EveryTargetLoadsAndSurvivesJson) {
  EXPECT_THAT(target_names(), IsSupersetOf({"h100", "h200", "a100", "l40s", "rtx4090", "t4"}));
  for (const std::string& target : target_names()) {
    const Device device = target_device(target);
    EXPECT_EQ(device.arch, device.hardware_arch) << target;
    EXPECT_LE(device.static_shared_limit(), device.shared_per_block) << target;
    EXPECT_LE(device.shared_per_block, device.shared_per_multiprocessor) << target;
    EXPECT_TRUE(through_json(device) == device) << target;
  }
  EXPECT_EQ(target_device("H100").arch_name(), "sm_90a");
  EXPECT_EQ(target_device("t4").arch_name(), "sm_75");
  EXPECT_THAT(error_of([] { target_device("v100"); }), AllOf(HasSubstr("'v100'"), HasSubstr("a100, h100")));
}

TEST(Device, AnOlderArchitectureLimitsTheCodeAndKeepsTheHardware) {
  const Device h100 = target_device("h100");
  const Device held = as_older_arch(h100, 75);
  EXPECT_NE(held.name, h100.name);
  EXPECT_EQ(held.arch_name(), "sm_75");
  EXPECT_EQ(held.shared_per_block, target_device("t4").shared_per_block);
  EXPECT_FALSE(held.has_async_copy() || held.has_dependent_launch() || held.has_wgmma());
  EXPECT_EQ(held.hardware_arch, 90);
  EXPECT_EQ(held.multiprocessors, h100.multiprocessors);
  EXPECT_TRUE(through_json(held) == held);
  EXPECT_TRUE(as_older_arch(h100, 90) == h100);
  EXPECT_THAT(error_of([] { as_older_arch(target_device("a100"), 90); }),
              AllOf(HasSubstr("cannot run sm_90"), HasSubstr("sm_75, sm_80")));
}

TEST(Device, TheRooflineIsTheSlowerOfArithmeticAndMemory) {
  const ProductProblem problem = layer("1,100,10,10,100,1,1,0", {.epilogue = "none"});  // 2 MFLOP and 60 kB
  Device device;
  device.tensor_tflops = 1;
  device.dram_gbps = 60;
  EXPECT_DOUBLE_EQ(roofline_us(problem, device), 2);
  device.dram_gbps = 6;
  EXPECT_DOUBLE_EQ(roofline_us(problem, device), 10);
}

}  // namespace
}  // namespace convtune
