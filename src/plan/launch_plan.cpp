#include "plan/launch_plan.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/error.hpp"

namespace convtune {

std::string_view name_of(Buffer buffer) {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all(kBufferNames.begin(), kBufferNames.end());
    for (size_t index = 0; index < kMostTensors; ++index) all.push_back("t" + std::to_string(index));
    return all;
  }();
  return names.at(static_cast<size_t>(buffer));
}

Buffer buffer_named(std::string_view name) {
  for (size_t number = 0; number < kMostBuffers; ++number) {
    if (name_of(static_cast<Buffer>(number)) == name) return static_cast<Buffer>(number);
  }
  throw BadInput("a launch plan names the unknown buffer '" + std::string(name) + "'");
}

std::set<Buffer> buffers_used(const Launch& launch) {
  std::set<Buffer> buffers;
  for (const Argument& argument : launch.arguments) {
    if (const auto* pointer = std::get_if<Pointer>(&argument.value)) buffers.insert(pointer->buffer);
    if (const auto* map = std::get_if<TensorMap>(&argument.value)) buffers.insert(map->base.buffer);
  }
  return buffers;
}

std::set<Buffer> buffers_used(const LaunchPlan& plan) {
  std::set<Buffer> buffers;
  for (const Launch& launch : plan.launches) buffers.merge(buffers_used(launch));
  return buffers;
}

void for_each_size(Launch& launch, const std::function<void(Dim&)>& visit) {
  std::ranges::for_each(launch.grid, visit);
  for (Argument& argument : launch.arguments) {
    if (auto* pointer = std::get_if<Pointer>(&argument.value)) visit(pointer->offset);
    if (auto* scalar = std::get_if<Scalar>(&argument.value)) visit(scalar->value);
    if (auto* map = std::get_if<TensorMap>(&argument.value)) {
      visit(map->base.offset);
      std::ranges::for_each(map->dims, visit);
      std::ranges::for_each(map->byte_strides, visit);
    }
  }
}

LaunchPlan at_sizes(LaunchPlan plan, std::span<const NamedSize> sizes) {
  std::vector<NamedSize> all(sizes.begin(), sizes.end());
  all.push_back({kBatchName, plan.batch});
  const auto fix = [&](Dim& size) { size = size.at(all); };
  fix(plan.workspace_bytes);
  for (Launch& launch : plan.launches) for_each_size(launch, fix);
  return plan;
}

bool LaunchPlan::is_plain() const {
  if (launches.size() != 1 || workspace_bytes.at(batch) != 0) return false;
  const Launch& launch = launches.front();
  return !launch.dynamic_shared && !launch.dependent &&
         std::all_of(launch.arguments.begin(), launch.arguments.end(),
                     [](const Argument& argument) { return std::holds_alternative<Pointer>(argument.value); });
}

bool LaunchPlan::takes_batch() const {
  const auto is_batch = [](const Argument& argument) { return argument.name == kBatchArgument; };
  return std::any_of(launches.begin(), launches.end(), [&](const Launch& launch) {
    return std::any_of(launch.arguments.begin(), launch.arguments.end(), is_batch);
  });
}

i64 LaunchPlan::most_shared_bytes() const {
  i64 most = 0;
  for (const Launch& launch : launches) most = std::max(most, launch.shared_bytes);
  return most;
}

static void to_json(Json& json, const Pointer& pointer) {
  json = {{"buffer", name_of(pointer.buffer)}, {"offset", pointer.offset}};
}

static void from_json(const Json& json, Pointer& pointer) {
  pointer = {buffer_named(json.at("buffer").get<std::string>()), json.at("offset").get<Dim>()};
}

static void to_json(Json& json, const TensorMap& map) {
  json = {{"base", map.base},
          {"element_bytes", map.element_bytes},
          {"dims", map.dims},
          {"byte_strides", map.byte_strides},
          {"element_strides", map.element_strides},
          {"swizzle_bytes", map.swizzle_bytes},
          {"l2_promotion_bytes", map.l2_promotion_bytes}};
  if (map.im2col) {
    json["im2col"] = {{"lower_corner", map.im2col->lower_corner},
                      {"upper_corner", map.im2col->upper_corner},
                      {"channels", map.im2col->channels},
                      {"pixels", map.im2col->pixels}};
  } else {
    json["box"] = map.box;
  }
}

static void from_json(const Json& json, TensorMap& map) {
  json.at("base").get_to(map.base);
  json.at("element_bytes").get_to(map.element_bytes);
  json.at("dims").get_to(map.dims);
  json.at("byte_strides").get_to(map.byte_strides);
  json.at("element_strides").get_to(map.element_strides);
  json.at("swizzle_bytes").get_to(map.swizzle_bytes);
  json.at("l2_promotion_bytes").get_to(map.l2_promotion_bytes);
  if (json.contains("im2col")) {
    const Json& im2col = json.at("im2col");
    map.im2col = {im2col.at("lower_corner"), im2col.at("upper_corner"), im2col.at("channels"), im2col.at("pixels")};
  } else {
    json.at("box").get_to(map.box);
  }
}

static void to_json(Json& json, const Argument& argument) {
  json = {{"name", argument.name}};
  if (const auto* pointer = std::get_if<Pointer>(&argument.value)) json["pointer"] = *pointer;
  if (const auto* map = std::get_if<TensorMap>(&argument.value)) json["tensor_map"] = *map;
  if (const auto* scalar = std::get_if<Scalar>(&argument.value)) json["int"] = scalar->value;
}

static void from_json(const Json& json, Argument& argument) {
  json.at("name").get_to(argument.name);
  if (json.contains("pointer")) {
    argument.value = json.at("pointer").get<Pointer>();
  } else if (json.contains("tensor_map")) {
    argument.value = json.at("tensor_map").get<TensorMap>();
  } else {
    argument.value = Scalar{json.at("int").get<Dim>()};
  }
}

void to_json(Json& json, const Launch& launch) {
  json = {{"suffix", launch.suffix},
          {"grid", launch.grid},
          {"block", launch.block},
          {"cluster", launch.cluster},
          {"shared_bytes", launch.shared_bytes},
          {"dynamic_shared", launch.dynamic_shared},
          {"dependent", launch.dependent},
          {"arguments", launch.arguments}};
}

static void from_json(const Json& json, Launch& launch) {
  json.at("suffix").get_to(launch.suffix);
  json.at("grid").get_to(launch.grid);
  json.at("block").get_to(launch.block);
  json.at("cluster").get_to(launch.cluster);
  json.at("shared_bytes").get_to(launch.shared_bytes);
  json.at("dynamic_shared").get_to(launch.dynamic_shared);
  json.at("dependent").get_to(launch.dependent);
  json.at("arguments").get_to(launch.arguments);
}

void to_json(Json& json, const LaunchPlan& plan) {
  json = {{"batch", plan.batch}, {"workspace_bytes", plan.workspace_bytes}, {"launches", plan.launches}};
}

void from_json(const Json& json, LaunchPlan& plan) {
  json.at("batch").get_to(plan.batch);
  json.at("workspace_bytes").get_to(plan.workspace_bytes);
  json.at("launches").get_to(plan.launches);
}

}  // namespace convtune
