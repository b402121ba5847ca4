#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "gpu_test.hpp"
#include "ir/values.hpp"
#include "problem/parse.hpp"
#include "profiler/check/source.hpp"
#include "profiler/check_kernels.hpp"
#include "profiler/float64_loop.hpp"
#include "profiler/host_gpu.hpp"
#include "profiler/program_checker.hpp"
#include "profiler/tally.hpp"
#include "space/samples.hpp"
#include "support/shared_library.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

constexpr std::uint64_t kSeed = 7;

// The checking kernels of several problems, as one library for this processor.
SharedLibrary compile_for_host(const std::vector<ProductProblem>& problems,
                               const std::vector<Definition>& definitions = {}) {
  std::string source = "#include \"" CONVTUNE_SOURCE_DIR "/tests/profiler/host_gpu.inc\"\n";
  for (size_t index = 0; index < problems.size(); ++index) {
    // g++ cannot give a coroutine C linkage, so pointers to the kernels are exported instead.
    const Definition definition = definitions.empty() ? Definition::product : definitions[index];
    std::string own = replace_all(portable_check_source(problems[index], definition), "extern \"C\"", "");
    for (const char* kernel : {"visit_inputs", "write_non_finite", "add_products", "apply_epilogue", "compare"}) {
      own += fmt::format("extern \"C\" {{ auto* {0}{1} = &{0}; }}\n", kernel, index);
    }
    own += fmt::format("static const bool has_sizes = (sizes = {{{}}}, true);\n",
                       fmt::join(check_sizes(problems[index]), ", "));
    source += fmt::format("namespace problem{} {{\n{}}}\n", index, own);
  }
  return compile_for_host_gpu(source);
}

// What CheckKernels does, on the host.
class HostKernels {
 public:
  HostKernels(const SharedLibrary& library, size_t index, const ProductProblem& problem)
      : library_(library), index_(index), problem_(problem) {}

  HostInputs inputs(TestData data) const {
    HostInputs inputs(problem_);
    visit(inputs, data == TestData::non_finite ? TestData::integers : data, nullptr);
    if (data == TestData::non_finite) {
      launch("write_non_finite", 1, inputs.a.data(), non_finite_values(problem_, kSeed));
    }
    return inputs;
  }

  void visit(HostInputs& inputs, TestData data, Tally* changed) const {
    launch("visit_inputs", 3, inputs.a.data(), inputs.b.data(), inputs.bias.data(), inputs.residual.data(), kSeed,
           static_cast<int>(data), spread_of(problem_, data), i64{0}, changed);
  }

  std::vector<float> reference(const HostInputs& inputs, i64 begin, i64 count) const {
    const reference::Tiling tiling = tiling_of(reference::layer_of(problem_));
    std::vector<float> values(tiling.slices * count, NAN);
    launch("add_products", tiling.blocks, inputs.a.data(), inputs.b.data(), begin, count, values.data());
    launch("apply_epilogue", 2, inputs.bias.data(), inputs.residual.data(), begin, count, values.data());
    values.resize(count);
    return values;
  }

  // Rounds the outputs as a kernel must, and compares them.
  Tally compare(const std::vector<double>& outputs, const std::vector<float>& wanted, TestData data,
                std::optional<i64> written_byte = {}) const {
    const i64 size = size_of(problem_.out_dtype);
    std::string bytes(outputs.size() * size, 0);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::uint32_t bits = encode(problem_.out_dtype, outputs[i]);
      std::memcpy(&bytes[i * size], &bits, size);
    }
    bytes = with_gaps(bytes, {problem_.out_dtype, problem_.out_shape()}, problem_.pitch.out);
    if (written_byte) bytes.at(*written_byte) = 0;
    Tally tally;
    launch("compare", 2, bytes.data(), wanted.data(), i64{0}, i64{problem_.out_elements()},
           tolerance_of(problem_, data), int{kPoison}, &tally);
    return tally;
  }

 private:
  template <typename... Arguments>
  void launch(const char* name, i64 blocks, Arguments... arguments) const {
    const auto kernel = *library_.symbol<void (*)(Arguments...)>(fmt::format("{}{}", name, index_).c_str());
    const auto thread = [&] { kernel(arguments...); };
    const auto start = [](const void* context) { (*static_cast<decltype(thread)*>(context))(); };
    const auto run_grid = library_.symbol<bool(unsigned, unsigned, void (*)(const void*), const void*)>("run_grid");
    if (!run_grid(blocks, reference::Tiling::kThreads, start, &thread)) throw Error("threads parted at a barrier");
  }

  const SharedLibrary& library_;
  size_t index_;
  const ProductProblem& problem_;
};

