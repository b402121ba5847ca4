#include <gmock/gmock.h>

#include <future>
#include <set>

#include "gpu_test.hpp"
#include "profiler/profiler.hpp"
#include "space/samples.hpp"

namespace convtune {
namespace {

// Each output can be the next input. The grids are small, so that several kernels fit the GPU at once, and values may
// grow through the chain, since they are bf16.
std::vector<ProductProblem> chainable_problems() {
  const auto with = [](ProblemFlags flags) {
    flags.dtype = "bf16";
    flags.epilogue = "bias";
    return flags;
  };
  const std::string shape = "2,64,28,28,64,3,1,1";
  return {layer(shape, with({})),
          layer(shape, with({.layout = "nchw"})),
          layer("2,64,28,28,64,7,1,3", with({.groups = "64"})),
          layer(shape, with({.groups = "16"})),
          layer("2,4,32,32,4,3,1,1", with({})),
          gemm("2,2048,2048", with({.trans_b = true}))};
}

// The best of each family that has dependent launch.
std::vector<Candidate> links_of(const ProductProblem& problem, const Device& device) {
  SpaceOptions options;
  options.pinned = parse_config("dependent_launch=1");
  std::vector<Candidate> links = list_space(problem, device, options).candidates;
  std::set<std::string> families;
  std::erase_if(links, [&](const Candidate& link) { return !families.insert(link.family).second; });
  return links;
}

TEST(DependentChain, HasEveryFamilyWhoseOutputCanBeItsInput) {
  const Device h100 = target_device("h100");
  std::set<std::string> families = {"depthwise_wgrad"};
  size_t most_launches = 0;
  for (const ProductProblem& problem : chainable_problems()) {
    EXPECT_EQ(problem.a_shape(), problem.out_shape());
    for (const Candidate& link : links_of(problem, h100)) {
      families.insert(link.family);
      const Recipe recipe = lower(problem, h100, link);
      for (const Kernel& kernel : recipe.kernels) EXPECT_TRUE(kernel.launch.dependent);
      most_launches = std::max(most_launches, recipe.kernels.size());
    }
  }
  EXPECT_THAT(families, testing::UnorderedElementsAreArray(product_family_names()));
  EXPECT_GE(most_launches, 3);
}

// Two buffers take turns as input and output, so a link that starts early reads what is stale or spoils what is read.
class Chain {
 public:
  Chain(const ProductProblem& problem, const Device& device, const std::string& check_kernels,
        const std::vector<Executable>& executables)
      : kernels_(check_kernels, problem, device, 1), tensors_(problem, 1) {
    i64 workspace_bytes = 0;
    for (const Executable& executable : executables) {
      workspace_bytes =
          std::max(workspace_bytes, links_.emplace_back(executable.image, executable.plan).workspace_bytes());
    }
    tensors_.resize_workspace(workspace_bytes);
  }

  const Stream& stream() const { return kernels_.stream(); }

  void enqueue(bool one_at_a_time) const {
    Operands operands = tensors_.aligned(0);
    for (size_t step = 0; step < kSteps; ++step) {
      links_[step / 2 % links_.size()].launch(operands.buffers(), stream().get());
      if (one_at_a_time) stream().synchronize();
      std::swap(operands.input, operands.output);
    }
  }

  std::vector<std::uint16_t> result_of(const std::function<void()>& run) const {
    const Operands operands = tensors_.aligned(0);
    kernels_.write_inputs(operands, TestData::normal);
    stream().fill(operands.output, kPoison);
    run();
    std::vector<std::uint16_t> values(operands.input.bytes / 2);
    stream().download(operands.input, values.data());
    return values;
  }

 private:
  static constexpr size_t kSteps = 12;  // even, so that the result ends in the first input

  CheckKernels kernels_;
  Tensors tensors_;
  std::vector<LoadedProgram> links_;
};

using DependentChainTest = GpuTest;

TEST_F(DependentChainTest, GivesTheBitsOfTheSameKernelsRunOneAtATime) {
  if (!device().has_dependent_launch()) GTEST_SKIP() << "this GPU has no dependent launch";
  const std::vector<ProductProblem> problems = chainable_problems();
  std::vector<std::future<std::pair<std::string, std::vector<Executable>>>> compiled;
  compiled.reserve(problems.size());
  for (const ProductProblem& problem : problems) {
    compiled.push_back(std::async(std::launch::async, [&problem] {
      std::vector<Executable> executables;
      for (const Candidate& link : links_of(problem, device())) {
        executables.push_back(build_executable(render_program(problem, device(), link), device()));
      }
      return std::pair(compile_checker(problem, device()), executables);
    }));
  }
  for (size_t index = 0; index < problems.size(); ++index) {
    SCOPED_TRACE(to_flags(problems[index]));
    const auto [check_kernels, executables] = compiled[index].get();
    const Chain chain(problems[index], device(), check_kernels, executables);
    const std::vector<std::uint16_t> wanted = chain.result_of([&] { chain.enqueue(true); });
    EXPECT_TRUE(std::none_of(wanted.begin(), wanted.end(), [](int bits) { return (bits & 0x7F80) == 0x7F80; }));
    EXPECT_GT(std::set(wanted.begin(), wanted.end()).size(), 100);
    const CudaGraph graph(chain.stream(), [&] { chain.enqueue(false); });
    for (int repeat = 0; repeat < 20; ++repeat) {
      ASSERT_TRUE(chain.result_of([&] { chain.enqueue(false); }) == wanted) << "in a stream";
      ASSERT_TRUE(chain.result_of([&] { graph.launch(chain.stream()); }) == wanted) << "in a graph";
    }
  }
}

}  // namespace
}  // namespace convtune
