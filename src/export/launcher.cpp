#include "export/launcher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "export/fill.hpp"
#include "export/launch_code.hpp"
#include "export/ranged_launcher.hpp"
#include "export/signature.hpp"

namespace convtune {
namespace {

constexpr i64 kPointerAlignment = 16;
constexpr i64 kWorkspaceAlignment = 256;

i64 workspace_of(const Program& program) { return program.plan.workspace_bytes.at(program.plan.batch); }

// How NAME_dynamic cuts a batch that no bucket holds.
struct Pieces {
  explicit Pieces(const ExportedKernel& kernel) : largest(kernel.buckets.back().batch()) {
    const ProductProblem& problem = kernel.problem.product();
    a_bytes = problem.a_elements() / problem.batch * size_of(problem.dtype);
    out_bytes = problem.out_elements() / problem.batch * size_of(problem.out_dtype);
    residual_bytes = problem.epilogue.residual ? out_bytes : 0;
    const i64 aligned_images = kPointerAlignment / std::gcd(kPointerAlignment, std::gcd(a_bytes, out_bytes));
    staged = largest < aligned_images;
    images = staged ? largest : largest / aligned_images * aligned_images;

    for (const Bucket& bucket : kernel.buckets)
      workspace_bytes = std::max(workspace_bytes, workspace_of(bucket.program));
    if (!staged) return;
    const auto take = [&](i64 image_bytes) {
      const i64 offset = round_up(workspace_bytes, kWorkspaceAlignment);
      workspace_bytes = offset + images * image_bytes;
      return offset;
    };
    a_offset = take(a_bytes);
    residual_offset = take(residual_bytes);
    out_offset = take(out_bytes);
  }

  i64 largest;
  i64 a_bytes = 0, residual_bytes = 0, out_bytes = 0;  // of one image
  i64 images = 0;                                      // in each piece but the last
  // No bucket holds enough images to keep the next piece aligned, so pieces pass through the workspace, at these
  // offsets.
  bool staged = false;
  i64 a_offset = 0, residual_offset = 0, out_offset = 0;
  i64 workspace_bytes = 0;
};

std::string dynamic_launcher(const ExportedKernel& kernel) {
  const Pieces pieces(kernel);
  std::set<Buffer> buffers;
  if (pieces.staged) buffers.insert(Buffer::workspace);
  std::string functions;
  std::string choices;
  for (const Bucket& bucket : kernel.buckets) {
    const std::string prefix = kernel_prefix(kernel, bucket);
    if (bucket.program != kernel.program) functions += run_function(bucket.program.plan, prefix);
    choices += fmt::format("  if (batch <= {}) return run_{}(batch, call, stream);\n", bucket.batch(), prefix);
    buffers.merge(buffers_used(bucket.program.plan));
  }
  const std::string staging =
      pieces.staged ? fill_template("staging.cu.in", {{"A_OFFSET", std::to_string(pieces.a_offset)},
                                                      {"RESIDUAL_OFFSET", std::to_string(pieces.residual_offset)},
                                                      {"OUT_OFFSET", std::to_string(pieces.out_offset)}})
                    : "";
  return fill_template("dynamic.cu.in", {{"NAME", kernel.name},
                                         {"FUNCTIONS", functions},
                                         {"CHOICES", choices},
                                         {"LARGEST", std::to_string(pieces.largest)},
                                         {"PIECE", std::to_string(pieces.images)},
                                         {"A_BYTES", std::to_string(pieces.a_bytes)},
                                         {"RESIDUAL_BYTES", std::to_string(pieces.residual_bytes)},
                                         {"OUT_BYTES", std::to_string(pieces.out_bytes)},
                                         {"STAGING", staging},
                                         {"RUN_PIECE", pieces.staged ? "run_staged" : "run_bucket"},
                                         {"CHECKS", pointer_checks(Signature(kernel.problem), buffers)}});
}

}  // namespace

std::string pointer_checks(const Signature& signature, const std::set<Buffer>& buffers) {
  std::string text;
  for (const Buffer buffer : buffers) {
    text += fmt::format("  if (!host::usable({})) return cudaErrorInvalidValue;\n", signature.name(buffer));
  }
  return text;
}

std::string kernel_prefix(const ExportedKernel& kernel, const Bucket& bucket) {
  return kernel_prefix(kernel.name) + (bucket.program == kernel.program ? "" : fmt::format("_batch{}", bucket.batch()));
}

i64 workspace_bytes(const ExportedKernel& kernel) {
  return std::max({workspace_of(kernel.program), kernel.buckets.empty() ? 0 : Pieces(kernel).workspace_bytes,
                   ranged_workspace_bytes(kernel)});
}

std::string render_code(const ExportedKernel& kernel) {
  std::string code = renamed(kernel.program.source, kernel_prefix(kernel.name));
  for (const Bucket& bucket : kernel.buckets) {
    if (bucket.program != kernel.program) code += "\n" + renamed(bucket.program.source, kernel_prefix(kernel, bucket));
  }
  return code + ranged_code(kernel);
}

std::string render_launcher(const ExportedKernel& kernel) {
  const LaunchPlan& plan = kernel.program.plan;
  const bool needs_driver =
      std::ranges::any_of(kernel.programs(), [](const Program* program) { return has_tensor_map(program->plan); });
  const std::string prefix = kernel_prefix(kernel.name);
  const Signature signature(kernel.problem);
  return fill_template("launcher.cu.in", {{"NAME", kernel.name},
                                          {"MEMBERS", signature.members()},
                                          {"PARAMETERS", signature.parameters()},
                                          {"ARGUMENTS", signature.arguments()},
                                          {"PREFIX", prefix},
                                          {"INCLUDES", needs_driver ? "#include <cuda.h>\n" : ""},
                                          {"BATCH", std::to_string(plan.batch)},
                                          {"HELPERS", needs_driver ? fill_template("context.cu.in", {}) : ""},
                                          {"FUNCTIONS", run_function(plan, prefix)},
                                          {"WORKSPACE_BYTES", std::to_string(workspace_bytes(kernel))},
                                          {"CHECKS", pointer_checks(signature, buffers_used(plan))}}) +
         (kernel.buckets.empty() ? "" : dynamic_launcher(kernel)) + ranged_launcher(kernel);
}

}  // namespace convtune