void expect_right_in_chunks(const ProductProblem& problem, const HostKernels& kernels) {
  const HostInputs inputs = kernels.inputs(TestData::normal);
  const i64 cut = problem.out_elements() / 3;
  std::vector<float> values = kernels.reference(inputs, 0, cut);
  const std::vector<float> rest = kernels.reference(inputs, cut, problem.out_elements() - cut);
  values.insert(values.end(), rest.begin(), rest.end());
  expect_float64_agrees(problem, inputs, values);

  std::vector<double> outputs = outputs_by_definition(problem, inputs);
  EXPECT_EQ(kernels.compare(outputs, values, TestData::normal).faults, 0);
  outputs.back() -=
      std::copysign(std::abs(outputs.back()) + tolerance_of(problem, TestData::normal).typical, outputs.back());
  EXPECT_EQ(kernels.compare(outputs, values, TestData::normal).faults, 1);
}

void expect_match(const ProductProblem& problem, const HostKernels& kernels, TestData data) {
  const HostInputs inputs = kernels.inputs(data);
  const std::vector<float> values = kernels.reference(inputs, 0, problem.out_elements());
  const Tally tally = kernels.compare(outputs_by_definition(problem, inputs), values, data);
  EXPECT_EQ(tally.faults, 0) << describe_wrong_outputs(tally, problem, "on the host");
}

// Both a NaN too many and a NaN too few are faults.
void expect_leaks_noticed(const ProductProblem& problem, const HostKernels& kernels) {
  const HostInputs inputs = kernels.inputs(TestData::non_finite);
  const std::vector<float> values = kernels.reference(inputs, 0, problem.out_elements());
  const std::vector<double> right = outputs_by_definition(problem, inputs);
  const Tally tally = kernels.compare(right, values, TestData::non_finite);
  EXPECT_EQ(tally.faults, 0) << describe_wrong_outputs(tally, problem, "on the host");

  const auto nans = std::count_if(right.begin(), right.end(), [](double value) { return std::isnan(value); });
  std::vector<double> swapped(right.size());
  std::transform(right.begin(), right.end(), swapped.begin(), [](double value) { return std::isnan(value) ? 1 : NAN; });
  EXPECT_EQ(kernels.compare(swapped, values, TestData::non_finite).faults, right.size());
  EXPECT_GE(kernels.compare(right, values, TestData::integers).faults, nans) << "NaN passes on other data";
}

void expect_sound_timing_data(const ProductProblem& problem, const HostKernels& kernels) {
  EXPECT_THAT(values_of(problem.dtype, kernels.inputs(TestData::ones).a), testing::Each(1));
  const std::vector<double> a = values_of(problem.dtype, kernels.inputs(TestData::uniform).a);
  const double bound = std::sqrt(3) * spread_of(problem, TestData::uniform).operands;
  EXPECT_NEAR(*std::max_element(a.begin(), a.end()) / bound, 1, 0.1);
  EXPECT_NEAR(*std::min_element(a.begin(), a.end()) / bound, -1, 0.1);
  for (const TestData data : {TestData::uniform, TestData::ones}) expect_match(problem, kernels, data);
}

