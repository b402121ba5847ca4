#pragma once

#include <string>
#include <vector>

#include "ir/values.hpp"
#include "plan/model_plan.hpp"

namespace convtune {

inline constexpr const char* kFrozenEngine = CONVTUNE_SOURCE_DIR "/tests/plan/version1.engine";

inline ModelPlan::Kernel tiny_adder(bool with_maps) {
  const auto tensor = [](size_t index) { return Pointer{tensor_buffer(index)}; };
  Launch launch{
      .suffix = with_maps ? "_maps" : "",
      .block = {32, 1, 1},
      .arguments = {{"a", tensor(0)}, {"b", tensor(1)}, {"sum", tensor(2)}, {"count", Scalar{Dim::batch() * 8}}}};
  if (with_maps) {  // which the kernel ignores
    TensorMap tiled{tensor(0), 4, {{8}, {2}}, {32}, {1, 1}, {8, 2}};
    TensorMap im2col{tensor(1), 4, {{8}, {2}, {1}}, {32, 64}, {1, 1, 1}, {}, TensorMap::Im2col{{0}, {0}, 8, 2}, 32, 0};
    launch.arguments.insert(launch.arguments.end(), {{"tiled", tiled}, {"im2col", im2col}});
  }
  const std::string maps = with_maps ? ", convtune_kernel_map, convtune_kernel_map" : "";
  return {.family = "add",
          .params = with_maps ? "maps=1" : "maps=0",
          .problem = "a + b",
          .source =
              "struct alignas(64) convtune_kernel_map { char bytes[128]; };\n"
              "extern \"C\" __global__ void convtune_kernel" +
              launch.suffix + "(const float* a, const float* b, float* sum, int count" + maps +
              ") {\n  if (threadIdx.x < count) sum[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];\n}\n",
          .image = "code",
          .plan = {.batch = 2, .launches = {launch}},
          .latency_ms = with_maps ? std::nullopt : std::optional(0.0015),
          .floor_ms = 0.00025};
}

// What version1.engine holds, except that the file's images are cubins for sm_90. Neither may ever change.
//   inner = x + [4, 5, ... 19];  sum = inner + y;  more = sum + inner
inline ModelPlan tiny_model() {
  using enum Binding::Area;
  const auto add = [](const Binding& a, const Binding& b, const Binding& sum) {
    return std::map<Buffer, Binding>{{tensor_buffer(0), a}, {tensor_buffer(1), b}, {tensor_buffer(2), sum}};
  };
  std::vector<double> ramp;
  while (ramp.size() < 20) ramp.push_back(static_cast<double>(ramp.size()));
  const TensorType type{DataType::f32, {2, 8}};
  const Binding inner{workspace, 0, 64};
  return {.inputs = {{"x", type}, {"y", type}},
          .outputs = {{"sum", type}, {"more", type}},
          .weights = {{"flags", {{3}, DataType::boolean, std::string("\1\0\1", 3)}},
                      {"ramp", real_tensor({20}, DataType::tf32, ramp)},
                      {"nothing", {{0, 4}, DataType::f16, ""}}},
          .kernels = {tiny_adder(false), tiny_adder(true)},
          .steps = {{"shift", {"/Add"}, 0, add({input, 0}, {weight, 1, 16}, inner)},
                    {"join", {"/Add_1", "/Identity"}, 0, add(inner, {input, 1}, {output, 0})},
                    {"again", {"/Add_2"}, 1, add({output, 0}, inner, {output, 1})}},
          .workspace_bytes = 128,
          .dtype = DataType::f32,
          .gpu = "NVIDIA H100 80GB HBM3",
          .arch = 90,
          .hardware_arch = 90,
          .multiprocessors = 132,
          .verified = false,
          .command = "convtune compile tiny.onnx -o tiny.engine"};
}

// What version3.engine holds, which may never change either. It takes even numbers of rows, from 2 to 8.
//   both = concat(x + y, x + y)
inline ModelPlan tiny_ranged_model() {
  using enum Binding::Area;
  const Dim rows = Dim::named("s0");
  ModelPlan plan = tiny_model();
  plan.outputs = {{"both", {DataType::f32, {4, 8}}}};
  plan.kernels = {tiny_adder(false), tiny_adder(false)};
  for (ModelPlan::Kernel& kernel : plan.kernels) kernel.plan.launches[0].arguments[3].value = Scalar{rows * 8};
  const auto steps = [&](size_t kernel) {
    std::vector<ModelPlan::Step> halves;
    for (const Dim& offset : {Dim(0), rows * 32}) {
      halves.push_back(
          {halves.empty() ? "first" : "second",
           {"/Add"},
           kernel,
           {{tensor_buffer(0), {input, 0}}, {tensor_buffer(1), {input, 1}}, {tensor_buffer(2), {output, 0, offset}}}});
    }
    return halves;
  };
  plan.steps = steps(0);
  plan.varying = {.ranges = {{"s0", 2, 2, 8, {ceil_div(rows, 2) * 2 + rows * -1}}},
                  .input_shapes = {{rows, 8}, {rows, 8}},
                  .output_shapes = {{rows * 2, 8}},
                  .profiles = {{{8}, steps(1)}}};
  return plan;
}

// What choices.engine holds. Up to 6 rows, its second step picks a kernel that adds only the first row.
inline ModelPlan tiny_model_with_choices() {
  ModelPlan plan = tiny_ranged_model();
  plan.kernels.push_back(plan.kernels[0]);
  plan.kernels[2].params = "rows=1";
  plan.kernels[2].plan.launches[0].arguments[3].value = Scalar{8};
  plan.varying.profiles[0].steps[1].choices = {{1, 70}, {2, Dim::named("s0") * 10}};
  return plan;
}

}  // namespace convtune
