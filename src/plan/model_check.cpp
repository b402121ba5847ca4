#include "plan/model_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "support/error.hpp"

namespace convtune {
namespace {

void require_within(std::string_view what, i64 value, i64 least, i64 most) {
  if (value < least || value > most) {
    throw BadInput(fmt::format("{} is {}, and must be from {} to {}", what, value, least, most));
  }
}

void require_all_within(std::string_view what, const std::vector<i64>& values, i64 count, i64 least, i64 most) {
  if (std::ssize(values) != count) throw BadInput(fmt::format("{} has {} values, not {}", what, values.size(), count));
  for (const i64 value : values) require_within(what, value, least, most);
}

void require_index(std::string_view what, size_t index, size_t count) {
  if (index >= count) throw BadInput(fmt::format("there is no {} {}, as there are {}", what, index, count));
}

void require_symbol_part(std::string_view what, std::string_view text) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  if (text.find_first_not_of(kAllowed) != std::string_view::npos) {
    throw BadInput(fmt::format("{} has more than letters, digits and _", what));
  }
}

void check_size(std::string_view what, const Dim& size, i64 batch, i64 least, i64 most) {
  require_within(what, size.at(batch), least, most);
}

// The driver checks the finer rules when it encodes the map.
void check_tensor_map(const TensorMap& map, i64 batch) {
  const i64 rank = std::ssize(map.dims);
  require_within("a tensor map's rank", rank, map.im2col ? 3 : 1, 5);
  for (const Dim& size : map.dims) check_size("a tensor map's size", size, batch, 1, i64{1} << 32);
  require_all_within("byte_strides", map.byte_strides, rank - 1, 0, i64{1} << 40);
  require_all_within("element_strides", map.element_strides, rank, 1, 8);
  if (map.im2col) {
    require_all_within("lower_corner", map.im2col->lower_corner, rank - 2, SHRT_MIN, SHRT_MAX);
    require_all_within("upper_corner", map.im2col->upper_corner, rank - 2, SHRT_MIN, SHRT_MAX);
    require_within("a tensor map's number of channels", map.im2col->channels, 1, 256);
    require_within("a tensor map's number of pixels", map.im2col->pixels, 1, 1024);
  } else {
    require_all_within("box", map.box, rank, 1, 256);
  }
  const auto require_among = [](std::string_view what, i64 value, std::initializer_list<i64> choices) {
    if (std::ranges::count(choices, value) == 0) throw BadInput(fmt::format("{} cannot be {}", what, value));
  };
  require_among("element_bytes", map.element_bytes, {1, 2, 4, 8});
  require_among("swizzle_bytes", map.swizzle_bytes, {0, 32, 64, 128});
  require_among("l2_promotion_bytes", map.l2_promotion_bytes, {0, 64, 128, 256});
}

const Pointer* pointer_in(const Argument& argument) {
  const auto* map = std::get_if<TensorMap>(&argument.value);
  return map != nullptr ? &map->base : std::get_if<Pointer>(&argument.value);
}

void check_launch(const Launch& launch, i64 batch) {
  require_symbol_part("a launch's suffix", launch.suffix);
  for (size_t axis = 0; axis < 3; ++axis) {
    check_size("a grid's size", launch.grid[axis], batch, 1, axis == 0 ? INT_MAX : USHRT_MAX);
    require_within("a block's size", launch.block[axis], 1, 1024);
  }
  require_within("a block's number of threads", launch.block[0] * launch.block[1] * launch.block[2], 1, 1024);
  require_within("a cluster's size", launch.cluster, 1, 16);
  require_within("the size of shared memory", launch.shared_bytes, 0, 1 << 20);
  require_within("the number of arguments", std::ssize(launch.arguments), 1, kMostArguments);
  for (const Argument& argument : launch.arguments) {
    require_symbol_part("an argument's name", argument.name);
    if (const auto* map = std::get_if<TensorMap>(&argument.value)) check_tensor_map(*map, batch);
    if (const Pointer* pointer = pointer_in(argument)) {
      check_size("a pointer's offset", pointer->offset, batch, 0, kMostAreaBytes);
    } else {
      check_size("an integer argument", std::get<Scalar>(argument.value).value, batch, INT_MIN, INT_MAX);
    }
  }
}

void check_kernel(const ModelPlan::Kernel& kernel) {
  if (kernel.image.empty()) throw BadInput("it has no compiled code");
  for (const double ms : {kernel.latency_ms.value_or(0), kernel.floor_ms}) {
    if (!std::isfinite(ms) || ms < 0) throw BadInput("one of its times is negative or not finite");
  }
  const LaunchPlan& plan = kernel.plan;
  require_within("its batch", plan.batch, 1, INT_MAX);
  check_size("its workspace's size", plan.workspace_bytes, plan.batch, 0, kMostAreaBytes);
  for (const Launch& launch : plan.launches) check_launch(launch, plan.batch);
}

i64 area_bytes(const ModelPlan& plan, const Binding& binding) {
  switch (binding.area) {
    case Binding::Area::input:
      require_index("input", binding.index, plan.inputs.size());
      return plan.inputs[binding.index].type.bytes();
    case Binding::Area::output:
      require_index("output", binding.index, plan.outputs.size());
      return plan.outputs[binding.index].type.bytes();
    case Binding::Area::weight:
      require_index("weight", binding.index, plan.weights.size());
      return std::ssize(plan.weights[binding.index].tensor.bytes);
    default:
      require_index("workspace", binding.index, 1);
      return plan.workspace_bytes;
  }
}

void check_step(const ModelPlan& plan, const ModelPlan::Step& step) {
  require_index("kernel", step.kernel, plan.kernels.size());
  if (step.flow) {
    for (const size_t source : step.flow->sources) require_index("step", source, plan.steps.size());
    for (const size_t output : step.flow->outputs) require_index("output", output, plan.outputs.size());
  }
  for (const auto& [buffer, binding] : step.buffers) {
    require_index("buffer", static_cast<size_t>(buffer), kMostBuffers);
    const std::string what = fmt::format("the offset of `{}`", name_of(buffer));
    require_within(what, binding.offset, 0, area_bytes(plan, binding));
    if (binding.offset % 16 != 0) throw BadInput(fmt::format("{} is {}, not a multiple of 16", what, binding.offset));
  }
  const LaunchPlan& launches = plan.kernels[step.kernel].plan;
  for (const Launch& launch : launches.launches) {
    for (const Argument& argument : launch.arguments) {
      const Pointer* pointer = pointer_in(argument);
      if (pointer == nullptr) continue;
      const auto bound = step.buffers.find(pointer->buffer);
      if (bound == step.buffers.end()) throw BadInput(fmt::format("`{}` is not bound", name_of(pointer->buffer)));
      const i64 room = area_bytes(plan, bound->second) - bound->second.offset;
      require_within("a pointer's offset", pointer->offset.at(launches.batch), 0, room);
      if (pointer->buffer == Buffer::workspace) {
        require_within("its kernel's workspace", launches.workspace_bytes.at(launches.batch), 0, room);
      }
    }
  }
}

template <class Item, class Check>
void check_each(std::string_view kind, const std::vector<Item>& items, const Check& check) {
  for (size_t index = 0; index < items.size(); ++index) {
    at_place(fmt::format("{} {}", kind, index), [&] { check(items[index]); });
  }
}

}  // namespace

