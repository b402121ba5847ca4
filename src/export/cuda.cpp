// A .cu file and its header, for a program to link.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "export/fill.hpp"
#include "export/formats.hpp"
#include "export/launcher.hpp"
#include "problem/names.hpp"
#include "problem/tensors.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// Stored text and file names must not be able to end the comment, or carry it onto the next line.
std::string comment_line(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c == '\\'; }, ' ');
  return "// " + text + "\n";
}

std::string measurement(const ExportedKernel& kernel) {
  if (!kernel.trial.latency_ms)
    return fmt::format("UNMEASURED AND UNVERIFIED: written for {}, but never run", kernel.device.name);
  return fmt::format("Measured: {:.2f} us on {}, after a check against the reference", *kernel.trial.latency_ms * 1e3,
                     kernel.device.name);
}

std::string default_file(const ExportedKernel& kernel) { return kernel.name + ".cu"; }

// The file as nvcc's argument in a shell, whatever it is called.
std::string source_argument(const std::string& file) {
  return (file.ends_with(".cu") ? "" : "-x cu ") + shell_word(file.starts_with('-') ? "./" + file : file);
}

std::string first_comment(const ExportedKernel& kernel, const std::string& file) {
  std::vector<std::string> flags = kernel.nvcc_flags();
  if (kernel.device.hardware_arch > kernel.device.arch) {  // the newer GPU's driver finishes the PTX
    flags.push_back(fmt::format("-gencode=arch=compute_{0},code=compute_{0}", kernel.device.arch));
  }
  return comment_line(fmt::format("{}, exported by convtune {}", kernel.name, CONVTUNE_VERSION)) +
         comment_line("Problem: " + to_flags(kernel.problem)) + comment_line("Computes: " + formula(kernel.problem)) +
         comment_line("Kernel: " + to_string(parameters_with_family(kernel.trial.family, kernel.trial.config))) +
         comment_line(measurement(kernel)) +
         comment_line(fmt::format("Build: nvcc {} -shared -Xcompiler -fPIC {} -lcuda -o lib{}.so",
                                  fmt::join(flags, " "), source_argument(file), kernel.name));
}

std::string tensor_table(const ExportedKernel& kernel) {
  std::vector<std::string> lines;
  for (const TensorInfo& tensor : tensors_of(kernel.problem)) {
    lines.push_back(fmt::format(" *   {:<10} {:<4} [{}], the {} as {}", tensor.argument, to_string(tensor.dtype),
                                fmt::join(tensor.shape, "]["), tensor.meaning, tensor.axes));
  }
  if (buffers_used(kernel.program.plan).contains(Buffer::workspace)) {
    lines.emplace_back(" *   workspace  scratch memory, not shared with a call that may run at the same time");
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::vector<OutputFile> render(const ExportedKernel& kernel, const std::filesystem::path& path) {
  const std::filesystem::path header = std::filesystem::path(path).replace_extension(".h");
  if (header == path)
    throw BadInput(fmt::format("-o '{}' is where the header goes. Name the .cu file.", path.string()));
  const bool is_stream = path == kStandardOutput || path.parent_path() == "/dev";  // with no place for a header
  const std::string comment = first_comment(kernel, is_stream ? default_file(kernel) : path.filename().string());
  const std::string source =
      fmt::format("{}\n{}\n{}", comment, renamed(kernel.program.source, kernel_prefix(kernel.name)),
                  render_launcher(kernel.program.plan, kernel.name));
  if (is_stream) return {{path, source}};
  return {{path, source},
          {header, fill_template("header.h.in",
                                 {{"COMMENT", comment}, {"NAME", kernel.name}, {"TENSORS", tensor_table(kernel)}})}};
}

}  // namespace

const Format kCudaFormat = {"cuda", false, default_file, render};

}  // namespace convtune
