// One program that checks a kernel against templates/check, and times it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "export/cuda.hpp"
#include "export/fill.hpp"
#include "export/formats.hpp"
#include "profiler/check/source.hpp"
#include "profiler/check/test_data.hpp"
#include "profiler/check/tiling.hpp"
#include "support/resources.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// The reference has its batch compiled in, so a batch of any size is checked in pieces. Their batch is a multiple of
// four, since the inputs are written four values at a time.
ProductProblem piece_of(const ExportedKernel& kernel) {
  ProductProblem piece = kernel.problem.product();
  if (!kernel.buckets.empty()) piece.batch = piece.is_gemm() ? 256 : 4;
  return piece;
}

std::string data_constant(const ProductProblem& problem, TestData data) {
  const Spread spread = spread_of(problem, data);
  const Tolerance tolerance = tolerance_of(problem, data);
  return fmt::format("{{{}, {{{:.9e}f, {:.9e}f, {:.9e}f, {:.9e}f}}, {{{:.9e}f, {:.9e}f}}}}", static_cast<int>(data),
                     spread.operands, spread.scales, spread.biases, spread.residual, tolerance.relative,
                     tolerance.typical);
}

std::string tensor_bytes(const ProductProblem& problem) {
  const i64 out = problem.out_span() * size_of(problem.out_dtype);
  return fmt::format("{}, {}, {}, {}, {}", problem.a_span() * size_of(problem.dtype), problem.b_bytes(),
                     problem.bias_elements() * size_of(problem.bias_dtype()),
                     problem.residual_span() * size_of(problem.out_dtype), out);
}

std::string profiler_file(const ExportedKernel& kernel) { return kernel.name + "_profiler.cu"; }

std::vector<OutputFile> render_profiler(const ExportedKernel& kernel, const std::filesystem::path& path) {
  const ProductProblem piece = piece_of(kernel);
  const Regime& regime = kernel.trial.regime;
  const bool dynamic = !kernel.buckets.empty();
  const std::string program = kernel.name + "_profiler";
  const std::string reference = std::string(resource("templates/check/hardware.cuh")) + portable_check_source(piece);
  const std::string comment =
      first_comment(kernel, is_stream(path) ? profiler_file(kernel) : path.filename().string(), program) +
      comment_line(fmt::format("Run: ./{}{}", program, dynamic ? " [BATCH]" : ""));
  return {
      {path, fill_template("profiler.cu.in",
                           {{"COMMENT", comment},
                            {"NAME", kernel.name},
                            {"KERNEL", cuda_source(kernel)},
                            {"REFERENCE", replace_all(reference, kEntryPoint, "__global__")},
                            {"SIZES", fmt::format("{}", fmt::join(check_sizes(piece), ", "))},
                            {"CALL", dynamic ? kernel.name + "_dynamic(static_cast<int>(batch), " : kernel.name + "("},
                            {"DYNAMIC", fmt::to_string(dynamic)},
                            {"BATCH", fmt::to_string(kernel.problem.batch())},
                            {"PIECE_BYTES", tensor_bytes(piece)},
                            {"PIECE_TRAFFIC", fmt::format("{:.0f}", piece.least_traffic_bytes())},
                            {"REFERENCE_BLOCKS", fmt::to_string(tiling_of(reference::layer_of(piece)).blocks)},
                            {"INTEGERS", data_constant(piece, TestData::integers)},
                            {"NORMAL", data_constant(piece, TestData::normal)},
                            {"TIMED", data_constant(piece, as_test_data(regime.data))},
                            {"WARM", fmt::to_string(regime.cache == CacheState::warm)},
                            {"REGIME", to_string(regime)},
                            {"CHECK", fill_template("profiler_check.cu.in", {})},
                            {"MAIN", fill_template("profiler_main.cu.in", {})}})}};
}

}  // namespace

const Format kProfilerFormat = {"profiler", false, profiler_file, render_profiler, false, true};

}  // namespace convtune
