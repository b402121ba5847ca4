#include "plan/model_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <set>

#include "ir/size_formula.hpp"
#include "plan/model_shapes.hpp"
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

// The launch plans that these functions get are at one set of sizes, and so hold only numbers.
void check_size(std::string_view what, const Dim& size, i64 least, i64 most) {
  require_within(what, size.as_number().value(), least, most);
}

// The driver checks the finer rules when it encodes the map.
void check_tensor_map(const TensorMap& map) {
  const i64 rank = std::ssize(map.dims);
  require_within("a tensor map's rank", rank, map.im2col ? 3 : 1, 5);
  for (const Dim& size : map.dims) check_size("a tensor map's size", size, 1, i64{1} << 32);
  require_within("the number of byte_strides", std::ssize(map.byte_strides), rank - 1, rank - 1);
  for (const Dim& stride : map.byte_strides) check_size("byte_strides", stride, 0, i64{1} << 40);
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

void check_launch(const Launch& launch) {
  require_symbol_part("a launch's suffix", launch.suffix);
  for (size_t axis = 0; axis < 3; ++axis) {
    check_size("a grid's size", launch.grid[axis], 1, axis == 0 ? INT_MAX : USHRT_MAX);
    require_within("a block's size", launch.block[axis], 1, 1024);
  }
  require_within("a block's number of threads", launch.block[0] * launch.block[1] * launch.block[2], 1, 1024);
  require_within("a cluster's size", launch.cluster, 1, 16);
  require_within("the size of shared memory", launch.shared_bytes, 0, 1 << 20);
  require_within("the number of arguments", std::ssize(launch.arguments), 1, kMostArguments);
  for (const Argument& argument : launch.arguments) {
    require_symbol_part("an argument's name", argument.name);
    if (const auto* map = std::get_if<TensorMap>(&argument.value)) check_tensor_map(*map);
    if (const Pointer* pointer = pointer_in(argument)) {
      check_size("a pointer's offset", pointer->offset, 0, kMostAreaBytes);
    } else {
      check_size("an integer argument", std::get<Scalar>(argument.value).value, INT_MIN, INT_MAX);
    }
  }
}

void check_kernel(const ModelPlan::Kernel& kernel) {
  if (kernel.image.empty()) throw BadInput("it has no compiled code");
  for (const double ms : {kernel.latency_ms.value_or(0), kernel.floor_ms}) {
    if (!std::isfinite(ms) || ms < 0) throw BadInput("one of its times is negative or not finite");
  }
  require_within("its batch", kernel.plan.batch, 1, INT_MAX);
}

template <class Item, class Check>
void check_each(std::string_view kind, const std::vector<Item>& items, const Check& check) {
  for (size_t index = 0; index < items.size(); ++index) {
    at_place(fmt::format("{} {}", kind, index), [&] { check(items[index]); });
  }
}

// Checks all that depends on the sizes, at one set of them.
class CheckAtSizes {
 public:
  CheckAtSizes(const ModelPlan& plan, RunSizes sizes) : plan_(plan), shapes_(plan), sizes_(std::move(sizes)) {}

  void run() {
    for (size_t index = 0; index < plan_.inputs.size(); ++index) check_type(shapes_.input_at(index, sizes_));
    for (size_t index = 0; index < plan_.outputs.size(); ++index) check_type(shapes_.output_at(index, sizes_));
    check_each("kernel", plan_.kernels, [&](const ModelPlan::Kernel& kernel) {
      const LaunchPlan& launches = launches_.emplace_back(at_sizes(kernel.plan, sizes_));
      check_size("its workspace's size", launches.workspace_bytes, 0, kMostAreaBytes);
      std::ranges::for_each(launches.launches, check_launch);
    });
    const auto check_steps = [&](const std::vector<ModelPlan::Step>& steps) {
      check_each("step", steps, [&](const ModelPlan::Step& step) { check_step(step, steps.size()); });
    };
    check_steps(plan_.steps);
    check_each("profile", plan_.varying.profiles,
               [&](const ModelPlan::Profile& profile) { check_steps(profile.steps); });
  }

 private:
  i64 area_bytes(const Binding& binding) const {
    switch (binding.area) {
      case Binding::Area::input:
        require_index("input", binding.index, plan_.inputs.size());
        return shapes_.input_at(binding.index, sizes_).bytes();
      case Binding::Area::output:
        require_index("output", binding.index, plan_.outputs.size());
        return shapes_.output_at(binding.index, sizes_).bytes();
      case Binding::Area::weight:
        require_index("weight", binding.index, plan_.weights.size());
        return std::ssize(plan_.weights[binding.index].tensor.bytes);
      default:
        require_index("workspace", binding.index, 1);
        return plan_.workspace_bytes;
    }
  }

  void check_step(const ModelPlan::Step& step, size_t steps) const {
    if (step.flow) {
      for (const size_t source : step.flow->sources) require_index("step", source, steps);
      for (const size_t output : step.flow->outputs) require_index("output", output, plan_.outputs.size());
    }
    for (const auto& [buffer, binding] : step.buffers) {
      require_index("buffer", static_cast<size_t>(buffer), kMostBuffers);
      const std::string what = fmt::format("the offset of `{}`", name_of(buffer));
      const i64 offset = binding.offset.at(sizes_);
      require_within(what, offset, 0, area_bytes(binding));
      if (offset % 16 != 0) throw BadInput(fmt::format("{} is {}, not a multiple of 16", what, offset));
    }
    check_call(step, step.kernel);
    for (const auto& [kernel, cost] : step.choices) {
      require_within("a choice's cost", cost.at(sizes_), 0, INT64_MAX);
      check_call(step, kernel);
    }
  }

  void check_call(const ModelPlan::Step& step, size_t kernel) const {
    require_index("kernel", kernel, plan_.kernels.size());
    const LaunchPlan& launches = launches_[kernel];
    for (const Launch& launch : launches.launches) {
      for (const Argument& argument : launch.arguments) {
        const Pointer* pointer = pointer_in(argument);
        if (pointer == nullptr) continue;
        const auto bound = step.buffers.find(pointer->buffer);
        if (bound == step.buffers.end()) throw BadInput(fmt::format("`{}` is not bound", name_of(pointer->buffer)));
        const i64 room = area_bytes(bound->second) - bound->second.offset.at(sizes_);
        check_size("a pointer's offset", pointer->offset, 0, room);
        if (pointer->buffer == Buffer::workspace)
          check_size("its kernel's workspace", launches.workspace_bytes, 0, room);
      }
    }
  }

  const ModelPlan& plan_;
  ModelShapes shapes_;
  RunSizes sizes_;
  std::vector<LaunchPlan> launches_;  // of each kernel
};

void check_range(const ModelPlan::Range& range) {
  if (range.name.size() < 2 || range.name[0] != 's' ||
      range.name.find_first_not_of("0123456789", 1) != std::string::npos)
    throw BadInput("its name is not s and a number");
  require_within("its largest size", range.most, 1, kLargestRangedSize);
  require_within("its typical size", range.typical, 1, range.most);
  require_within("its smallest size", range.least, 1, range.typical);
  for (const Dim& condition : range.conditions) {
    const NamedSize given{range.name, range.typical};
    require_within("a condition at the typical size", condition.at({&given, 1}), 0, 0);
  }
}

void check_varying(const ModelPlan& plan) {
  const auto& [ranges, input_shapes, output_shapes, profiles] = plan.varying;
  require_within("the number of ranges", std::ssize(ranges), 1, kMostRanges);
  check_each("range", ranges, check_range);
  const RunSizes typical = sizes_at(ranges, &ModelPlan::Range::typical);
  const auto agrees = [&](const ModelPlan::Port& port, const std::vector<Dim>& shape) {
    return std::ranges::equal(numbers_of(port.type.shape), shape, {}, {},
                              [&](const Dim& size) { return size.at(typical); });
  };
  if (!std::ranges::equal(plan.inputs, input_shapes, agrees) ||
      !std::ranges::equal(plan.outputs, output_shapes, agrees))
    throw BadInput("the formulas of its shapes do not give those of its inputs and outputs");
  std::set<std::string> names;
  for (const std::vector<Dim>& shape : input_shapes) {
    for (const Dim& size : shape) {
      if (size.kind() > Dim::Kind::name) throw BadInput("an input's size is a formula");
      if (size.kind() == Dim::Kind::name) names.insert(size.name());
    }
  }
  if (names.size() != ranges.size()) throw BadInput("a range is that of no input");
  check_each("profile", profiles, [&](const ModelPlan::Profile& profile) {
    require_all_within("sizes", profile.sizes, std::ssize(plan.varying.ranges), 1, kLargestRangedSize);
  });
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
  if (plan.varying != ModelPlan::Varying()) check_varying(plan);
  for (const auto which : {&ModelPlan::Range::typical, &ModelPlan::Range::least, &ModelPlan::Range::most}) {
    CheckAtSizes(plan, sizes_at(plan.varying.ranges, which)).run();
    if (!plan.varies()) break;
  }
}

}  // namespace convtune
