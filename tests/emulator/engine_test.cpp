// Whole engines, as `compile --offline` builds them, with every kernel run in the emulator.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "compile/assembly.hpp"
#include "compile/untuned.hpp"
#include "compile/variants.hpp"
#include "emulator/emulated_engine.hpp"
#include "passes/agreement.hpp"
#include "passes/quantised_model.hpp"
#include "reference/interpreter.hpp"

namespace convtune::emulator {
namespace {

// It must agree with the interpreter, and stop doing so when its last step reads from the wrong place.
ModelPlan expect_right_engine(const ModelBuilder& model) {
  ModelPlan plan = compile_untuned(model, DataType::f16, /*offline=*/true);
  const std::vector<HostTensor> wanted = interpret(model.graph, model.inputs);
  EmulatedEngine engine;
  EXPECT_EQ(disagreement(engine.run(plan, model.inputs), wanted, DataType::f16), "");

  plan.workspace_bytes += 16;
  for (auto& [buffer, binding] : plan.steps.back().buffers) {
    if (binding.area == Binding::Area::workspace) binding.offset = binding.offset + 16;
  }
  EXPECT_NE(disagreement(engine.run(plan, model.inputs), wanted, DataType::f16), "");
  return plan;
}

TEST(EmulatedEngines, RunConvolutionsWithASplitAndAConcatenation) {
  ModelBuilder model;
  const ValueId first = model.silu(model.conv(model.input({1, 16, 6, 5}), 32, 1));
  const ValueId half = model.slice(first, 1, 16, 16);
  const ValueId joined = model.concat({first, model.add(model.conv(half, 16), half)});
  model.output(model.pool(Op::maximum, joined, 3, 2, 1));
  expect_right_engine(model);
}

auto has_kernel_with(const char* parameter) {
  return testing::Contains(testing::Field(&ModelPlan::Kernel::params, testing::HasSubstr(parameter)));
}

TEST(EmulatedEngines, RunBranchesSideBySide) {
  ModelBuilder model(1, DataType::f16);
  const ValueId x = model.relu(model.conv(model.input({1, 3, 8, 8}), 24, 3, 2));
  for (const i64 taps : {3, 2}) model.output(model.conv(x, 16, taps));
  EXPECT_THAT(expect_right_engine(model).kernels, has_kernel_with("beside_previous=1"));
}

// Merging the phases of a transposed layer copies its weights and biases, which an engine does in advance.
TEST(EmulatedEngines, RunOnWeightsThatWerePackedForTheirKernel) {
  ModelBuilder model(1, DataType::f16);
  const ValueId image = model.transposed(model.input({1, 5, 4, 16}), {0, 3, 1, 2});
  model.output(model.transposed(model.conv(model.upsampled(image), 8), {0, 2, 3, 1}));
  LoweredModel lowered = lower_model(model.graph, {}, {[](const ChainProblem& /*chain*/) { return false; }});
  const Device device = target_device("h100");
  const Problem problem = lowered.steps.at(0).problem;
  const Candidate merged =
      list_space(problem, device, {.families = {"mma"}, .pinned = parse_config("merge_phases=1")}).candidates.at(0);
  StepKernels kernels{std::vector<ModelPlan::Kernel>(1), {0}};
  kernels.kernels[0].family = merged.family;
  kernels.kernels[0].params = to_string(merged.config);
  CompileOptions options;
  options.search.executable = CONVTUNE_PROGRAM;
  SilentObserver observer;
  fit_kernels_to_model(lowered, kernels, KernelSupply(options, {device, std::nullopt}, 1, observer));
  const ModelPlan plan = assemble(lowered, kernels.kernels, kernels.of_step, pack_weights(lowered), device).plan;
  ASSERT_THAT(plan.kernels, has_kernel_with("prepacked=1"));
  EXPECT_EQ(plan.kernels[0].plan.launches.size() + 1, render_program(problem, device, merged).plan.launches.size());
  EXPECT_EQ(disagreement(EmulatedEngine().run(plan, model.inputs), interpret(model.graph, model.inputs), DataType::f16),
            "");
}

// Every level must be the interpreter's.
void expect_right_levels(DataType levels, i64 zero_point) {
  QuantisedBuilder model(1, levels);
  const ValueId stem = model.relu(model.layer(model.pair(model.input({1, 3, 8, 8}), 0x1p-5, zero_point), 32));
  const ValueId x = model.pair(model.pool(Op::maximum, stem, 3, 2, 1), 0x1p-5, -zero_point);
  const ValueId y = model.layer(x, 32, 1);
  const ValueId sum = model.add(levels == DataType::s8 ? model.pair(y, 0x1p-6, 5) : y, x);
  model.output(model.pair(model.relu(sum), 0x1p-4, zero_point));
  const ModelPlan plan = compile_untuned(model, DataType::f16, /*offline=*/true);
  const std::string fused = fmt::format("--dtype {0}.*--epilogue scale,bias,residual", to_string(levels));
  EXPECT_THAT(plan.kernels,
              testing::Contains(testing::Field(&ModelPlan::Kernel::problem, testing::ContainsRegex(fused))));
  EXPECT_EQ(disagreement(EmulatedEngine().run(plan, model.inputs), interpret(model.graph, model.inputs), DataType::f32),
            "");
}

TEST(EmulatedEngines, RunAResidualBlockInS8WithZeroPoints) { expect_right_levels(DataType::s8, -17); }
TEST(EmulatedEngines, RunAResidualBlockInE4m3) { expect_right_levels(DataType::e4m3, 0); }

TEST(EmulatedEngines, RunATransformerBlock) {
  ModelBuilder model(1, DataType::f16);
  const ValueId x = model.input({1, 20, 32});
  const ValueId normed = model.spelt_layer_norm(x, 2);
  const ValueId mixed = model.attention(normed, normed, normed, 1);
  model.output(model.add(model.gelu(model.linear(mixed, 32)), x));
  expect_right_engine(model);
}

}  // namespace
}  // namespace convtune::emulator
