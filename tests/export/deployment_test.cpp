// The host code of libraries and profilers, run against stand-ins for CUDA.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "cli/shell.hpp"
#include "export/library.hpp"
#include "store/samples.hpp"
#include "support/resources.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

ExportedKernel kernel_on(const std::string& target, std::optional<double> ms = 1.0, i64 shared_bytes = 0) {
  TrialProgram sample = sample_trial(1, ms);
  sample.program.plan.launches[0].shared_bytes = shared_bytes;
  return {"on_" + target, sample_problem(), target_device(target), sample.trial, sample.program};
}

TEST(Library, PrefersTheSameModelThenAKernelThatCanRun) {
  Library library{"net", {{"a", sample_problem()}, {"b\n#error", sample_problem()}}, {}, {}};
  library.kernels = {kernel_on("h200", std::nullopt), kernel_on("a100", 1.0, 150000), kernel_on("h100")};
  library.kernels[1].buckets = {{library.kernels[1].trial, library.kernels[1].program}};
  library.kernels[2].device.name = "H100\"\n#error";
  const ScratchFolder folder;
  for (const OutputFile& file : render_library(library)) {
    std::filesystem::create_directories((folder / file.path).parent_path());
    write_file_atomically(folder / file.path, file.text);
  }
  write_file_atomically(folder / "kernels.inc", R"(
#define KERNEL(name, number) \
  extern "C" int name(...) { return number; } \
  extern "C" size_t name##_workspace_size() { return number; }
KERNEL(on_h200, 1) KERNEL(on_a100, 3) KERNEL(on_h100, 2)
extern "C" int on_a100_dynamic(int batch) { return batch; })");
  const Outcome run =
      run_shell(folder,
                "nvcc -std=c++17 -x c++ -cudart none -Xcompiler -Wall,-Wextra,-Werror -I. src/dispatch.cpp "
                "'" CONVTUNE_SOURCE_DIR "/tests/export/fake_gpus.inc' && ./a.out");
  ASSERT_EQ(run.code, 0) << run.err;
  EXPECT_EQ(run.out,
            "workspace 3\nNVIDIA H200: 1 50\nNVIDIA GH200: 2 50\nNVIDIA B200: 3 50\n"
            "NVIDIA A10: 209 209\nTesla T4: 209 209\n");  // cudaErrorNoKernelImageForDevice
}

TEST(Library, NamesEachLayerApartAndListsAModelsNodesWithTheirWeights) {
  Library library{"net", {}, {kernel_on("h100")}, {}};
  for (const char* name : {"/stem/Conv", "a.b", "a-b", "c", "c_workspace_size", "../.."}) {
    library.layers.push_back({name, sample_problem()});
  }
  library.nodes.resize(2);
  ModelNode& stem = library.nodes[0];
  stem.layer = library.layers[0];
  stem.folded = {"/stem/Relu"};
  stem.input = "x";
  stem.weights = HostTensor{{2}, DataType::f16, std::string("w\0gt", 4)};
  stem.bias_input = "computed";
  library.nodes[1].layer.name = "never tuned";

  const std::vector<OutputFile> files = render_library(library);
  const Json manifest = Json::parse(files.at(0).text);
  std::vector<std::string> names;
  for (const Json& function : manifest.at("functions")) names.push_back(function.at("function"));
  EXPECT_THAT(names, testing::ElementsAre("net_stem_Conv", StartsWith("net_a_b_"), StartsWith("net_a_b_"), "net_c",
                                          StartsWith("net_c_workspace_size_"), StartsWith("net_")));
  EXPECT_NE(names[1], names[2]);
  EXPECT_EQ(manifest.at("nodes").at(0).dump(),
            R"({"node":"/stem/Conv","folded":["/stem/Relu"],"function":"net_stem_Conv",)"
            R"("values":{"a":"x","b":null,"bias":"computed","residual":null,"out":null},)"
            R"("files":{"a":null,"b":"weights/net_stem_Conv.b.bin","bias":null,"residual":null}})");
  EXPECT_TRUE(manifest.at("nodes").at(1).at("function").is_null());
  EXPECT_EQ(files.at(1).path, "weights/net_stem_Conv.b.bin");
  EXPECT_EQ(files[1].text, stem.weights->bytes);
}

