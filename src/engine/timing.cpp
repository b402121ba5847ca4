#include "engine/timing.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "ir/values.hpp"
#include "support/process.hpp"

namespace convtune {
namespace {

constexpr size_t kWindowSteps = 4;
constexpr Seconds kUsualTime{1};
constexpr double kSampleMs = 2;  // long enough for the events' resolution not to matter

// Wide integers are usually indices, and booleans masks, so they get values that are always valid.
HostTensor timing_input(const TensorType& type, std::mt19937& random) {
  constexpr i64 kPeriod = 100003;  // a prime, so that no two rows are alike
  const Shape period = {std::min<i64>(type.elements(), kPeriod)};
  HostTensor pattern;
  if (is_real(type.dtype)) {
    std::vector<double> values(period[0]);
    std::ranges::generate(values,
                          [&, normal = std::normal_distribution<double>()]() mutable { return normal(random); });
    pattern = real_tensor(period, type.dtype, values);
  } else {
    std::vector<i64> values(period[0], type.dtype == DataType::boolean ? 1 : 0);
    if (type.dtype == DataType::s8 || type.dtype == DataType::u8) std::ranges::generate(values, std::ref(random));
    pattern = integer_tensor(period, type.dtype, values);
  }
  HostTensor tensor{type.shape, type.dtype, ""};
  const auto bytes = static_cast<size_t>(type.bytes());
  tensor.bytes.reserve(bytes);
  while (tensor.bytes.size() < bytes) tensor.bytes.append(pattern.bytes, 0, bytes - tensor.bytes.size());
  return tensor;
}

std::vector<HostTensor> timing_inputs(const Engine& engine, const RunSizes& sizes) {
  std::mt19937 random(0);
  std::vector<HostTensor> inputs(engine.inputs().size());
  for (size_t index = 0; index < inputs.size(); ++index)
    inputs[index] = timing_input(engine.shapes().input_at(index, sizes), random);
  return inputs;
}

std::vector<HostTensor> timing_inputs(const Engine& engine) {
  return timing_inputs(engine, sizes_at(engine.shapes().ranges(), &ModelPlan::Range::typical));
}

// Unlike a median, it is finer than the events' resolution.
double mean_of_middle_half(std::vector<double> samples) {
  std::ranges::sort(samples);
  const auto quarter = std::ssize(samples) / 4;
  return std::accumulate(samples.begin() + quarter, samples.end() - quarter, 0.0) /
         static_cast<double>(std::ssize(samples) - 2 * quarter);
}

// Calls `round` at least 5 times, and at most 64 or for that time.
void repeat_rounds(Seconds time, const std::function<void()>& round) {
  const Clock::time_point began = Clock::now();
  for (int count = 0; count < 5 || (count < 64 && Clock::now() - began < time); ++count) round();
}

double time_call(const Stream& stream, const std::function<void()>& enqueue) {
  const Event start, stop;
  const auto sample = [&](int calls) {
    enqueue();  // keeps the GPU busy while the timed calls are enqueued
    start.record(stream);
    for (int call = 0; call < calls; ++call) enqueue();
    stop.record(stream);
    stream.synchronize();
    return stop.milliseconds_since(start) / calls;
  };
  const int calls = static_cast<int>(std::clamp(kSampleMs / sample(1), 1.0, 200.0));
  std::vector<double> samples;
  repeat_rounds(kUsualTime, [&] { samples.push_back(sample(calls)); });
  return mean_of_middle_half(samples);
}

std::vector<double> time_steps(const Engine& engine, const EngineCall& call, const Stream& stream, Seconds time) {
  if (engine.steps() == 0) return {};
  // The first step runs twice, so that it too has a kernel before it. It reads nothing that a step wrote.
  const size_t places = engine.steps() + 1;
  const StepWindows windows(places);
  const std::vector<Event> events(places + 1);
  std::vector<CudaGraph> graphs;
  for (const StepWindows::Marks& marks : windows.runs()) {
    graphs.emplace_back(stream, [&] {
      for (size_t place = 0; place <= places; ++place) {
        if (std::ranges::binary_search(marks, place)) events[place].record_in_graph(stream);
        const size_t step = std::max<size_t>(place, 1) - 1;
        if (place < places) engine.run_steps(step, step + 1, call, stream.get());
      }
    });
  }
  const auto between = [&](size_t from, size_t to) { return events[to].milliseconds_since(events[from]); };
  std::vector<std::vector<double>> samples(engine.steps());
  repeat_rounds(time, [&] {
    std::vector<double> times(places);
    for (size_t run = 0; run < graphs.size(); ++run) {
      graphs[run].launch(stream);  // so that the second starts on a busy GPU
      graphs[run].launch(stream);
      stream.synchronize();
      windows.add_terms(run, between, times);
    }
    for (size_t step = 0; step < samples.size(); ++step) samples[step].push_back(times[step + 1]);
  });
  std::vector<double> times(engine.steps());
  std::ranges::transform(samples, times.begin(),
                         [](const std::vector<double>& each) { return std::max(mean_of_middle_half(each), 0.0); });
  return times;
}

}  // namespace

// The windows of every kWindowSteps-th step do not overlap, so two runs time them all: one with the steps, one without.
StepWindows::StepWindows(size_t steps) {
  for (size_t first = 0; first < std::min(steps, kWindowSteps); ++first) {
    for (const bool with_step : {true, false}) {
      Marks& marks = runs_.emplace_back();
      std::vector<Term>& terms = terms_.emplace_back();
      for (size_t step = first; step < steps; step += kWindowSteps) {
        const Term term{step, step + 1 - std::min(step + 1, kWindowSteps), step + (with_step ? 1 : 0),
                        with_step ? 1.0 : -1.0};
        if (term.from == term.to) continue;
        if (marks.empty() || marks.back() != term.from) marks.push_back(term.from);
        marks.push_back(term.to);
        terms.push_back(term);
      }
    }
  }
}

void StepWindows::add_terms(size_t run, const std::function<double(size_t, size_t)>& between,
                            std::vector<double>& times) const {
  for (const Term& term : terms_[run]) times[term.step] += term.sign * between(term.from, term.to);
}

std::vector<double> time_steps(const Engine& engine, Seconds time) {
  const Stream stream;
  const EngineMemory memory(engine, timing_inputs(engine), stream);
  return time_steps(engine, memory.call(), stream, time);
}

std::vector<double> time_kernels(Engine& engine, const RunSizes& sizes, const std::vector<StepWithKernel>& calls) {
  constexpr int kRounds = 3, kCalls = 4;
  const Stream stream;
  const EngineMemory memory(engine, timing_inputs(engine, sizes), stream);
  engine.run(memory.call(), stream.get());  // so that the workspace holds real values
  const std::vector<Event> events(2 * calls.size());
  const CudaGraph graph(stream, [&] {
    for (size_t index = 0; index < calls.size(); ++index) {
      const auto [step, kernel] = calls[index];
      engine.use_kernel(step, kernel);
      for (int call = 0; call <= kCalls; ++call) {
        engine.run_steps(step, step + 1, memory.call(), stream.get());
        // The first call loads the caches.
        if (call % kCalls == 0) events[2 * index + call / kCalls].record_in_graph(stream);
      }
    }
  });
  std::vector<double> times(calls.size(), HUGE_VAL);
  for (int round = 0; round < kRounds; ++round) {
    graph.launch(stream);
    stream.synchronize();
    for (size_t index = 0; index < calls.size(); ++index)
      times[index] =
          std::min<double>(times[index], events[2 * index + 1].milliseconds_since(events[2 * index]) / kCalls);
  }
  return times;
}

KernelSwaps::KernelSwaps(Engine& engine) : engine_(engine), memory_(engine, timing_inputs(engine), stream_) {}

std::array<double, 2> KernelSwaps::time_in_turn(const std::vector<size_t>& first, const std::vector<size_t>& second) {
  constexpr int kRounds = 8, kCalls = 3;
  std::vector<CudaGraph> graphs;
  for (const std::vector<size_t>* choice : {&first, &second}) {
    for (size_t step = 0; step < choice->size(); ++step) engine_.use_kernel(step, (*choice)[step]);
    graphs.emplace_back(stream_, [&] { engine_.run(memory_.call(), stream_.get()); });
  }
  const Event start, stop;
  std::array<std::vector<double>, 2> samples;
  for (int turn = 0; turn < 2 * kRounds; ++turn) {
    const size_t which = (turn + 1) / 2 % 2;  // so that each follows the other as often as itself
    graphs[which].launch(stream_);
    start.record(stream_);
    for (int call = 0; call < kCalls; ++call) graphs[which].launch(stream_);
    stop.record(stream_);
    stream_.synchronize();
    samples.at(which).push_back(stop.milliseconds_since(start) / kCalls);
  }
  return {mean_of_middle_half(samples[0]), mean_of_middle_half(samples[1])};
}

EngineTimes time_engine(const Engine& engine) {
  const Stream stream;
  const EngineMemory memory(engine, timing_inputs(engine), stream);
  const auto run = [&] { engine.run(memory.call(), stream.get()); };
  const CudaGraph graph(stream, run);
  return {time_call(stream, [&] { graph.launch(stream); }), time_call(stream, run),
          time_steps(engine, memory.call(), stream, kUsualTime)};
}

}  // namespace convtune