void check_type(const TensorType& type) {
  require_within("a tensor's rank", std::ssize(type.shape), 0, 64);
  i64 bytes = size_of(type.dtype);
  for (const i64 size : type.shape) {
    require_within("a tensor's size", size, 0, kMostAreaBytes / bytes);
    bytes *= std::max<i64>(size, 1);
  }
}

void check_model(const ModelPlan& plan) {
  require_within("the workspace's size", plan.workspace_bytes, 0, kMostAreaBytes);
  require_within("the code's architecture", plan.arch, 1, 999);
  require_within("the GPU's architecture", plan.hardware_arch, plan.arch, 999);
  require_within("the number of multiprocessors", plan.multiprocessors, 1, INT_MAX);
  const auto check_port = [](const ModelPlan::Port& port) { check_type(port.type); };
  check_each("input", plan.inputs, check_port);
  check_each("output", plan.outputs, check_port);
  check_each("weight", plan.weights, [](const ModelPlan::Weight& weight) {
    const TensorType type = weight.tensor.type();
    check_type(type);
    if (std::ssize(weight.tensor.bytes) != type.bytes()) {
      throw BadInput(fmt::format("{} bytes are not a tensor of {}", weight.tensor.bytes.size(), to_string(type)));
    }
  });
  check_each("kernel", plan.kernels, check_kernel);
  check_each("step", plan.steps, [&](const ModelPlan::Step& step) { check_step(plan, step); });
}

}  // namespace convtune
