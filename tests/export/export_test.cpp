#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "cli/shell.hpp"
#include "export/formats.hpp"
#include "export/launcher.hpp"
#include "export/names.hpp"
#include "store/samples.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

ExportedKernel sample_kernel(std::optional<double> ms, bool plain) {
  const TrialProgram sample = sample_trial(7, ms, "mma", plain);
  return {"demo", sample_problem(), target_device("h100"), sample.trial, sample.program};
}

Json info_of(const ExportedKernel& kernel) { return Json::parse(kInfoFormat.render(kernel, "info.json").at(0).text); }

// Uses everything that a plan can say.
LaunchPlan two_step_plan() {
  const TensorMap input{.base = {Buffer::a},
                        .element_bytes = 1,
                        .dims = {Dim{64}, Dim{9}, Dim{8}, Dim{500000}, Dim::batch()},
                        .byte_strides = {128, 1152, 9216, 4608000000},
                        .element_strides = {1, 2, 3, 4, 1},
                        .im2col = TensorMap::Im2col{{-1, -2, -3}, {0, 1, 2}, 32, 96},
                        .swizzle_bytes = 64};
  const TensorMap weights{.base = {Buffer::b, Dim{16}},
                          .element_bytes = 4,
                          .dims = {Dim{32}, Dim{48}},
                          .byte_strides = {128},
                          .element_strides = {1, 1},
                          .box = {8, 16},
                          .l2_promotion_bytes = 0};
  Launch core;
  core.grid = {min(Dim::batch() * 100, 132), ceil_div(Dim::batch() * 7, 4) * 2 + 1, Dim{3}};
  core.block = {128, 3, 1};
  core.shared_bytes = 70000;
  core.dynamic_shared = core.dependent = true;
  core.arguments = {{"input", input}, {"weights", weights}, {"batch", Scalar{Dim::batch()}}};
  Launch reduce;
  reduce.suffix = "_reduce";
  reduce.shared_bytes = 512;
  reduce.arguments = {{"workspace", Pointer{Buffer::workspace, Dim::batch() * 16}},
                      {"residual", Pointer{Buffer::residual, {i64{1} << 32}}},
                      {"count", Scalar{{-2}}},
                      {"out", Pointer{Buffer::out}}};
  return {5, {core, reduce}, Dim::batch() * (i64{1} << 30) + 16};
}

TEST(Launcher, AsksCudaForExactlyWhatThePlanSays) {
  const ScratchFolder folder;
  ExportedKernel kernel = sample_kernel(0.125, false);
  kernel.program.plan = two_step_plan();
  write_file_atomically(folder / "launcher.inc", render_launcher(kernel));
  const Outcome run =
      run_shell(folder, "nvcc -std=c++17 -x c++ -cudart none -Xcompiler -Wall,-Wextra,-Werror -I. '" CONVTUNE_SOURCE_DIR
                        "/tests/export/fake_cuda.inc' && ./a.out");
  ASSERT_EQ(run.code, 0) << run.err;
  EXPECT_EQ(run.out,
            "workspace 5368709136\n"
            "device 3\n"
            "im2col type=0 swizzle=2 promotion=2 dims=64,9,8,500000,5 strides=128,1152,9216,4608000000 steps=1,2,3,4,1 "
            "lower=-1,-2,-3 upper=0,1,2 channels=32 pixels=96\n"
            "tiled type=2 swizzle=0 promotion=0 dims=32,48 strides=128 steps=1,1 box=8,16\n"
            "allow 70000\n"
            "core grid=132,19,3 block=128,3,1 shared=70000 dependent=1 stream=0x50 (0x1000, 0x2010, 5)\n"
            "reduce grid=1,1,1 block=1,1,1 shared=0 dependent=0 stream=0x50 (0x4050, 0x100006000, -2)\n"
            "returned 0\n"
            "misaligned 1\n"
            "null 1\n");
}

TEST(Info, DescribesAPlainKernel) {
  const Json info = info_of(sample_kernel(0.125, true));
  EXPECT_EQ(info.begin().key(), "grid_size");
  EXPECT_EQ(info["grid_size"].dump(), "[7,1,1]");
  EXPECT_EQ(info["block_size"].dump(), "[32,2,1]");
  EXPECT_EQ(info["latency"].dump(), "0.125");
  EXPECT_EQ(info["abi"].dump(), R"("plain")");
  EXPECT_EQ(info["params"].dump(), R"({"tile":7,"order":"rows","family":"mma"})");
  EXPECT_EQ(info["nvcc_flags"].dump(), R"(["-std=c++17","-gencode=arch=compute_90a,code=sm_90a"])");
  EXPECT_TRUE(info["measured"].get<bool>());
  EXPECT_FALSE(info.contains("launcher"));
  EXPECT_THAT(info["code"].get<std::string>().substr(info["kernel_offset"]),
              StartsWith("extern \"C\" __global__ void demo("));
}

