#pragma once

#include <string>
#include <vector>

#include "gpu/loaded_program.hpp"
#include "profiler/profiler.hpp"
#include "profiler/tensors.hpp"

namespace convtune::emulator {

// As HostProgram::run, for a program whose tensors are numbered.
inline void run_on_the_gpu(const Executable& executable, std::vector<std::string>& tensors) {
  const LoadedProgram program(executable.image, executable.plan);
  const Stream stream;
  const DeviceMemory workspace(program.workspace_bytes());
  if (program.workspace_bytes() > 0) stream.fill(workspace.region(), kPoison);
  Buffers buffers{};
  buffers.at(static_cast<size_t>(Buffer::workspace)) = workspace.address();
  std::vector<DeviceMemory> memory;
  for (const std::string& bytes : tensors) {
    const auto buffer = static_cast<size_t>(tensor_buffer(memory.size()));
    buffers.at(buffer) = memory.emplace_back(std::ssize(bytes)).address();
    stream.upload(bytes.data(), memory.back().region());
  }
  program.launch(buffers, stream.get());
  for (size_t i = 0; i < tensors.size(); ++i) stream.download(memory[i].region(), tensors[i].data());
}

}  // namespace convtune::emulator
