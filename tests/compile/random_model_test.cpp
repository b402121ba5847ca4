#include <gtest/gtest.h>

#include "compile/untuned.hpp"
#include "engine/engine.hpp"
#include "gpu_test.hpp"
#include "passes/agreement.hpp"
#include "passes/quantised_model.hpp"
#include "passes/random_model.hpp"
#include "plan/model_check.hpp"
#include "profiler/tensors.hpp"
#include "reference/interpreter.hpp"

namespace convtune {
namespace {

std::vector<HostTensor> run_on_gpu(const ModelPlan& plan, const std::vector<HostTensor>& inputs) {
  const Engine engine(plan);
  const Stream stream;
  std::vector<DeviceMemory> memory;
  const auto poisoned = [&](i64 bytes) {
    const Region region = memory.emplace_back(bytes).region();
    if (bytes > 0) stream.fill(region, kPoison);
    return reinterpret_cast<void*>(region.address);  // NOLINT(performance-no-int-to-ptr)
  };
  std::vector<const void*> sources;
  for (const HostTensor& input : inputs) {
    sources.push_back(poisoned(std::ssize(input.bytes)));
    stream.upload(input.bytes.data(), memory.back().region());
  }
  std::vector<void*> targets;
  for (const ModelPlan::Port& port : plan.outputs) targets.push_back(poisoned(port.type.bytes()));
  engine.run({sources, targets, poisoned(plan.workspace_bytes)}, stream.get());
  std::vector<HostTensor> outputs;
  for (const auto& [name, type] : plan.outputs) {
    std::string bytes(type.bytes(), 0);
    if (!bytes.empty()) stream.download(memory[inputs.size() + outputs.size()].region(), bytes.data());
    outputs.push_back({type.shape, type.dtype, bytes});
  }
  return outputs;
}

DataType inner_type_for(std::uint64_t seed) { return seed % 3 == 0 ? DataType::f32 : DataType::f16; }

TEST(RandomModels, CompileWithoutAGpu) {
  for (const std::uint64_t seed : model_seeds(1)) {
    EXPECT_NO_THROW(check_model(compile_untuned(RandomModel(seed), inner_type_for(seed), true))) << "seed " << seed;
  }
}

// A test for each seed, so that they compile side by side, and a fault costs only its own.
class RandomModelOnTheGpu : public GpuTest, public testing::WithParamInterface<std::uint64_t> {};

TEST_P(RandomModelOnTheGpu, GivesTheInterpretersOutputs) {
  const DataType dtype = inner_type_for(GetParam());
  const RandomModel model(GetParam());
  const ModelPlan plan = compile_untuned(model, dtype, false);
  EXPECT_TRUE(plan.verified);
  EXPECT_EQ(disagreement(run_on_gpu(plan, model.inputs), interpret(model.graph, model.inputs), dtype), "");
}

// Tensor cores round sums of 8-bit floats, so those models are held only to the check that `compile` makes.
TEST_P(RandomModelOnTheGpu, GivesTheInterpretersLevels) {
  const RandomQuantisedModel model(GetParam());
  const ModelPlan plan = compile_untuned(model, DataType::f32, false);
  EXPECT_TRUE(plan.verified);
  if (model.levels != DataType::s8) return;
  EXPECT_EQ(disagreement(run_on_gpu(plan, model.inputs), interpret(model.graph, model.inputs), DataType::f32), "");
}

INSTANTIATE_TEST_SUITE_P(Seed, RandomModelOnTheGpu, testing::ValuesIn(model_seeds(20)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace convtune
