#include "passes/ranged_model.hpp"

#include <gmock/gmock.h>

#include <iostream>

#include "codegen/compiler.hpp"
#include "compile/any_kernels.hpp"
#include "compile/first_use.hpp"
#include "compile/profile_sizes.hpp"
#include "compile/sample_inputs.hpp"
#include "compile/untuned.hpp"
#include "engine/engine_memory.hpp"
#include "gpu/devices.hpp"
#include "gpu_test.hpp"
#include "passes/agreement.hpp"
#include "reference/interpreter.hpp"

namespace convtune {
namespace {

TEST(ProfileSizes, AreTheGivenOnesAndFillWideGaps) {
  ModelBuilder model;
  const Size batch = model.ranged(1, 256, 256);
  model.output(model.input({batch, model.ranged(64, 64, 96, 32)}));
  std::vector<std::tuple<i64, i64, bool>> found;
  for (const auto& [values, is_tuned] : profile_sizes(model.graph.ranges(), model.graph[0].type.elements()))
    found.emplace_back(values.at("s0"), values.at("s1"), is_tuned);
  EXPECT_EQ(found,
            (decltype(found){
                {256, 64, true}, {1, 64, true}, {256, 96, true}, {64, 64, false}, {16, 64, false}, {4, 64, false}}));
  const auto sparing = profile_sizes(model.graph.ranges(), model.graph[0].type.elements(), NearEnds::guessed);
  EXPECT_EQ(std::ranges::count_if(sparing, &ProfileSizes::is_tuned), 2);
  EXPECT_EQ(sparing.at(1).values.at("s0"), 1);
  EXPECT_EQ(irregular_sizes(model.graph.ranges()), (SizeValues{{"s0", 9}, {"s1", 64}}));
}

TEST(ProfileSizes, InGapsAreAsRoundAsTheGivenOnes) {
  ModelBuilder model;
  model.output(model.input({model.ranged(48, 640, 640)}));
  EXPECT_EQ(profile_sizes(model.graph.ranges(), model.graph[0].type.elements()).at(3).values.at("s0"), 176);
}

TEST(ProfileSizes, LieCloserInANarrowRange) {
  ModelBuilder model;
  const Size height = model.ranged(32, 64, 128);
  model.output(model.input({height, model.ranged(32, 64, 128)}));
  std::vector<std::pair<i64, bool>> found;
  for (const auto& [values, is_tuned] :
       profile_sizes(model.graph.ranges(), model.graph[0].type.elements(), NearEnds::guessed))
    found.emplace_back(values.at("s1"), is_tuned);
  EXPECT_EQ(found, (decltype(found){{64, true}, {32, false}, {128, false}, {48, false}, {96, false}}));
}

TEST(ProfileSizes, ASampleIsCutAndRepeatedAlongTheAxesThatVary) {
  ModelBuilder model;
  const Size rows = model.ranged(1, 2, 9);
  model.input({rows, model.ranged(1, 3, 9)});
  const HostTensor given = real_tensor({2, 3}, DataType::f32, std::vector<double>{1, 2, 3, 4, 5, 6});
  EXPECT_EQ(resized_sample(model.graph, {given}, {{"s0", 3}, {"s1", 2}}).at(0).value().bytes,
            real_tensor({3, 2}, DataType::f32, std::vector<double>{1, 2, 4, 5, 1, 2}).bytes);
}

void compile_kernels(ModelPlan& plan, const Device& device) {
  for (ModelPlan::Kernel& kernel : plan.kernels) {
    const Compilation compilation = compile(kernel.source, compile_target(device));
    EXPECT_TRUE(compilation.ok()) << kernel.family << " " << kernel.params << "\n" << compilation.log;
    kernel.image = compilation.image;
  }
}

TEST(RangedModels, AnyKernelsCompile) {
  for (const std::uint64_t seed : model_seeds(3)) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    RandomRangedModel model(seed, 2);
    const Device device = target_device(seed % 3 == 0 ? "t4" : "h100");
    ModelPlan plan;
    EXPECT_NO_THROW(plan = plan_with_any_kernels(model, device));
    compile_kernels(plan, device);
  }
}

void expect_right_at_many_sizes(RandomRangedModel& model, const ModelPlan& plan) {
  const Engine engine(plan);
  for (int attempt = 0; attempt < 5; ++attempt) {
    const SizeValues sizes = model.sizes_to_try(attempt);
    const std::vector<HostTensor> inputs = model.inputs_at(sizes);
    EXPECT_EQ(disagreement(run_once(engine, inputs), interpret(with_sizes(model.graph, sizes), inputs), model.dtype),
              "")
        << to_string(inputs[0].type());
  }
}

class RangedModelsOnTheGpu : public GpuTest {};

TEST_F(RangedModelsOnTheGpu, CompileAndGiveTheInterpretersOutputs) {
  for (const std::uint64_t seed : model_seeds(4)) {
    std::cout << "seed " << seed << std::endl;  // before a hang or a fault
    RandomRangedModel model(seed);
    const ModelPlan plan = compile_untuned(model, model.dtype, false);
    EXPECT_TRUE(plan.verified);
    expect_right_at_many_sizes(model, plan);
  }
}

// A test for each seed, so that they compile side by side.
class RangedKernelsOnTheGpu : public GpuTest, public testing::WithParamInterface<std::uint64_t> {};

TEST_P(RangedKernelsOnTheGpu, ProductsAreRightWhicheverAxesVary) {
  for (const std::uint64_t seed : {2 * GetParam() - 1, 2 * GetParam()}) {
    RangedProduct product(seed, device());
    std::cout << product.label << std::endl;
    const Compilation compilation = compile(product.program.source, compile_target(device()));
    ASSERT_TRUE(compilation.ok()) << compilation.log;
    for (const int attempt : {0, 1, 2}) {
      const SizeValues sizes = product.sizes_to_try(attempt);
      const Problem problem = product.range.at(sizes);
      EXPECT_EQ(check_at_sizes(first_use_check(problem, {0, device()}), sizes)(product.program, compilation), "")
          << to_flags(problem);
    }
  }
}

TEST_P(RangedKernelsOnTheGpu, AModelIsRightWithAnyOfThem) {
  RandomRangedModel model(GetParam());
  ModelPlan plan = plan_with_any_kernels(model, device());
  for (const ModelPlan::Kernel& kernel : plan.kernels) std::cout << kernel.family << " " << kernel.params << std::endl;
  compile_kernels(plan, device());
  expect_right_at_many_sizes(model, plan);
}

INSTANTIATE_TEST_SUITE_P(Seed, RangedKernelsOnTheGpu, testing::ValuesIn(model_seeds(32)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace convtune
