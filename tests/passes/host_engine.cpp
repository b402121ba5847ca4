#include "passes/host_engine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <span>

#include "compile/assembly.hpp"
#include "ir/values.hpp"
#include "profiler/float64_chain.hpp"
#include "profiler/float64_loop.hpp"
#include "profiler/tensors.hpp"
#include "reference/interpreter.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

class HostEngine {
 public:
  HostEngine(ModelPlan plan, std::vector<HostTensor> inputs)
      : plan_(std::move(plan)),
        inputs_(std::move(inputs)),
        workspace_(plan_.workspace_bytes, static_cast<char>(kPoison)) {
    for (const auto& [name, type] : plan_.outputs) {
      outputs_.push_back({type.shape, type.dtype, std::string(type.bytes(), static_cast<char>(kPoison))});
    }
  }

  std::vector<HostTensor> run(const LoweredModel& model) {
    for (const size_t step : latest_first(model)) {
      step_ = step;
      const auto compute_step = [&] { model.steps[step_].problem.visit([&](const auto& kind) { compute(kind); }); };
      read_.clear();
      writes_among_reads_ = false;
      compute_step();
      // On a GPU, a kernel that wrote what it reads would race. Here, it gives other results the second time.
      if (writes_among_reads_) compute_step();
    }
    return outputs_;
  }

 private:
  // Steps that run side by side go in the opposite order, which shows whether they share anything.
  static std::vector<size_t> latest_first(const LoweredModel& model) {
    std::vector<size_t> order;
    for (size_t step = 0, first = 0; step < model.steps.size(); ++step) {
      if (!model.steps[step].beside_previous) first = step;
      order.insert(order.begin() + static_cast<std::ptrdiff_t>(first), step);
    }
    return order;
  }

  std::string& area_of(const Binding& binding) {
    if (binding.area == Binding::Area::input) return inputs_.at(binding.index).bytes;
    if (binding.area == Binding::Area::output) return outputs_.at(binding.index).bytes;
    return binding.area == Binding::Area::weight ? plan_.weights.at(binding.index).tensor.bytes : workspace_;
  }

  std::span<char> memory(Buffer buffer, i64 bytes, bool is_written) {
    const Binding& binding = plan_.steps[step_].buffers.at(buffer);
    std::string& area = area_of(binding);
    const bool is_fixed = binding.area == Binding::Area::input || binding.area == Binding::Area::weight;
    const i64 offset = binding.offset.as_number().value();
    if (offset < 0 || offset % 16 != 0 || offset + bytes > std::ssize(area) || (is_written && is_fixed)) {
      throw Error(fmt::format("step {} cannot have {} where it is", step_, name_of(buffer)));
    }
    return {area.data() + offset, static_cast<size_t>(bytes)};
  }

  std::string input(Buffer buffer, DataType dtype, i64 elements) {
    if (elements == 0) return "";
    const std::span<char> bytes = read_.emplace_back(memory(buffer, elements * size_of(dtype), false));
    return {bytes.begin(), bytes.end()};
  }

  char* output(Buffer buffer, DataType dtype, i64 elements) {
    const std::span<char> bytes = memory(buffer, elements * size_of(dtype), true);
    writes_among_reads_ |= std::ranges::any_of(read_, [&](std::span<char> other) {
      return std::less<>()(other.data(), bytes.data() + bytes.size()) &&
             std::less<>()(bytes.data(), other.data() + other.size());
    });
    return bytes.data();
  }

  static void store(char* array, DataType dtype, i64 offset, double value) {
    const std::uint32_t bits = encode(dtype, value);
    std::memcpy(array + offset * size_of(dtype), &bits, size_of(dtype));
  }

  static void store_rows(char* array, const TensorType& type, i64 pitch, const std::vector<double>& values) {
    const i64 run = type.shape.back();
    for (i64 i = 0; i < std::ssize(values); ++i)
      store(array, type.dtype, i / run * std::max(run, pitch) + i % run, values[i]);
  }