TEST(Info, GivesAnExtendedKernelALauncherAndAnUnmeasuredOneNoLatency) {
  const Json info = info_of(sample_kernel(std::nullopt, false));
  EXPECT_EQ(info["abi"].dump(), R"("extended")");
  EXPECT_EQ(info["launches"][0]["kernel"].dump(), R"("demo_kernel")");
  EXPECT_THAT(info["launcher"].get<std::string>(), HasSubstr("extern \"C\" int demo("));
  EXPECT_TRUE(info["latency"].is_null());
  EXPECT_FALSE(info["measured"].get<bool>());
  EXPECT_FALSE(info["verified"].get<bool>());
}

TEST(Cuda, OpensWithTheProblemTheMeasurementAndTheBuildCommand) {
  ExportedKernel kernel = sample_kernel(0.125, true);
  kernel.device.name = "GPU\nint stray;";
  const std::vector<OutputFile> files = kCudaFormat.render(kernel, "out/layer.cu");
  const std::string comment = files.at(0).text.substr(0, files[0].text.find("\n\n"));
  for (const std::string& line : split(comment, '\n')) EXPECT_THAT(line, StartsWith("// "));
  for (const char* fact : {"--shape 2,16,8,8,16,3,1,1", "125.00 us", "code=sm_90a", " layer.cu -lcuda"}) {
    EXPECT_THAT(comment, HasSubstr(fact));
  }
  EXPECT_EQ(files.at(1).path, "out/layer.h");
  EXPECT_THAT(files[1].text, HasSubstr("f16  [16][3][3][16], the weight tensor as [F][Kh][Kw][C]"));
  EXPECT_THAT(kCudaFormat.render(sample_kernel(std::nullopt, true), "a.cu")[0].text, HasSubstr("UNMEASURED"));
  EXPECT_THROW(kCudaFormat.render(kernel, "layer.h"), BadInput);
}

TEST(Formats, DescribeEveryTensorAndTheEpilogue) {
  ExportedKernel kernel = sample_kernel(0.125, true);
  kernel.problem = parse_problem({.gemm = "3,4,5",
                                  .alpha = "2",
                                  .beta = "0.5",
                                  .epilogue = "scale,bias,leaky_relu:0.1",
                                  .dtype = "s8",
                                  .trans_b = true});
  const std::string formula = "out = leaky_relu(2 * a @ b.T * scale + bias + 0.5 * residual, 0.1), with s32 sums";
  const std::string header = kCudaFormat.render(kernel, "a.cu").at(1).text;
  EXPECT_THAT(header, HasSubstr(formula));
  EXPECT_THAT(header, HasSubstr("residual   s8   [3][4]"));
  const Json info = info_of(kernel);
  EXPECT_EQ(info["computes"].get<std::string>(), formula);
  EXPECT_EQ(info["tensors"][2].dump(),
            R"({"buffer":"bias","meaning":"scales and biases","dtype":"f32","shape":[2,4],"axes":"[2][N]"})");
  EXPECT_THAT(default_name(kernel.problem, ""), StartsWith("gemm_"));
}

TEST(Names, MustBeUsableInC) {
  for (const char* name : {"", "3x3", "a-b", "a b", "_Conv", "int", "class", "main", "threadIdx", "caf\xC3\xA9"}) {
    EXPECT_THROW(check_name(name), BadInput) << name;
  }
  EXPECT_NO_THROW(check_name("layer_0"));
}

TEST(Names, DefaultsDifferAndLayersStayHarmless) {
  EXPECT_NE(default_name(sample_problem(), ""), default_name(sample_problem("2,16,8,8,16,3,1,0"), ""));
  EXPECT_NE(default_name(sample_problem(), "a.b"), default_name(sample_problem(), "a-b"));
  EXPECT_NO_THROW(check_name(default_name(sample_problem(), "../3x3 \"x\";")));
  EXPECT_EQ(folder_name("l1.3x3"), "l1.3x3");
  EXPECT_EQ(folder_name(".."), "_..");
  EXPECT_THAT(folder_name("/a/../../b"), Not(HasSubstr("/")));
}

TEST(LoadKernel, ATrialWithoutItsProgramIsMeasuredOnlyIfItRendersTheSame) {
  const ScratchFolder folder;
  Database database(folder / "nni.sqlite", Database::Access::create);
  const SearchRecord record = sample_search();
  const Candidate candidate = list_space(record.problem, record.device, {}).candidates.at(0);
  TrialProgram real = sample_trial(0, 2.0, candidate.family, candidate.plain);
  real.trial.config = candidate.config;
  real.program = render_program(record.problem, record.device, candidate);
  const TrialProgram outdated = real;
  real.trial.program_hash = program_hash(real.program);

  SampleSearch search(database);
  const TrialProgram winner = search.add(sample_trial(1, 1.0, candidate.family, candidate.plain));
  const auto load = [&](const TrialProgram& sample) {
    return load_kernel(database, database.subjects().at(0), sample.trial, "demo");
  };
  EXPECT_EQ(load(winner).program, winner.program);
  EXPECT_EQ(load(search.add(real)).trial.latency_ms, 2.0);
  EXPECT_FALSE(load(search.add(outdated)).measured());
  EXPECT_THROW(load(search.add(failing(real, Status::wrong_result))), BadInput);
}

}  // namespace
}  // namespace convtune
