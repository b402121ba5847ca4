#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>

#include "codegen/compiler.hpp"
#include "emulator/chain_cases.hpp"
#include "emulator/gpu_run.hpp"
#include "emulator/host_check.hpp"
#include "emulator/host_run.hpp"
#include "gpu_test.hpp"
#include "ir/values.hpp"
#include "profiler/chain_check.hpp"
#include "profiler/check_kernels.hpp"
#include "profiler/float64_chain.hpp"
#include "profiler/float64_loop.hpp"
#include "profiler/profiler.hpp"
#include "profiler/tensors.hpp"
#include "support/text.hpp"

namespace convtune::emulator {
namespace {

const ChainProblem& chain_in(const Specimen& specimen) { return *specimen.problem.as<ChainProblem>(); }

double typical_size(DataType dtype) { return dtype == DataType::s8 ? 40 : 1; }

// Inputs that keep every output near its type's typical size, with NaN between their rows, and then outputs of NaN.
std::vector<std::string> random_tensors(const ChainProblem& chain) {
  std::mt19937 engine(7);
  std::normal_distribution<double> normal;
  std::vector<std::string> tensors;
  for (const ChainTensor& tensor : chain.tensors()) {
    const bool is_weight =
        tensor.role == ChainTensor::Role::weights || tensor.role == ChainTensor::Role::shortcut_weights;
    const i64 depth = is_weight ? i64{tensor.type.elements() / tensor.type.shape[0]} : 1;
    std::vector<double> values(tensor.type.elements());
    const double spread = chain.has_levels() ? typical_size(tensor.type.dtype) : 1 / std::sqrt(depth);
    std::ranges::generate(values, [&] { return normal(engine) * spread; });
    if (tensor.role == ChainTensor::Role::bias && chain.has_levels()) {
      const ProductProblem& layer = chain.layers[tensor.layer];
      const double sums = typical_size(layer.out_dtype) * typical_size(layer.dtype) *
                          std::sqrt(real(layer.b_elements() / layer.filters));
      for (i64 i = 0; i < std::ssize(values); ++i)
        values[i] *= typical_size(layer.out_dtype) / (i < layer.filters ? sums : 1);
    }
    tensors.push_back(
        with_gaps(real_tensor(tensor.type.shape, tensor.type.dtype, values).bytes, tensor.type, tensor.pitch));
    if (tensor.is_output()) std::ranges::fill(tensors.back(), static_cast<char>(kPoison));
  }
  return tensors;
}

std::string chain_mistakes(const ChainProblem& chain, const std::vector<std::string>& after) {
  const std::vector<std::string> before = random_tensors(chain);
  const std::vector<std::vector<double>> outputs = outputs_by_definition(chain, before);
  const size_t inputs = before.size() - outputs.size();
  if (!std::equal(before.begin(), before.begin() + static_cast<i64>(inputs), after.begin()))
    return "an input has been changed";
  // An inner value may round the other way, which moves what follows by a part of its own size.
  const double step = chain.has_levels() ? 0 : chain.dtype() == DataType::f16 ? 0x1p-9 : 0x1p-6;
  for (size_t i = inputs; i < before.size(); ++i) {
    const ChainTensor tensor = chain.tensors()[i];
    const std::string dense = without_gaps(after[i], tensor.type, tensor.pitch);
    if (with_gaps(dense, tensor.type, tensor.pitch) != after[i]) return "it wrote between the rows of an output";
    const std::vector<double> got = values_of(tensor.type.dtype, dense);
    size_t spare_levels = chain.has_levels() ? got.size() / 16 : 0;  // that may land beside the right one
    for (size_t at = 0; at < got.size(); ++at) {
      const double wanted = outputs[i - inputs][at];
      if (std::abs(got[at] - wanted) <= step * (1 + std::abs(wanted))) continue;
      const double level = tensor.type.dtype == DataType::s8 ? 1 : (1 + std::abs(wanted)) / 4;
      if (std::abs(got[at] - wanted) <= level && spare_levels-- > 0) continue;
      return fmt::format("wrong outputs: element {} of {} {} is {}, not {}", at, to_string(tensor.role), tensor.layer,
                         got[at], wanted);
    }
  }
  return "";
}

HostProgram chain_for_host(const ChainProblem& chain, const Program& program) {
  std::set<Buffer> constants;
  for (const ChainTensor& tensor : chain.tensors()) {
    if (tensor.is_constant()) constants.insert(chain.buffer_of(tensor.role, tensor.layer));
  }
  return HostProgram(program, constants);
}

class EmulatedChains : public testing::TestWithParam<std::string> {};

TEST_P(EmulatedChains, AgreeWithAFloat64Loop) {
  Specimens cases = chain_cases(target_device("h100"));
  std::erase_if(cases, [](const Specimen& one) { return one.candidate.family != GetParam(); });
  ASSERT_FALSE(cases.empty());
  for (const Specimen& one : cases) {
    const HostProgram program = chain_for_host(chain_in(one), one.program());
    for (const bool backwards : {false, true}) {
      std::vector<std::string> tensors = random_tensors(chain_in(one));
      std::string faults = program.run(tensors, backwards);
      if (faults.empty()) faults = chain_mistakes(chain_in(one), tensors);
      EXPECT_TRUE(faults.empty()) << label_of_chain(one) << "\n" << faults.substr(0, 1500);
      if (!faults.empty()) break;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, EmulatedChains,
                         testing::Values("wgmma", "halo", "stem", "mma", "chain_wgmma", "chain_gemv",
                                         "inverted_residual"),
                         [](const auto& family) { return family.param; });

// Writes a float64 loop's outputs for a chain whose tensors are those of the checked one.
auto writer_of_outputs(const ChainProblem& chain, double factor_of_last = 1) {
  return [=](std::vector<std::string>& tensors) {
    std::vector<std::vector<double>> outputs = outputs_by_definition(chain, tensors);
    for (double& value : outputs.back()) value *= factor_of_last;
    for (size_t i = 0, at = tensors.size() - outputs.size(); i < outputs.size(); ++i, ++at) {
      const ChainTensor tensor = chain.tensors()[at];
      tensors[at] =
          with_gaps(real_tensor(tensor.type.shape, tensor.type.dtype, outputs[i]).bytes, tensor.type, tensor.pitch);
    }
  };
}

TEST(ChainCheck, AcceptsRightOutputsAndRejectsSlightlyWrongOnes) {
  const Device device = target_device("h100");
  const Specimens all = chain_cases(device);
  for (const char* part : {" + ", "mean and variance", "max pool 3x3", "> planar", "(stored)", "--groups 80",
                           "quantise to s8", "round(x)"}) {
    const auto one = std::ranges::find_if(
        all, [&](const Specimen& each) { return to_flags(each.problem).find(part) != std::string::npos; });
    ASSERT_NE(one, all.end()) << part;
    SCOPED_TRACE(label_of_chain(*one));
    const ChainProblem& chain = chain_in(*one);
    const Compilation for_gpu = compile(chain_check_source(chain), check_kernels_target(device));
    EXPECT_TRUE(for_gpu.ok()) << for_gpu.log;
    const HostCheck check(portable_chain_check_source(chain), checked_call_of(chain));
    for (const TestData data : {TestData::normal, TestData::integers, TestData::ones}) {
      EXPECT_EQ(check.rejected_outputs(data, writer_of_outputs(chain)), 0);
    }
    EXPECT_GT(check.rejected_outputs(TestData::normal, writer_of_outputs(chain, 1.01)), 0);
    ChainProblem other = chain;
    other.layers[0].epilogue.activation = Activation::sigmoid;
    other.layers[0].epilogue.formula.reset();
    EXPECT_GT(check.rejected_outputs(TestData::normal, writer_of_outputs(other)), 0);
  }
}

class ChainsOnTheGpu : public GpuTest {};

// The programs and the inputs that pass in the emulator must pass here.
TEST_F(ChainsOnTheGpu, AgreeWithAFloat64LoopAndWithTheProfiler) {
  const Specimens all = chain_cases(device());
  const std::vector<Executable> executables =
      in_parallel(all, [](const Specimen& one) { return build_executable(one.program(), one.device); });
  for (size_t i = 0; i < all.size(); ++i) {
    std::cout << label_of_chain(all[i]) << std::endl;  // first, so that a hang follows the name of its cause
    std::vector<std::string> tensors = random_tensors(chain_in(all[i]));
    run_on_the_gpu(executables[i], tensors);
    EXPECT_EQ(chain_mistakes(chain_in(all[i]), tensors), "");
    const Measurement result = Profiler(all[i].problem, device()).check(executables[i]);
    EXPECT_TRUE(result.ok()) << result.reason;
  }
}

}  // namespace
}  // namespace convtune::emulator