  void compute(const LoopProblem& problem) {
    std::vector<std::string> copies;
    for (const auto& [dtype, elements] : problem.nest.inputs)
      copies.push_back(input(tensor_buffer(copies.size()), dtype, elements));
    std::vector<const char*> sources;
    for (const std::string& copy : copies) sources.push_back(copy.data());
    std::vector<char*> targets;
    for (const LoopNest::Output& each : problem.nest.outputs) {
      targets.push_back(output(tensor_buffer(sources.size() + targets.size()), each.dtype, each.elements));
    }
    interpret(problem.nest, sources, targets);
  }

  void compute(const ProductProblem& problem) {
    HostInputs operands(problem);
    operands.a = input(Buffer::a, problem.dtype, problem.a_span());
    operands.b = input(Buffer::b, DataType::u8, problem.b_bytes());
    operands.bias = input(Buffer::bias, problem.bias_dtype(), problem.bias_elements());
    operands.residual = input(Buffer::residual, problem.out_dtype, problem.residual_span());
    const std::vector<double> values = outputs_by_definition(problem, operands);
    store_rows(output(Buffer::out, problem.out_dtype, problem.out_span()), {problem.out_dtype, problem.out_shape()},
               problem.pitch.out, values);
  }

  void compute(const ChainProblem& chain) {
    const std::vector<ChainTensor> tensors = chain.tensors();
    std::vector<std::string> operands;
    for (const ChainTensor& tensor : tensors) {
      if (!tensor.is_output())
        operands.push_back(input(tensor_buffer(operands.size()), tensor.type.dtype, tensor.span()));
    }
    size_t place = operands.size();
    for (const std::vector<double>& values : outputs_by_definition(chain, operands)) {
      const ChainTensor& tensor = tensors[place];
      store_rows(output(tensor_buffer(place++), tensor.type.dtype, tensor.span()), tensor.type, tensor.pitch, values);
    }
  }

  void compute(const AttentionProblem& problem) {
    const std::vector<AttentionTensor> tensors = problem.tensors();
    std::vector<std::vector<double>> values;
    for (size_t i = 0; i + 1 < tensors.size(); ++i) {
      values.push_back(values_of(problem.dtype, input(tensor_buffer(i), problem.dtype, tensors[i].extent())));
    }
    char* const out = output(tensor_buffer(values.size()), problem.dtype, tensors.back().extent());
    Shape at(3);  // the image, the head and the query
    const auto element = [&](size_t which, i64 row, i64 column) {
      return values[which].at(tensors[which].offset(at[0], at[1], row) + column);
    };
    do {
      std::vector<double> scores(problem.mask == AttentionMask::causal ? std::min(problem.keys, at[2] + 1)
                                                                       : problem.keys);
      for (i64 key = 0; key < std::ssize(scores); ++key) {
        for (i64 i = 0; i < problem.head_size; ++i)
          scores[key] += problem.scale * element(0, at[2], i) * element(1, key, i);
        if (problem.mask == AttentionMask::additive) scores[key] += element(3, at[2], key);
      }
      const double largest = std::ranges::max(scores);
      double total = 0;
      for (double& score : scores) total += score = std::exp(score - largest);
      for (i64 i = 0; i < problem.value_size; ++i) {
        double sum = 0;
        for (i64 key = 0; key < std::ssize(scores); ++key) sum += scores[key] * element(2, key, i);
        store(out, problem.dtype, tensors.back().offset(at[0], at[1], at[2]) + i, sum / total);
      }
    } while (advance(at, {problem.batch, problem.heads, problem.queries}));
  }

  ModelPlan plan_;
  std::vector<HostTensor> inputs_, outputs_;
  std::string workspace_;
  size_t step_ = 0;
  std::vector<std::span<char>> read_;  // by this step
  bool writes_among_reads_ = false;
};

}  // namespace

std::vector<HostTensor> run_on_host(const LoweredModel& model, const std::vector<HostTensor>& inputs) {
  for (const LoweredModel::Step& step : model.steps) check(step.problem);
  // Every step gets the same empty kernel, since only the bindings are needed.
  CompiledModel compiled =
      assemble(model, {ModelPlan::Kernel{}}, std::vector<size_t>(model.steps.size()), pack_weights(model), Device());
  return HostEngine(std::move(compiled.plan), inputs).run(model);
}

}  // namespace convtune
