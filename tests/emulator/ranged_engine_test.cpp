// Kernels that take their sizes at run time, in whole models.
#include <gtest/gtest.h>

#include "compile/any_kernels.hpp"
#include "compile/untuned.hpp"
#include "emulator/emulated_engine.hpp"
#include "passes/agreement.hpp"
#include "passes/ranged_model.hpp"
#include "plan/engine_file.hpp"
#include "reference/interpreter.hpp"

namespace convtune::emulator {
namespace {

void expect_right_at(ModelBuilder& model, const ModelPlan& plan, const std::vector<SizeValues>& all_sizes) {
  EmulatedEngine engine;
  for (const SizeValues& sizes : all_sizes) {
    const std::vector<HostTensor> inputs = model.inputs_at(sizes);
    EXPECT_EQ(disagreement(engine.run(plan, inputs), interpret(with_sizes(model.graph, sizes), inputs), model.dtype),
              "")
        << to_string(inputs[0].type());
  }
}

TEST(EmulatedRanges, EveryProfileOfAnEngineFileIsRight) {
  ModelBuilder model(1, DataType::f16);
  const Size batch = model.ranged(1, 2, 3);
  model.output(model.relu(model.conv(model.input({batch, 8, model.ranged(1, 5, 13), 3}), 8, 3, 2)));
  const ModelPlan plan = parse_engine_file(engine_file_bytes(compile_untuned(model, DataType::f16, /*offline=*/true)));
  ASSERT_EQ(plan.varying.profiles.size(), 3U);
  EXPECT_EQ(plan.weights.size(), 2U);  // the profiles share them
  expect_right_at(model, plan,
                  {{{"s0", 1}, {"s1", 1}}, {{"s0", 1}, {"s1", 3}}, {{"s0", 1}, {"s1", 12}}, {{"s0", 3}, {"s1", 11}}});
}

void expect_product_right(std::uint64_t seed, const SpaceOptions& options = {}) {
  const Device device = target_device("h100");
  RangedProduct product(seed, device, options);
  for (const int attempt : {0, 2}) {
    const SizeValues sizes = product.sizes_to_try(attempt);
    Case one{product.label, {}, device, product.program, product.range.at(sizes).product()};
    one.program.plan = at_sizes(one.program.plan, named_sizes(sizes));
    EXPECT_EQ(faults_on_the_host(one), "") << product.label << "\nat " << to_flags(one.problem);
  }
}

TEST(EmulatedRanges, ProductsAreRightWhicheverAxesVary) {
  for (const std::uint64_t seed : model_seeds(3)) expect_product_right(seed - 1);
}

TEST(EmulatedRanges, SpecialisedFamiliesTakeRangesToo) {
  for (const auto& [seed, family] :
       {std::pair(12, "gemv"), {13, "depthwise_wgrad"}, {14, "packed_mma"}, {31, "wgmma"}}) {
    SpaceOptions options;
    options.families = {family};
    expect_product_right(seed, options);
  }
}

TEST(EmulatedRanges, TheFirstLayerReadsPlanesOfAnyWidth) {
  ModelBuilder model(1, DataType::f16);
  const ValueId x = model.input({2, 3, 9, model.ranged(1, 40, 50)});
  model.output(model.pool(Op::maximum, model.conv(x, 16, 3, 2), 2, 2, 1));
  const Device device = target_device("h100");
  ModelPlan plan = plan_with_any_kernels(model, device);
  for (int attempt = 0; attempt < 20 && plan.kernels[0].family != "stem"; ++attempt)
    plan = plan_with_any_kernels(model, device);
  ASSERT_EQ(plan.kernels[0].family, "stem");
  EXPECT_NE(plan.kernels[0].problem.find("[planar"), std::string::npos);
  expect_right_at(model, plan, {{{"s0", 37}}, {{"s0", 48}}});
}

TEST(EmulatedRanges, AnInvertedResidualBlockAndItsGateAreFused) {
  for (const std::uint64_t seed : model_seeds(1)) {
    ModelBuilder model(seed, DataType::f16);
    const Size batch = model.ranged(1, 2, 3), height = model.ranged(1, 9, 20);
    const ValueId x = model.relu(model.conv(model.input({batch, 8, height, model.ranged(1, 6, 11)}), 16, 1));
    const ValueId wide = model.relu(model.conv(model.relu(x), 32, 1));
    model.output(x);
    model.output(model.conv(model.gated(model.silu(model.depthwise(wide, 1 + seed % 2))), 16, 1));
    const ModelPlan plan = plan_with_any_kernels(model, target_device("h100"));
    for (const char* family : {"inverted_residual", "chain_gemv"})
      EXPECT_EQ(std::ranges::count(plan.kernels, family, &ModelPlan::Kernel::family), 1) << family;
    expect_right_at(model, plan, {{{"s0", 1}, {"s1", 1}, {"s2", 2}}, {{"s0", 2}, {"s1", 19}, {"s2", 5}}});
  }
}

TEST(EmulatedRanges, RandomModelsAreRightWithAnyKernels) {
  for (const std::uint64_t seed : model_seeds(4)) {
    RandomRangedModel model(seed, 1);
    std::string kernels = fmt::format("seed {}", seed);
    try {
      const ModelPlan plan = plan_with_any_kernels(model, target_device(seed % 4 == 0 ? "a100" : "h100"));
      for (const ModelPlan::Kernel& kernel : plan.kernels)
        kernels += fmt::format("\n{} {}: {:.200}", kernel.family, kernel.params, kernel.problem);
      SCOPED_TRACE(kernels);
      expect_right_at(model, plan, {model.sizes_to_try(0), model.sizes_to_try(2), model.sizes_to_try(1)});
    } catch (const std::exception& error) {
      ADD_FAILURE() << kernels << "\n" << error.what();
    }
  }
}

}  // namespace
}  // namespace convtune::emulator