void expect_sound_data(const ProductProblem& problem, const HostKernels& kernels) {
  HostInputs inputs = kernels.inputs(TestData::normal);
  const std::vector<double> a = values_of(problem.dtype, inputs.a);
  const auto count = static_cast<double>(a.size());
  const double deviation = spread_of(problem, TestData::normal).operands;
  EXPECT_NEAR(std::accumulate(a.begin(), a.end(), 0.0) / count / deviation, 0, 4 / std::sqrt(count));
  EXPECT_NEAR(std::sqrt(std::inner_product(a.begin(), a.end(), a.begin(), 0.0) / count) / deviation, 1,
              0.1 + 3 / std::sqrt(count));

  (problem.epilogue.residual ? inputs.residual : inputs.b).back() ^= 1;
  std::array<Tally, 4> changed;
  kernels.visit(inputs, TestData::normal, changed.data());
  for (size_t which = 0; which < changed.size(); ++which) {
    EXPECT_EQ(changed[which].faults, which == (problem.epilogue.residual ? 3 : 1) ? 1 : 0);
  }
}

TEST(ReferenceOnTheHost, AgreesWithAFloat64Loop) {
  const std::vector<ProductProblem> problems = awkward_problems();
  const SharedLibrary library = compile_for_host(problems);
  for (size_t index = 0; index < problems.size(); ++index) {
    SCOPED_TRACE(to_flags(problems[index]));
    const HostKernels kernels(library, index, problems[index]);
    expect_right_in_chunks(problems[index], kernels);
    expect_match(problems[index], kernels, TestData::integers);
    if (has_non_finite_inputs(problems[index])) expect_leaks_noticed(problems[index], kernels);
    if (index < 3) expect_sound_timing_data(problems[index], kernels);
    expect_sound_data(problems[index], kernels);
  }
}

TEST(ReferenceOnTheHost, FollowsPitchesAndFormulas) {
  const std::vector<ProductProblem> problems = {
      fused(layer("2,8,5,7,16,3,2,1", {.epilogue = "bias,residual"}), {.a = 24, .residual = 24, .out = 56},
            silu_plus_residual()),
      fused(layer("2,8,3,4,8,3,2,1", {.op = "transposed"}), {.a = 16, .out = 16}, tanh_of_sum()),
      fused(gemm("9,12,20", {.beta = "2", .dtype = "f32"}), {.a = 24, .residual = 20, .out = 16})};
  const SharedLibrary library = compile_for_host(problems);
  for (size_t index = 0; index < problems.size(); ++index) {
    const ProductProblem& problem = problems[index];
    SCOPED_TRACE(to_flags(problem));
    const HostKernels kernels(library, index, problem);
    expect_right_in_chunks(problem, kernels);
    expect_leaks_noticed(problem, kernels);
    const HostInputs inputs = kernels.inputs(TestData::normal);
    EXPECT_THAT(values_of(problem.dtype, inputs.a).at(problem.channels), testing::IsNan());
    const std::vector<float> values = kernels.reference(inputs, 0, problem.out_elements());
    const std::vector<double> outputs = outputs_by_definition(problem, inputs);
    for (const i64 gap : {problem.filters, i64{problem.out_span()} - problem.filters - 1}) {
      EXPECT_EQ(kernels.compare(outputs, values, TestData::normal, gap * size_of(problem.out_dtype)).faults, 1) << gap;
    }
  }
}

TEST(ReferenceOnTheHost, PassesOverOnlyTheRoundingsThatLieOnATie) {
  const Expr level = clamp(apply(Op::round, {variable(0)}), -30, 30);
  const Expr formula = select(less(0, level), level, 0) * 2.7 + variable(1) * 0.4;
  ProductProblem rounding = gemm("64,48,96", {.dtype = "s8", .out_dtype = "s8"});
  rounding.epilogue = {.activation = Activation::none, .scale = true, .residual = true, .formula = formula};
  check(rounding);
  const SharedLibrary library = compile_for_host({rounding});
  const HostKernels kernels(library, 0, rounding);
  expect_match(rounding, kernels, TestData::integers);
  expect_match(rounding, kernels, TestData::normal);

  const HostInputs inputs = kernels.inputs(TestData::normal);
  const std::vector<float> values = kernels.reference(inputs, 0, rounding.out_elements());
  std::vector<double> outputs = outputs_by_definition(rounding, inputs);
  for (double& output : outputs) output -= std::copysign(2, output);
  EXPECT_GT(kernels.compare(outputs, values, TestData::normal).faults, 0.98 * rounding.out_elements());
  ProductProblem smooth = rounding;
  smooth.epilogue.formula = without_rounding(formula);
  EXPECT_GT(kernels.compare(outputs_by_definition(smooth, inputs), values, TestData::normal).faults,
            0.1 * rounding.out_elements());
}

