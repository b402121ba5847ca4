#include "reference/host_nest.hpp"

#include <fmt/format.h>

#include <utility>

#include "ir/values.hpp"
#include "profiler/host_gpu.hpp"
#include "reference/interpreter.hpp"
#include "reference/naive_kernel.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

std::vector<HostTensor> poisoned_outputs(const LoopNest& nest) {
  std::vector<HostTensor> outputs;
  for (const LoopNest::Output& output : nest.outputs) {
    outputs.push_back(
        {{output.elements}, output.dtype, std::string(output.elements * size_of(output.dtype), HostNest::kPoison)});
  }
  return outputs;
}

reference::Array array_of(const HostTensor& tensor) {
  return {tensor.dtype, tensor.shape[0], reinterpret_cast<std::uint64_t>(tensor.bytes.data())};
}

}  // namespace

LoopNest with_wide_outputs(LoopNest nest) {
  for (LoopNest::Output& output : nest.outputs) output.dtype = is_real(output.dtype) ? DataType::f32 : output.dtype;
  return nest;
}

SharedLibrary compile_nests_for_host(const std::vector<LoopNest>& nests) {
  std::string source = "#include <string.h>\n#define __noinline__\n";
  source += "#include \"" CONVTUNE_SOURCE_DIR "/tests/profiler/host_gpu.inc\"\n";
  for (size_t index = 0; index < nests.size(); ++index) {
    // g++ cannot give a coroutine C linkage, so pointers to the kernels are exported instead.
    const auto add = [&](const char* mode, const std::string& kernels, const std::vector<std::string>& others) {
      std::string own = replace_all(kernels, "extern \"C\"", "");
      own += fmt::format("extern \"C\" {{ auto* {}{} = +[](Pointers* p, Settings s) {{ run_nest(*p, s); }}; }}\n", mode,
                         index);
      for (const std::string& kernel : others)
        own += fmt::format("extern \"C\" {{ auto* {0}{1} = &{0}; }}\n", kernel, index);
      source += fmt::format("namespace {}_of_{} {{\n{}}}\n", mode, index, own);
    };
    add("allowed", reference::portable_nest_check_source(nests[index]), {"visit_nest_inputs", "compare_nest_output"});
    add("values", NaiveKernel(with_wide_outputs(nests[index]), NaiveKernel::Writes::values).source, {});
  }
  return compile_for_host_gpu(source);
}

template <typename... Arguments>
void HostNest::launch(const char* name, Arguments... arguments) const {
  const auto kernel = *library_.symbol<void (*)(Arguments...)>(fmt::format("{}{}", name, index_).c_str());
  const auto thread = [&] { kernel(arguments...); };
  const auto start = [](const void* context) { (*static_cast<decltype(thread)*>(context))(); };
  const auto run_grid = library_.symbol<bool(unsigned, unsigned, void (*)(const void*), const void*)>("run_grid");
  if (!run_grid(2, NaiveKernel::kThreads, start, &thread)) throw Error("threads parted at a barrier");
}

HostNest::HostNest(const SharedLibrary& library, size_t index, LoopNest nest, TestData data)
    : library_(library), index_(index), nest_(std::move(nest)), data_(data) {
  for (const auto& [dtype, elements] : nest_.inputs)
    inputs.push_back({{elements}, dtype, std::string(elements * size_of(dtype), 0)});
  visit_inputs(nullptr);
  for (const LoopNest::Output& output : nest_.outputs) {
    allowed_.push_back(
        {.shape = {}, .bytes = std::string(output.elements * reference::allowed_bytes(output.dtype), '\xFF')});
  }
  run_naive("allowed", allowed_);
}

void HostNest::visit_inputs(Tally* changed) {
  reference::TestInputs test = reference::test_inputs_of(nest_);
  for (size_t i = 0; i < inputs.size(); ++i) test.at.at(i).array = array_of(inputs[i]);
  launch("visit_nest_inputs", test, std::uint64_t{7}, static_cast<int>(data_), i64{0}, changed);
}

std::uint64_t HostNest::changed_inputs() {
  std::vector<Tally> tallies(inputs.size());
  visit_inputs(tallies.data());
  std::uint64_t changed = 0;
  for (const Tally& tally : tallies) changed += tally.faults;
  return changed;
}

void HostNest::run_naive(const char* kernel, std::vector<HostTensor>& outputs) const {
  std::vector<const void*> pointers;
  for (const HostTensor& input : inputs) pointers.push_back(input.bytes.data());
  for (HostTensor& output : outputs) pointers.push_back(output.bytes.data());
  launch(kernel, pointers.data(), NaiveKernel::Settings{0, i64{1} << 40, reference::roundings_of(nest_, data_)});
}

std::vector<HostTensor> HostNest::naive_outputs() const {
  std::vector<HostTensor> outputs = poisoned_outputs(with_wide_outputs(nest_));
  run_naive("values", outputs);
  return outputs;
}

std::vector<HostTensor> HostNest::interpreted(const LoopNest& nest) const {
  std::vector<HostTensor> outputs = poisoned_outputs(nest);
  std::vector<const char*> from;
  std::vector<char*> to;
  for (const HostTensor& input : inputs) from.push_back(input.bytes.data());
  for (HostTensor& output : outputs) to.push_back(output.bytes.data());
  interpret(nest, from, to);
  return outputs;
}

HostNest::Verdict HostNest::verdict_on(const std::vector<HostTensor>& outputs) const {
  Tally wrong;
  Tally stray;
  for (size_t i = 0; i < outputs.size(); ++i) {
    launch("compare_nest_output", array_of(outputs[i]), allowed_[i].bytes.data(), i64{0}, i64{outputs[i].shape[0]},
           int{kPoison}, &wrong, &stray);
  }
  return {wrong.faults, stray.faults};
}

}  // namespace convtune
