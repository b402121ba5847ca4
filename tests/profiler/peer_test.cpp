#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "gpu_test.hpp"
#include "ir/values.hpp"
#include "problem/parse.hpp"
#include "profiler/check_kernels.hpp"
#include "profiler/float64_loop.hpp"
#include "profiler/peer_library.hpp"
#include "profiler/peer_shelf.hpp"
#include "profiler/program_checker.hpp"
#include "support/scratch.hpp"

#if __has_include(<cudnn_frontend.h>)
#include "profiler/cudnn/operations.hpp"
#endif
#if __has_include(<cublasLt.h>)
#include "profiler/cublas/product.hpp"
#endif

namespace convtune {
namespace {

using ::testing::AnyOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Every operation in both layouts, with the ranks, types and activations spread among them.
const std::vector<ProblemFlags> kConvolutions = {
    {.shape = "2,32,9,12,64,3x2,2x1,1x0", .dilation = "1x2", .groups = "2", .epilogue = "bias,residual,relu"},
    {.shape = "2,16,9,12,32,3,1,1", .layout = "nchw"},
    {.shape = "2,32,9,12,64,3,1,0", .pads = "0,1,2,1", .epilogue = "scale,bias,residual,silu", .dtype = "bf16"},
    {.shape = "2,32,9,12,64,3,2,1", .epilogue = "relu6", .op = "dgrad"},
    {.shape = "2,16,9,12,32,3x1,2,1", .groups = "2", .op = "dgrad", .layout = "nchw"},
    {.shape = "2,32,9,12,64,3x2,2,1", .op = "wgrad"},
    {.shape = "2,16,9,12,32,3,1,1", .dtype = "tf32", .op = "wgrad", .layout = "nchw"},
    {.shape = "2,32,5,6,64,3,2,1", .output_pad = "1", .epilogue = "bias,leaky_relu:0.3", .op = "transposed"},
    {.shape1d = "2,32,21,64,3,2,1", .epilogue = "bias,hardswish"},
    {.shape1d = "2,16,21,32,3,2,1", .dtype = "f32", .layout = "nchw"},
    {.shape3d = "2,32,4,5,6,64,3x1x2,1x2x1,1x0x0", .epilogue = "bias,gelu"},
    {.shape = "2,32,9,12,64,3,1,1", .accumulate = "f16", .epilogue = "sigmoid"},
    {.shape = "2,32,9,12,64,3,1,1", .epilogue = "scale,gelu_tanh", .dtype = "e4m3"},
    {.shape = "2,32,9,12,64,3,1,1", .epilogue = "scale,bias,relu", .dtype = "s8"},
    {.shape = "2,16,5,6,32,3,2,1", .groups = "2", .epilogue = "none", .op = "transposed", .layout = "nchw"},
};

const std::vector<ProblemFlags> kProducts = {
    {.gemm = "48,80,64", .epilogue = "bias,relu"},
    {.gemm = "48,80,64", .epilogue = "bias,gelu_tanh", .dtype = "bf16", .trans_a = true},
    {.gemm = "48,80,64", .gemm_batch = "3", .alpha = "0.5", .beta = "-2", .out_dtype = "f32", .trans_b = true},
    {.gemm = "37,51,29", .dtype = "f32", .trans_a = true, .trans_b = true},
    {.gemm = "48,80,64", .alpha = "0.5", .accumulate = "f16"},
    {.gemm = "48,80,64", .dtype = "tf32"},
    {.gemm = "48,80,64", .epilogue = "bias", .dtype = "e4m3", .trans_b = true},
    {.gemm = "48,80,64", .dtype = "s8", .trans_b = true},
};

TEST(Peers, AreChosenByOperationAndSayWhyTheyCannotBeLoaded) {
  const ScratchFolder empty;
  PeerShelf shelf({.cudnn = empty.path(), .cublas = "libm.so.6"}, 0);
  const PeerTimes cudnn = shelf.offer(parse_product(kConvolutions.front())).untimed;
  EXPECT_EQ(cudnn.name, "cuDNN");
  EXPECT_THAT(cudnn.absence,
              AnyOf(HasSubstr((empty / "libcudnn.so.9").string()), HasSubstr("without cuDNN's headers")));
  const PeerTimes cublas = shelf.offer(parse_product(kProducts.front())).untimed;
  EXPECT_EQ(cublas.name, "cuBLASLt");
  EXPECT_THAT(cublas.absence, AnyOf(HasSubstr("has no function cublasLt"), HasSubstr("without cuBLASLt's headers")));
}

TEST(Peers, AreLookedForInPythonsPackages) {
  const ScratchFolder packages;
  std::filesystem::create_directory(packages / "made_up");
  const PeerLibrary library{"MadeUp", "libmade_up.so", "made-up", "made_up"};
  EXPECT_THAT(error_of<Error>([&] { library.open(""); }), HasSubstr("pip install made-up"));
  setenv("PYTHONPATH", packages.path().c_str(), 1);
  EXPECT_THAT(error_of<Error>([&] { library.open(""); }), HasSubstr((packages / "made_up/lib").string()));
  unsetenv("PYTHONPATH");
}

TEST(Peers, MayLeaveOutTheEpilogueAndWidenTheSums) {
  const auto labels = [](const ProblemFlags& flags) {
    std::vector<std::string> found;
    for (const ProductProblem& form : peer_forms(parse_product(flags)))
      found.push_back(peer_engine(form, "e", 0, {}).label);
    return found;
  };
  EXPECT_THAT(labels({.gemm = "8,8,8"}), ElementsAre("bare e"));
  EXPECT_THAT(labels({.gemm = "8,8,8", .alpha = "2"}), ElementsAre("bare e", "fused e"));
  EXPECT_THAT(labels({.shape = "1,8,8,8,8,3,1,1", .accumulate = "f16"}),
              ElementsAre("bare e", "bare e with f16 sums", "fused e", "fused e with f16 sums"));
}

#if __has_include(<cudnn_frontend.h>)
// cuDNN checks an operation's sizes against each other without a GPU.
TEST(Peers, CudnnAcceptsEveryOperation) {
  const std::string absence = error_of<Error>([] { cudnn::load_library(""); });
  if (!absence.empty()) GTEST_SKIP() << absence;
  for (const ProblemFlags& flags : kConvolutions) {
    const ProductProblem problem = parse_product(flags);
    EXPECT_EQ(error_of<Error>([&] { cudnn::operations_of(problem); }), "") << to_flags(problem);
  }
}
#endif

#if __has_include(<cublasLt.h>)
TEST(Peers, CublasAcceptsEveryProductButNotEveryEpilogue) {
  std::shared_ptr<const cublas::Library> library;
  const std::string absence = error_of<Error>([&] { library = std::make_shared<cublas::Library>(""); });
  if (!library) GTEST_SKIP() << absence;
  const auto refusal = [&](const ProblemFlags& flags) {
    return error_of<Error>([&] { const cublas::Product product(library, parse_product(flags)); });
  };
  for (const ProblemFlags& flags : kProducts) EXPECT_EQ(refusal(flags), "") << to_flags(parse_product(flags));
  EXPECT_THAT(refusal({.gemm = "8,8,8", .epilogue = "silu"}), HasSubstr("no activation but"));
  EXPECT_THAT(refusal({.gemm = "8,8,8", .epilogue = "scale"}), HasSubstr("scales"));
}
#endif

std::vector<double> values_in(const Stream& stream, const Region& region, DataType type) {
  std::string bytes(region.bytes, '\0');
  stream.download(region, bytes.data());
  return values_of(type, bytes);
}

// Loose, since an engine may use Winograd's transform or add partial sums in the output's type. That for f32 is still
// too tight for tf32.
size_t count_far(const std::vector<double>& got, const std::vector<double>& wanted, const ProductProblem& problem) {
  double squares = 0;
  for (const double value : wanted) squares += value * value;
  const double typical = std::sqrt(squares / static_cast<double>(wanted.size()));
  const double share = problem.dtype == DataType::f32 ? 1e-4 : 0.08;
  const double rounding = problem.out_dtype == DataType::s8 ? 1 : 0;
  size_t far = 0;
  for (size_t index = 0; index < wanted.size(); ++index) {
    const bool near = std::abs(got[index] - wanted[index]) <= share * (typical + std::abs(wanted[index])) + rounding;
    far += near ? 0 : 1;
  }
  return far;
}

class PeerTest : public GpuTest, public testing::WithParamInterface<ProblemFlags> {
 protected:
  // Returns how many of the engines ran.
  static int expect_all_compute(const ProductProblem& form, const std::vector<PeerEngine>& engines) {
    const CheckKernels kernels(compile_checker(form, device()), form, device(), 7);
    const Stream& stream = kernels.stream();
    const Tensors tensors(form, 1);
    Operands operands = tensors.aligned(0);
    const i64 outputs = form.out_elements();
    const DeviceMemory reference(kernels.reference_bytes(outputs));
    kernels.write_inputs(operands, TestData::normal);
    kernels.compute_reference(operands, {0, outputs, reference.address()});
    std::vector<double> wanted = values_in(stream, {reference.address(), outputs * 4}, DataType::f32);
    for (double& value : wanted) value = decode(form.out_dtype, encode(form.out_dtype, value));

    DeviceMemory workspace;
    int ran = 0;
    for (const PeerEngine& engine : engines) {
      if (engine.fused != (form.epilogue != kNoEpilogue)) continue;
      if (engine.workspace_bytes > workspace.region().bytes) workspace = DeviceMemory(engine.workspace_bytes);
      operands.workspace = workspace.region();
      const auto launch = [&] { engine.launch(operands, stream.get()); };
      if (!error_of<Error>(launch).empty()) continue;
      stream.fill(operands.output, 0x3C);  // not NaN, which an engine may multiply by a beta of 0
      const CudaGraph graph(stream, launch);
      graph.launch(stream);
      EXPECT_EQ(count_far(values_in(stream, operands.output, form.out_dtype), wanted, form), 0U) << engine.label;
      ++ran;
    }
    return ran;
  }
};

TEST_P(PeerTest, EveryEngineAgreesWithTheReferenceInAGraph) {
  static auto* const shelf = new PeerShelf({}, 0);  // like the context, it lasts until the process ends
  const ProductProblem problem = parse_product(GetParam());
  SCOPED_TRACE(to_flags(problem));
  const PeerOffer offer = shelf->offer(problem);
  if (offer.untimed.version.empty()) GTEST_SKIP() << offer.untimed.absence;
  const bool expect_engines = device().hardware_arch == 90;  // other GPUs may lack some types and fusions
  if (offer.engines.empty() && !expect_engines) GTEST_SKIP() << offer.untimed.absence;
  ASSERT_EQ(offer.untimed.absence, "");
  for (const ProductProblem& form : peer_forms(problem)) {
    if (form.half_sums) continue;  // its engines are held to the reference of the form with f32 sums
    const int ran = expect_all_compute(form, offer.engines);
    EXPECT_TRUE(ran > 0 || !expect_engines) << "no engine ran " << to_flags(form);
  }
}

INSTANTIATE_TEST_SUITE_P(Cudnn, PeerTest, testing::ValuesIn(kConvolutions));
INSTANTIATE_TEST_SUITE_P(Cublas, PeerTest, testing::ValuesIn(kProducts));

}  // namespace
}  // namespace convtune
