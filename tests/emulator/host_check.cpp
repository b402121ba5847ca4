#include "emulator/host_check.hpp"

#include <algorithm>

#include "profiler/host_gpu.hpp"
#include "profiler/tally.hpp"
#include "profiler/tensors.hpp"
#include "reference/naive_kernel.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune::emulator {
namespace {

// g++ cannot give a coroutine C linkage, so pointers to the kernels are exported instead.
SharedLibrary check_for_host(const std::string& source, bool has_stages) {
  return compile_for_host_gpu(
      "#include \"" CONVTUNE_SOURCE_DIR "/tests/profiler/host_gpu.inc\"\n" + replace_all(source, "extern \"C\"", "") +
      "extern \"C\" { auto* fill = &visit_nest_inputs; auto* judge = &compare_nest_output;\n"
      "auto* naive = +[](Pointers* all, Settings settings, int stage) { run_nest(*all, settings" +
      (has_stages ? ", stage" : "") + "); }; }\n");
}

template <typename... Arguments>
void launch_on_host(const SharedLibrary& library, const char* name, Arguments... arguments) {
  const auto kernel = *library.symbol<void (*)(Arguments...)>(name);
  const auto thread = [&] { kernel(arguments...); };
  const auto start = [](const void* context) { (*static_cast<decltype(thread)*>(context))(); };
  const auto run_grid = library.symbol<bool(unsigned, unsigned, void (*)(const void*), const void*)>("run_grid");
  if (!run_grid(2, NaiveKernel::kThreads, start, &thread)) throw Error("threads parted at a barrier");
}

}  // namespace

HostCheck::HostCheck(const std::string& source, CheckedCall call)
    : library_(check_for_host(source, call.stages > 1)), call_(std::move(call)) {}

std::uint64_t HostCheck::rejected_outputs(TestData data,
                                          const std::function<void(std::vector<std::string>&)>& compute) const {
  reference::TestInputs inputs = call_.inputs;
  std::vector<std::string> tensors(inputs.count + call_.outputs.size());
  std::vector<const void*> pointers;
  for (int i = 0; i < inputs.count; ++i) {
    reference::Array& array = inputs.at.at(i).array;
    tensors[i].assign(array.elements * array.bytes, static_cast<char>(kPoison));
    array.address = reinterpret_cast<std::uint64_t>(pointers.emplace_back(tensors[i].data()));
  }
  launch_on_host(library_, "fill", inputs, std::uint64_t{7}, static_cast<int>(data), i64{0},
                 static_cast<Tally*>(nullptr));

  std::vector<std::vector<std::uint64_t>> allowed;  // and then the scratch arrays
  i64 longest = 0;
  for (const reference::Array& output : call_.outputs) {
    tensors[pointers.size()].assign(output.elements * output.bytes, static_cast<char>(kPoison));
    pointers.push_back(allowed.emplace_back(output.elements, ~std::uint64_t{0}).data());
    longest = std::max<i64>(longest, output.elements);
  }
  for (const i64 bytes : call_.scratch_bytes)
    pointers.push_back(allowed.emplace_back(bytes / sizeof(std::uint64_t)).data());
  for (int stage = 0; stage < call_.stages; ++stage)
    launch_on_host(library_, "naive", pointers.data(), NaiveKernel::Settings{0, longest}, stage);

  compute(tensors);
  Tally wrong, stray;
  for (size_t i = 0; i < call_.outputs.size(); ++i) {
    reference::Array output = call_.outputs[i];
    output.address = reinterpret_cast<std::uint64_t>(tensors[inputs.count + i].data());
    launch_on_host(library_, "judge", output, allowed[i].data(), i64{0}, output.elements, int{kPoison}, &wrong, &stray);
  }
  return wrong.faults + stray.faults;
}

}  // namespace convtune::emulator
