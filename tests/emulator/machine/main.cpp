#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <exception>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "codegen/program.hpp"
#include "emulator/machine/cluster.hpp"
#include "emulator/machine/instruction.hpp"
#include "emulator/machine/tensor_map.hpp"
#include "support/files.hpp"
#include "support/shared_library.hpp"

namespace convtune::emulator {
namespace {

constexpr const char* kUsage =
    "usage: emulator FOLDER BATCH forwards|backwards\n"
    "         Runs FOLDER/kernels.so by FOLDER/plan.json, on the files a, b, bias, residual and out there,\n"
    "         or on t0, t1, ... A file such as b.constant lets a kernel read b before its wait.\n"
    "       emulator --decode STATEMENT...\n"
    "         Fails if an instruction has no host twin.";

constexpr rlim_t kMostCpuSeconds = 120;

// Room for any of a kernel's parameters.
struct alignas(64) Parameter {
  union {
    unsigned char* pointer;
    int number;
    const BoundMap* map;
    unsigned char whole_map[128];
  };
};

Dim3 as_dim3(i64 x, i64 y, i64 z) { return {static_cast<u32>(x), static_cast<u32>(y), static_cast<u32>(z)}; }

// One call of a program.
class Run {
 public:
  Run(const std::filesystem::path& folder, i64 batch, bool backwards)
      : folder_(folder),
        kernels_(folder / "kernels.so"),
        plan_(Json::parse(read_file(folder / "plan.json")).get<LaunchPlan>()),
        batch_(batch),
        backwards_(backwards) {
    for (const Buffer buffer : {Buffer::a, Buffer::b, Buffer::bias, Buffer::residual, Buffer::out}) {
      load(buffer);
    }
    tensors_.emplace_back(plan_.workspace_bytes.at(plan_.batch));
    for (size_t i = 0; i < kMostTensors && std::filesystem::exists(file_of(tensor_buffer(i))); ++i)
      load(tensor_buffer(i));
  }

  void complete() const {
    for (const Launch& one : plan_.launches) launch(one);
    for (const Buffer input : {Buffer::a, Buffer::b, Buffer::bias, Buffer::residual}) {
      require(tensor(input).text() == contents_of(input), "an input has been changed");
    }
    write_file_atomically(file_of(Buffer::out), tensor(Buffer::out).text());
    for (size_t i = 0; kBufferNames.size() + i < tensors_.size(); ++i) {
      write_file_atomically(file_of(tensor_buffer(i)), tensor(tensor_buffer(i)).text());
    }
  }

 private:
  std::filesystem::path file_of(Buffer buffer) const { return folder_ / name_of(buffer); }
  std::string contents_of(Buffer buffer) const {
    return std::filesystem::exists(file_of(buffer)) ? read_file(file_of(buffer)) : "";
  }
  void load(Buffer buffer) {
    const std::string bytes = contents_of(buffer);
    std::copy(bytes.begin(), bytes.end(), tensors_.emplace_back(bytes.size()).data());
  }
  const GuardedMemory& tensor(Buffer buffer) const { return tensors_[static_cast<int>(buffer)]; }
  unsigned char* address(const Pointer& at) const { return tensor(at.buffer).data() + at.offset.at(batch_); }

  void launch(const Launch& launch) const {
    std::deque<BoundMap> maps;
    std::deque<Parameter> values;
    std::vector<void*> parameters;
    for (const Argument& argument : launch.arguments) {
      Parameter& value = values.emplace_back();
      parameters.push_back(&value);
      if (const auto* map = std::get_if<TensorMap>(&argument.value)) {
        value.map = &maps.emplace_back(*map, address(map->base), batch_);
      } else if (const auto* scalar = std::get_if<Scalar>(&argument.value)) {
        value.number = static_cast<int>(scalar->value.at(batch_));
      } else {
        value.pointer = address(std::get<Pointer>(argument.value));
      }
    }
    std::vector<const GuardedMemory*> awaited;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      if (!std::filesystem::exists(file_of(static_cast<Buffer>(i)).concat(".constant")))
        awaited.push_back(&tensors_[i]);
    }
    Start* const start = kernels_.symbol<Start>(fmt::format("start_{}{}", kProgramName, launch.suffix).c_str());
    run_grid({.blocks = as_dim3(launch.grid[0].at(batch_), launch.grid[1].at(batch_), launch.grid[2].at(batch_)),
              .threads = as_dim3(launch.block[0], launch.block[1], launch.block[2]),
              .cluster_blocks = static_cast<u32>(launch.cluster),
              .shared_bytes = static_cast<std::size_t>(launch.shared_bytes),
              .dependent = launch.dependent,
              .backwards = backwards_,
              .tensors = awaited,
              .kernel = [&] { start(parameters.data()); }});
  }

  std::filesystem::path folder_;
  SharedLibrary kernels_;
  LaunchPlan plan_;
  i64 batch_;
  bool backwards_;
  std::vector<GuardedMemory> tensors_;  // one for each Buffer
};

void limit_time() {
  std::signal(SIGXCPU, [](int) { fault("the kernel seems to be endless"); });
  const rlimit limit{kMostCpuSeconds, kMostCpuSeconds + 10};
  setrlimit(RLIMIT_CPU, &limit);
}

void obey(const std::vector<std::string>& arguments) {
  if (!arguments.empty() && arguments[0] == "--decode") {
    std::for_each(arguments.begin() + 1, arguments.end(), decode_statement);
    return;
  }
  require(arguments.size() == 3 && (arguments[2] == "forwards" || arguments[2] == "backwards"), kUsage);
  limit_time();
  Run(std::filesystem::absolute(arguments[0]), std::stoll(arguments[1]), arguments[2] == "backwards").complete();
}

}  // namespace
}  // namespace convtune::emulator

int main(int count, char** words) {
  try {
    convtune::emulator::obey({words + 1, words + count});
  } catch (const std::exception& error) {
    convtune::emulator::fault(error.what());
  }
}