TEST(ReferenceOnTheHost, RefusesRoundingsOfSumsThatItKnowsTooRoughly) {
  const auto rounding = [](const std::string& sizes, DataType dtype) {
    ProductProblem problem = gemm(sizes, {.dtype = "s8", .out_dtype = "s8"});
    problem.dtype = dtype;
    const Expr level = clamp(apply(Op::round, {variable(0)}), -30, 30);
    problem.epilogue = {.activation = Activation::none, .scale = true, .formula = level * 2.7};
    return problem;
  };
  EXPECT_NO_THROW(check(rounding("64,48,256", DataType::f16)));
  EXPECT_THROW(check(rounding("64,48,257", DataType::f16)), BadInput);
  EXPECT_THROW(check(rounding("64,48,96", DataType::bf16)), BadInput);
}

// The sums are long enough for several compensated steps and slices.
TEST(ReferenceOnTheHost, TakesInfinityThroughEveryActivationAndOutputType) {
  std::vector<ProductProblem> problems;
  for (const auto& [activation, type] : {std::pair{"none", "e5m2"},
                                         {"relu", "s8"},
                                         {"relu6", "f16"},
                                         {"leaky_relu:0.1", "e4m3"},
                                         {"silu", "f16"},
                                         {"gelu", "bf16"},
                                         {"gelu_tanh", "f32"},
                                         {"hardswish", "f16"},
                                         {"sigmoid", "f16"}}) {
    problems.push_back(parse_product({.gemm = "24,4,300", .epilogue = activation, .out_dtype = type}));
  }
  const SharedLibrary library = compile_for_host(problems);
  for (size_t index = 0; index < problems.size(); ++index) {
    SCOPED_TRACE(to_flags(problems[index]));
    expect_match(problems[index], HostKernels(library, index, problems[index]), TestData::non_finite);
  }
  const HostKernels kernels(library, 0, problems[0]);
  const std::vector<float> sums = kernels.reference(kernels.inputs(TestData::non_finite), 0, 96);
  EXPECT_THAT(sums, testing::IsSupersetOf({INFINITY, -INFINITY}));
  EXPECT_THAT(sums, testing::Contains(testing::IsNan()));
}

TEST(ReferenceOnTheHost, DefinesTheAuxiliaryKernels) {
  const std::vector<Definition> definitions = {Definition::max_pool, Definition::average_pool, Definition::to_nhwc,
                                               Definition::average_pool};
  std::vector<ProductProblem> problems;
  for (const Definition definition : definitions) {
    const char* shape = problems.size() < 3 ? "1,2,2,3,5,2,2,1" : "2,1,30,30,1,1,1,0";  // the last takes several slices
    problems.push_back(auxiliary_layer(definition, parse_product({.shape = shape, .dtype = "f32"})));
  }
  const SharedLibrary library = compile_for_host(problems, definitions);
  const auto outputs = [&](size_t index, const std::vector<float>& values) {
    HostInputs inputs(problems[index]);
    std::memcpy(inputs.a.data(), values.data(), inputs.a.size());
    return HostKernels(library, index, problems[index]).reference(inputs, 0, problems[index].out_elements());
  };
  using testing::ElementsAre, testing::FloatEq, testing::IsNan;
  const std::vector<float> x = {-1, 2, -3, 4, -5, 6, -7, 8, -9, NAN, -11, 12};
  EXPECT_THAT(outputs(0, x), ElementsAre(-1, 2, -3, 6, -7, 8, -9, IsNan()));
  EXPECT_THAT(outputs(1, x), ElementsAre(FloatEq(-6), IsNan()));
  EXPECT_THAT(outputs(2, x), ElementsAre(-1, -7, 2, 8, -3, -9, 4, IsNan(), -5, -11, 6, 12));
  std::vector<float> counting(1800);
  std::iota(counting.begin(), counting.end(), 0.0F);
  EXPECT_THAT(outputs(3, counting), ElementsAre(FloatEq(449.5), FloatEq(1349.5)));
}

