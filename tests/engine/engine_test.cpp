#include "engine/engine.hpp"

#include <gmock/gmock.h>

#include <future>

#include "engine/engine_memory.hpp"
#include "engine/layered_model.hpp"
#include "gpu/contexts.hpp"
#include "gpu_test.hpp"
#include "plan/engine_file.hpp"
#include "plan/model_check.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

// The checks of stored plans must not refuse what the families make.
TEST(RenderedPlans, PassTheCheckOfAnEngine) {
  const Device device = target_device("h100");
  const std::vector<ProblemFlags> problems = {{.shape = "2,3,32,32,64,7,2,3"},
                                              {.shape = "8,64,14,14,64,3,2,1", .op = "dgrad"},
                                              {.shape = "8,64,14,14,64,3,1,1", .op = "wgrad"},
                                              {.shape = "8,64,14,14,64,3,1,1", .groups = "64"},
                                              {.shape = "8,64,14,14,64,3,1,1", .layout = "nchw"},
                                              {.gemm = "2,512,4096"}};
  for (const ProblemFlags& flags : problems) {
    const Problem problem = parse_problem(flags);
    std::map<std::string, int> taken;
    for (const Candidate& candidate : list_space(problem, device, {}).candidates) {
      if (++taken[candidate.family] > 2) continue;
      const LaunchPlan launches = render_program(problem, device, candidate).plan;
      ModelPlan plan;
      plan.arch = plan.hardware_arch = plan.multiprocessors = 90;
      plan.workspace_bytes = 1 << 30;
      plan.kernels.push_back({"", "", "", "", "code", launches, std::nullopt, 0});
      plan.steps.emplace_back();
      for (const Buffer buffer : buffers_used(launches)) plan.steps[0].buffers[buffer] = {};
      EXPECT_EQ(error_of([&] { check_model(plan); }), "") << to_flags(problem) << " " << candidate.family;
    }
    EXPECT_FALSE(taken.empty());
  }
}

class EngineOnTheGpu : public GpuTest {
 protected:
  static const LayeredModel& model() {
    static const LayeredModel built(device());
    return built;
  }
};

TEST_F(EngineOnTheGpu, RunsAStoredModel) {
  const Engine engine(parse_engine_file(engine_file_bytes(model().plan)));
  EXPECT_EQ(engine.warning(), "");
  EXPECT_EQ(run_once(engine, std::vector{model().tensor(0)}).at(0).bytes, model().tensor(3).bytes);
}

TEST_F(EngineOnTheGpu, ShowsTheTensorsBetweenSteps) {
  const Engine engine(model().plan);
  const Stream stream;
  const EngineMemory memory(engine, std::vector{model().tensor(0)}, stream);
  for (size_t step = 0; step < engine.steps(); ++step) {
    engine.run_steps(step, step + 1, memory.call(), stream.get());
    const std::string want = model().tensor(step + 1).bytes;
    std::string got(want.size(), '\0');
    const CUdeviceptr address = engine.address_of(model().plan.steps[step].buffers.at(Buffer::out), memory.call());
    stream.download({address, std::ssize(got)}, got.data());
    EXPECT_EQ(got, want) << step;
  }
}

TEST_F(EngineOnTheGpu, RunsInGraphsOfSeveralThreads) {
  const Engine engine(model().plan);
  const auto replay = [&, context = current_context()] {
    const ContextScope scope(context);
    const Stream stream;
    const EngineMemory memory(engine, std::vector{model().tensor(0)}, stream);
    const CudaGraph graph(stream, [&] { engine.run(memory.call(), stream.get()); });
    for (int count = 0; count < 100; ++count) graph.launch(stream);
    return memory.outputs(stream).at(0).bytes;
  };
  std::vector<std::future<std::string>> results(4);
  for (auto& result : results) result = std::async(std::launch::async, replay);
  for (auto& result : results) EXPECT_EQ(result.get(), model().tensor(3).bytes);
}

TEST_F(EngineOnTheGpu, RunsWithAWarningIfTunedForALargerGpu) {
  Device larger = device();
  larger.multiprocessors *= 2;
  const LayeredModel tuned(larger);
  const Engine engine(tuned.plan);
  EXPECT_THAT(engine.warning(), HasSubstr("convtune compile layers.onnx"));
  EXPECT_EQ(run_once(engine, std::vector{tuned.tensor(0)}).at(0).bytes, tuned.tensor(3).bytes);
}

TEST_F(EngineOnTheGpu, AsksTheDriverWhetherClustersFit) {
  if (!device().has_wgmma()) GTEST_SKIP() << "clusters need Hopper";
  ModelPlan plan = model().plan;
  ++plan.multiprocessors;
  const std::string source = "extern \"C\" __global__ void __cluster_dims__(2, 1, 1) convtune_kernel(int) {}";
  const Launch launch{.suffix = "", .grid = {Dim{2}, Dim{1}, Dim{1}}, .cluster = 2, .arguments = {{"n", Scalar{}}}};
  plan.kernels.push_back({"", "", "", source, compile(source, compile_target(device())).image, {1, {launch}}, {}, 0});
  EXPECT_THAT(Engine(plan).warning(), HasSubstr("may be slower"));
}

}  // namespace
}  // namespace convtune
