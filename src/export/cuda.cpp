// A .cu file and its header, for a program to link.
#include "export/cuda.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "export/fill.hpp"
#include "export/formats.hpp"
#include "export/launcher.hpp"
#include "export/ranged_launcher.hpp"
#include "export/signature.hpp"
#include "problem/names.hpp"
#include "problem/tensors.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

std::string trial_comment(const std::string& title, const Trial& trial, const Device& device) {
  return comment_line(title + ": " + to_string(parameters_with_family(trial.family, trial.config))) +
         comment_line(measurement(trial, device));
}

std::string default_file(const ExportedKernel& kernel) { return kernel.name + ".cu"; }

// The file as nvcc's argument in a shell, whatever it is called.
std::string source_argument(const std::string& file) {
  return (file.ends_with(".cu") ? "" : "-x cu ") + shell_word(file.starts_with('-') ? "./" + file : file);
}

std::vector<OutputFile> render(const ExportedKernel& kernel, const std::filesystem::path& path) {
  const std::filesystem::path header = std::filesystem::path(path).replace_extension(".h");
  if (header == path)
    throw BadInput(fmt::format("-o '{}' is where the header goes. Name the .cu file.", path.string()));
  const std::string comment = first_comment(kernel, is_stream(path) ? default_file(kernel) : path.filename().string());
  const std::string source = comment + "\n" + cuda_source(kernel);
  if (is_stream(path)) return {{path, source}};  // with no place for a header
  return {{path, source},
          {header, fill_template("header.h.in", {{"COMMENT", comment}, {"DECLARATIONS", cuda_declarations(kernel)}})}};
}

}  // namespace

std::string tensor_table(const Problem& problem) {
  std::vector<std::string> lines;
  const Signature signature(problem);
  for (const TensorInfo& tensor : tensors_of(problem)) {
    const std::string& parameter = signature.name(buffer_named(tensor.argument));
    lines.push_back(fmt::format(" *   {:<10} {:<4} {}, the {}{}{}", parameter, to_string(tensor.dtype),
                                tensor.shape.empty() ? "scalar" : fmt::format("[{}]", fmt::join(tensor.shape, "][")),
                                tensor.meaning,
                                tensor.name.empty() || tensor.name == parameter ? "" : " " + tensor.name,
                                tensor.axes.empty() ? "" : " as " + tensor.axes));
    if (tensor.strides.empty()) continue;
    lines.push_back(fmt::format(" *   {:<15} with strides of {} elements; any gaps are left alone", "",
                                fmt::join(tensor.strides, ", ")));
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string comment_line(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c == '\\'; }, ' ');
  return "// " + text + "\n";
}

std::string c_string_text(std::string_view text) {
  std::string literal;
  for (const unsigned char c : text) {
    const bool is_plain = std::isalnum(c) != 0 || std::string_view(" -_./:").find(c) != std::string_view::npos;
    literal += is_plain ? std::string(1, c) : fmt::format("\\{:03o}", c);
  }
  return literal;
}

std::string measurement(const Trial& trial, const Device& device) {
  if (!trial.latency_ms) return fmt::format("UNMEASURED AND UNVERIFIED: written for {}, but never run", device.name);
  return fmt::format("Measured: {:.2f} us on {}, after a check against the reference", *trial.latency_ms * 1e3,
                     device.name);
}

std::string first_comment(const ExportedKernel& kernel, const std::string& file, const std::string& program) {
  std::vector<std::string> flags = kernel.nvcc_flags();
  if (kernel.device.hardware_arch > kernel.device.arch) {  // the newer GPU's driver finishes the PTX
    flags.push_back(fmt::format("-gencode=arch=compute_{0},code=compute_{0}", kernel.device.arch));
  }
  std::string text = comment_line(fmt::format("{}, exported by convtune {}", kernel.name, CONVTUNE_VERSION)) +
                     comment_line("Problem: " + to_flags(kernel.problem)) +
                     comment_line("Computes: " + formula(kernel.problem)) +
                     trial_comment("Kernel", kernel.trial, kernel.device);
  if (kernel.nni) {
    text += comment_line(
        fmt::format("nni_latency: {}, of another kernel, in NNI's trial {}", kernel.nni->metric, kernel.nni->job));
  }
  for (const Bucket& bucket : kernel.buckets) {
    text +=
        trial_comment(fmt::format("Dynamic kernel for a batch up to {}", bucket.batch()), bucket.trial, kernel.device);
  }
  CudaVersion oldest = oldest_cuda_for(kernel.program);
  for (const Program* each : kernel.programs()) oldest = std::max(oldest, oldest_cuda_for(*each));
  text += ranged_comment(kernel);
  text += comment_line(fmt::format("Needs: nvcc {} or later", to_string(oldest)));
  flags.emplace_back(program.empty() ? "-shared -Xcompiler -fPIC" : "-O2");
  return text + comment_line(fmt::format("Build: nvcc {} {} -lcuda -o {}", fmt::join(flags, " "), source_argument(file),
                                         program.empty() ? "lib" + kernel.name + ".so" : program));
}

std::string cuda_source(const ExportedKernel& kernel) { return render_code(kernel) + "\n" + render_launcher(kernel); }

std::string cuda_declarations(const ExportedKernel& kernel) {
  const char* const workspace =
      "\n *   workspace  scratch memory, not shared with a call that may run at the same time";
  std::string text =
      fill_template("declarations.h.in",
                    {{"NAME", kernel.name},
                     {"PARAMETERS", Signature(kernel.problem).parameters()},
                     {"TENSORS", tensor_table(kernel.problem) + (workspace_bytes(kernel) > 0 ? workspace : "")}});
  if (kernel.buckets.empty()) return text + ranged_declaration(kernel);
  return text + fill_template("dynamic.h.in", {{"NAME", kernel.name},
                                               {"BATCHES", fmt::format("{}", fmt::join(kernel.batches(), ", "))}});
}

const Format kCudaFormat = {"cuda", false, default_file, render};

}  // namespace convtune