TEST(ComparisonOnTheHost, DemandsTheRoundingOfEachOutputType) {
  std::vector<ProductProblem> problems;
  for (const char* type : {"f16", "bf16", "f32", "e4m3", "e5m2", "s8"}) {
    problems.push_back(parse_product({.gemm = "2,3200,1", .out_dtype = type}));
  }
  // Every tie of the 8-bit types, some of the others, and both sides of each range's end.
  std::vector<double> exact = {65504, -65519, 65520, -1e6, 126.5, 127.5, -128.5, 1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11};
  for (int i = 0; exact.size() < 6400; ++i) exact.push_back(std::ldexp(i % 129 - 64, i / 129 - 25));
  const std::vector<float> wanted(exact.begin(), exact.end());
  std::vector<double> faulty = exact;
  faulty[1] = 1;
  faulty[3204] = NAN;
  faulty[6399] = 0;

  const SharedLibrary library = compile_for_host(problems);
  for (size_t index = 0; index < problems.size(); ++index) {
    const ProductProblem& problem = problems[index];
    SCOPED_TRACE(to_flags(problem));
    const HostKernels kernels(library, index, problem);
    const Tally right = kernels.compare(exact, wanted, TestData::integers);
    EXPECT_EQ(right.faults, 0) << describe_wrong_outputs(right, problem, "");
    const Tally wrong = kernels.compare(faulty, wanted, TestData::integers);
    const std::string message = describe_wrong_outputs(wrong, problem, "here");
    const double rounded = decode(problem.out_dtype, encode(problem.out_dtype, exact[1]));
    EXPECT_THAT(message,
                HasSubstr(fmt::format("first [M][N] = [0][1] got 1, wanted {}; last [1][3199] got 0", rounded)));
    EXPECT_THAT(message, HasSubstr(problem.out_dtype == DataType::s8 ? "of which 0" : "3 of 6400, of which 1 NaN"));
    EXPECT_NE(wrong.checksum, right.checksum);
  }
}

TEST(ReferenceSource, IsSharedByLayersThatDifferOnlyInSize) {
  const ProductProblem one = layer("2,64,14,14,64,3,1,1"), other = layer("7,256,9,30,128,1,2,0");
  EXPECT_EQ(portable_check_source(one), portable_check_source(other));
  EXPECT_NE(check_sizes(one), check_sizes(other));
}

class ReferenceTest : public GpuTest {};

TEST_F(ReferenceTest, AgreesWithAFloat64Loop) {
  for (const ProductProblem& problem : awkward_problems()) {
    const CheckKernels kernels(compile_checker(problem, device()), problem, device(), kSeed);
    const Tensors tensors(problem, 1);
    const Operands operands = tensors.barely_aligned();
    const DeviceMemory values(kernels.reference_bytes(problem.out_elements()));
    kernels.write_inputs(operands, TestData::normal);
    kernels.compute_reference(operands, {0, problem.out_elements(), values.address()});

    HostInputs inputs(problem);
    const Stream& stream = kernels.stream();
    stream.download(operands.input, inputs.a.data());
    stream.download(operands.weights, inputs.b.data());
    if (!inputs.bias.empty()) stream.download(operands.bias, inputs.bias.data());
    if (!inputs.residual.empty()) stream.download(operands.residual, inputs.residual.data());
    std::vector<float> got(values.region().bytes / sizeof(float));
    stream.download(values.region(), got.data());
    expect_float64_agrees(problem, inputs, got);
  }
}

}  // namespace
}  // namespace convtune