// C[m,5] = A[m,7] B[7,5], with the fault that the environment names.
constexpr const char* kHostGemm = R"(
#include <cuda_runtime.h>
#include <string>
extern "C" __global__ void convtune_kernel(const float* a, const float* b, float* c, int m) {
  const std::string fault = getenv("FAULT");
  const bool skips_last = fault == "unwritten" || (fault == "late" && kernel_calls > 2);
  for (int i = 0; i < 5 * m - skips_last; ++i) {
    c[i] = 0;
    for (int k = 0; k < 7; ++k) c[i] += a[i / 5 * 7 + k] * b[k * 5 + i % 5];
  }
  if (fault == "slightly") c[5 * m - 1] += 0.01f;
  if (fault == "overrun") c[5 * m] = 0;
}
)";

TEST(ExportedProfiler, PassesARightKernelAtAnyBatchAndFailsEachFault) {
  ExportedKernel kernel = kernel_on("h100");
  kernel.problem = parse_problem({.gemm = "400,5,7", .dtype = "f32"});
  kernel.program.source = kHostGemm;
  kernel.program.plan.batch = 400;
  kernel.program.plan.launches[0].arguments.push_back({"batch", Scalar{Dim::batch()}});
  kernel.buckets = {{kernel.trial, kernel.program}};
  const ScratchFolder folder;
  const std::string source = kProfilerFormat.render(kernel, "profiler.cu").at(0).text;
  write_file_atomically(folder / "profiler.cpp", replace_all(source, resource("templates/check/hardware.cuh"), ""));
  write_file_atomically(folder / "cuda_runtime.h", "#include \"export/host_runtime.inc\"\n");
  const Outcome build = run_shell(folder, "c++ -std=c++20 -w -I. -I'" CONVTUNE_SOURCE_DIR "/tests' profiler.cpp");
  ASSERT_EQ(build.code, 0) << build.err;

  const auto expect = [&](const std::string& command, int code, const std::string& words) {
    const Outcome run = run_shell(folder, command);
    EXPECT_EQ(run.code, code) << command;
    EXPECT_THAT(run.out + run.err, HasSubstr(words)) << command;
  };
  expect("FAULT= ./a.out", 0, "all 2000 outputs at batch 400\ntime: 1000.000 us");
  expect("FAULT= ./a.out 901", 0, "all 4505 outputs at batch 901\ntime: 3000.000 us");
  expect("FAULT=slightly ./a.out 300", 1, "WRONG on small integers: 1 of 1500 outputs, of which 0");
  expect("FAULT=unwritten ./a.out 1", 1, "1 of 5 outputs, of which 1 NaN");
  expect("FAULT=overrun ./a.out 3", 1, "4 bytes were written outside");
  expect("FAULT=late ./a.out 3", 1, "WRONG in back-to-back calls");
  expect("FAULT= ./a.out 3x", 2, "whole number");
}

TEST(Nnfusion, RefusesWhatItsReaderCannotTake) {
  const auto refusal = [](const ExportedKernel& kernel) {
    return error_of([&] { kNnfusionFormat.render(kernel, "group.json"); });
  };
  EXPECT_EQ(refusal(kernel_on("h100", 1.0, 49152)), "");
  EXPECT_THAT(refusal(kernel_on("h100", 1.0, 49153)), HasSubstr("48 KiB"));
  ExportedKernel kernel = kernel_on("h100");
  kernel.name = "global";
  EXPECT_THAT(refusal(kernel), HasSubstr("global_conv"));
  kernel.problem.product().dtype = DataType::bf16;
  EXPECT_THAT(refusal(kernel), HasSubstr("bf16"));
}

}  // namespace
}  // namespace convtune
