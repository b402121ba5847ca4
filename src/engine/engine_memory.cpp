#include "engine/engine_memory.hpp"

#include <algorithm>
#include <bit>

namespace convtune {

RunSizes sizes_of_inputs(const ModelShapes& shapes, std::span<const HostTensor> inputs) {
  std::vector<TensorType> types(inputs.size());
  std::ranges::transform(inputs, types.begin(), &HostTensor::type);
  return shapes.sizes_for(types);
}

EngineMemory::EngineMemory(const Engine& engine, std::span<const HostTensor> inputs, const Stream& stream)
    : engine_(engine), sizes_(sizes_of_inputs(engine.shapes(), inputs)) {
  // All ones is a NaN in every real type, so a value that no kernel wrote cannot pass for a result.
  const auto allocate = [&](i64 bytes) {
    stream.fill(memory_.emplace_back(bytes).region(), 0xff);
    return std::bit_cast<void*>(memory_.back().address());
  };
  for (const HostTensor& input : inputs) {
    shape_pointers_.push_back(shapes_.emplace_back(numbers_of(input.shape)).data());
    input_pointers_.push_back(allocate(input.type().bytes()));
    if (!input.bytes.empty()) stream.upload(input.bytes.data(), memory_.back().region());
  }
  for (size_t index = 0; index < engine.outputs().size(); ++index)
    output_pointers_.push_back(allocate(engine.shapes().output_at(index, sizes_).bytes()));
  workspace_pointer_ = allocate(engine.workspace_bytes());
}

std::vector<HostTensor> EngineMemory::outputs(const Stream& stream) const {
  std::vector<HostTensor> tensors;
  for (size_t index = 0; index < output_pointers_.size(); ++index) {
    const TensorType type = engine_.shapes().output_at(index, sizes_);
    tensors.push_back({type.shape, type.dtype, std::string(static_cast<size_t>(type.bytes()), '\0')});
    if (type.bytes() > 0)
      stream.download(memory_[input_pointers_.size() + index].region(), tensors.back().bytes.data());
  }
  return tensors;
}

std::vector<HostTensor> run_once(const Engine& engine, std::span<const HostTensor> inputs) {
  const Stream stream;
  const EngineMemory memory(engine, inputs, stream);
  engine.run(memory.call(), stream.get());
  return memory.outputs(stream);
}

}  // namespace convtune
