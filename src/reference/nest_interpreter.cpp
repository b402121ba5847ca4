// Runs a nest's tape on chunks of rows and points, so that choosing an operation costs little for each element.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "reference/elements.hpp"
#include "reference/interpreter.hpp"
#include "reference/tape.hpp"
#include "reference/threads.hpp"

namespace convtune {
namespace {

// Consecutive points of a shape, in C order, cut into runs along the innermost axis that moves.
class Chunk {
 public:
  explicit Chunk(Shape shape) : shape_(std::move(shape)) {
    while (!shape_.empty() && shape_.back() == 1) shape_.pop_back();
    index_.resize(shape_.size());
  }

  i64 size() const { return size_; }

  void move_to(i64 first, i64 size) {
    size_ = size;
    lengths_.clear();
    starts_.clear();
    for (size_t i = shape_.size(); i-- > 0; first /= shape_[i]) index_[i] = first % shape_[i];
    for (i64 left = shape_.empty() ? 0 : size; left > 0; left -= lengths_.back()) {
      lengths_.push_back(std::min<i64>(left, shape_.back() - index_.back()));
      for (const i64 coordinate : index_) starts_.push_back(coordinate);
      index_.back() = 0;
      for (size_t i = shape_.size() - 1; i-- > 0;) {
        if (++index_[i] < shape_[i]) break;
        index_[i] = 0;
      }
    }
  }

  // For each point, `constant` plus the sum of its index times the strides.
  void fill(i64 constant, const Strides& strides, i64* values) const {
    if (strides.empty() || shape_.empty()) {
      std::fill_n(values, size_, constant);
      return;
    }
    const i64* start = starts_.data();
    const i64 stride = strides[shape_.size() - 1];
    for (const i64 length : lengths_) {
      i64 value = constant;
      for (size_t i = 0; i < shape_.size(); ++i) value = wrapping_add(value, wrapping_mul(*start++, strides[i]));
      for (i64 i = 0; i < length; ++i, value = wrapping_add(value, stride)) *values++ = value;
    }
  }

 private:
  Shape shape_;
  i64 size_ = 0;
  std::vector<i64> index_;
  std::vector<i64> lengths_;
  std::vector<i64> starts_;  // each run's first index
};

template <class Number>
bool is_nan(Number value) {
  if constexpr (std::is_floating_point_v<Number>) return std::isnan(value);
  return false;
}

constexpr auto kSmaller = [](auto a, auto b) { return a < b || is_nan(a) ? a : b; };
constexpr auto kLarger = [](auto a, auto b) { return a > b || is_nan(a) ? a : b; };

// One thread's values for each step of a tape.
class TapeRunner {
 public:
  TapeRunner(const LoopNest& nest, const Tape& tape, i64 lanes, std::span<const char* const> inputs,
             std::span<char* const> outputs)
      : nest_(nest),
        tape_(tape),
        lanes_(lanes),
        inputs_(inputs),
        outputs_(outputs),
        reals_(tape.steps.size() * lanes),
        integers_(tape.steps.size() * lanes),
        means_(tape.steps.size()),
        rows_(nest.parallel),
        points_(nest.extents()) {
    Chunk every_lane({});
    every_lane.move_to(0, lanes);
    for (const size_t place : tape.nest_steps) compute(place, every_lane);
  }

  // Either one row, or so few that all their points fit in the lanes.
  void run(i64 first_row, i64 rows) {
    const i64 length = elements_of(nest_.reduced);
    rows_.move_to(first_row, rows);
    for (const Tape::Pass& pass : tape_.passes) {
      for (const size_t place : pass.row_steps) compute(place, rows_);
      if (pass.reductions.empty() && pass.point_stores.empty()) continue;
      for (done_ = 0; done_ < length; done_ += width_) {
        width_ = std::min(lanes_, length - done_);
        points_.move_to(first_row * length + done_, rows * width_);
        for (const size_t place : pass.point_steps) compute(place, points_);
        for (const size_t place : pass.reductions) {
          tape_.steps[tape_.steps[place].args[0]].is_real ? reduce<double>(place) : reduce<i64>(place);
        }
        for (const Tape::Store& each : pass.point_stores) store(each, points_.size());
      }
    }
    for (const Tape::Store& each : tape_.row_stores) store(each, rows);
  }

 private:
  template <class Number>
  Number* values(size_t place) {
    if constexpr (std::is_floating_point_v<Number>) {
      return &reals_[place * lanes_];
    } else {
      return &integers_[place * lanes_];
    }
  }

  // The function takes the first and the last argument, which are the same if there is one.
  template <class Result, class Operand, class Function>
  void map(size_t place, i64 count, Function function) {
    Result* results = values<Result>(place);
    const Operand* a = values<Operand>(tape_.steps[place].args.front());
    const Operand* b = values<Operand>(tape_.steps[place].args.back());
    for (i64 i = 0; i < count; ++i) results[i] = function(a[i], b[i]);
  }

  void compute(size_t place, const Chunk& chunk) {
    const Tape::Step& step = tape_.steps[place];
    if (step.op == Op::real) {
      std::fill_n(values<double>(place), chunk.size(), std::bit_cast<double>(step.number));
    } else if (step.op == Op::linear) {
      add_terms(place, chunk);
    } else if (step.op == Op::read || step.op == Op::select || step.op == Tape::kSpread) {
      step.is_real ? copy<double>(place, chunk.size()) : copy<i64>(place, chunk.size());
    } else if (tape_.steps[step.args[0]].is_real) {
      compute_from_reals(place, chunk.size());
    } else {
      compute_from_integers(place, chunk.size());
    }
  }

  void add_terms(size_t place, const Chunk& chunk) {
    const Tape::Step& step = tape_.steps[place];
    i64* sums = values<i64>(place);
    chunk.fill(step.number, step.strides, sums);
    for (size_t term = 0; term < step.args.size(); ++term) {
      const i64* terms = values<i64>(step.args[term]);
      const i64 factor = step.factors[term];
      for (i64 i = 0, count = chunk.size(); i < count; ++i) {
        sums[i] = wrapping_add(sums[i], wrapping_mul(terms[i], factor));
      }
    }
  }

  template <class Number>
  void copy(size_t place, i64 count) {
    const Tape::Step& step = tape_.steps[place];
    Number* results = values<Number>(place);
    if (step.op == Op::read) {
      const LoopNest::Input& input = nest_.inputs.at(step.number);
      gather(inputs_[step.number], input.dtype, input.elements, std::span(values<i64>(step.args[0]), count),
             values<i64>(step.args[1]), results);
    } else if (step.op == Op::select) {
      const i64* conditions = values<i64>(step.args[0]);
      const Number* a = values<Number>(step.args[1]);
      const Number* b = values<Number>(step.args[2]);
      for (i64 i = 0; i < count; ++i) results[i] = conditions[i] != 0 ? a[i] : b[i];
    } else {
      const Number* of_rows = values<Number>(step.args[0]);
      for (i64 row = 0; row < rows_.size(); ++row) std::fill_n(results + row * width_, width_, of_rows[row]);
    }
  }

  // Cheap operations have loops of their own, since a call for each element would cost more than they do.
  void compute_from_reals(size_t place, i64 count) {
    const Op op = tape_.steps[place].op;
    // clang-format off
    switch (op) {
      case Op::add: return map<double, double>(place, count, std::plus());
      case Op::sub: return map<double, double>(place, count, std::minus());
      case Op::mul: return map<double, double>(place, count, std::multiplies());
      case Op::div: return map<double, double>(place, count, std::divides());
      case Op::min: return map<double, double>(place, count, kSmaller);
      case Op::max: return map<double, double>(place, count, kLarger);
      case Op::less: return map<i64, double>(place, count, std::less());
      case Op::less_equal: return map<i64, double>(place, count, std::less_equal());
      case Op::equal: return map<i64, double>(place, count, std::equal_to());
      case Op::to_integer: return map<i64, double>(place, count, [](double a, double) { return truncate_to_integer(a); });
      default: return map<double, double>(place, count, [op](double a, double b) { return compute_real(op, a, b); });
    }
    // clang-format on
  }

  void compute_from_integers(size_t place, i64 count) {
    const Op op = tape_.steps[place].op;
    const i64 divisor = tape_.steps[place].number;
    // clang-format off
    switch (op) {
      case Op::floor_div: return map<i64, i64>(place, count, [divisor](i64 a, i64) { return floor_div(a, divisor); });
      case Op::modulo: return map<i64, i64>(place, count, [divisor](i64 a, i64) { return floor_mod(a, divisor); });
      case Op::min: case Op::both: return map<i64, i64>(place, count, kSmaller);
      case Op::max: case Op::either: return map<i64, i64>(place, count, kLarger);
      case Op::less: return map<i64, i64>(place, count, std::less());
      case Op::to_real: return map<double, i64>(place, count, [](i64 a, i64) { return static_cast<double>(a); });
      default: return map<i64, i64>(place, count, [op](i64 a, i64 b) { return compute_integer(op, a, b); });
    }
    // clang-format on
  }

  // Adds this chunk's points to each row's result.
  template <class Number>
  void reduce(size_t place) {
    const Tape::Step& step = tape_.steps[place];
    if (step.op == Op::argmax) return find_largest<Number>(place);
    if (step.op == Op::variance) return add_to_variance(place);
    if (step.op == Op::maximum) return fold<Number>(place, kLarger);
    if (step.op == Op::minimum) return fold<Number>(place, kSmaller);
    return step.is_real ? fold<double>(place, std::plus()) : fold<i64>(place, wrapping_add);
  }

  template <class Number, class Combine>
  void fold(size_t place, Combine combine) {
    Number* results = values<Number>(place);
    const Number* terms = values<Number>(tape_.steps[place].args[0]);
    for (i64 row = 0; row < rows_.size(); ++row, terms += width_) {
      Number result = done_ == 0 ? terms[0] : combine(results[row], terms[0]);
      for (i64 i = 1; i < width_; ++i) result = combine(result, terms[i]);
      results[row] = result;
    }
  }

  template <class Number>
  void find_largest(size_t place) {
    const Number* terms = values<Number>(tape_.steps[place].args[0]);
    const i64* positions = values<i64>(tape_.steps[place].args[1]);
    // Only a lone row spans several chunks, so one value carries over.
    Number& largest = std::get<Number>(largest_[place]);
    for (i64 row = 0; row < rows_.size(); ++row) {
      i64& position = values<i64>(place)[row];
      for (i64 i = 0; i < width_; ++i, ++terms, ++positions) {
        const bool ties = *terms == largest || (is_nan(*terms) && is_nan(largest));
        if (done_ + i == 0 || (ties ? *positions < position : *terms > largest || is_nan(*terms))) {
          largest = *terms;
          position = *positions;
        }
      }
    }
  }

  // Takes the chunk's own mean and variance, and merges them with those so far, so that nothing large cancels.
  void add_to_variance(size_t place) {
    const double* terms = values<double>(tape_.steps[place].args[0]);
    const auto count = static_cast<double>(width_);
    const double share = count / static_cast<double>(done_ + width_);
    for (i64 row = 0; row < rows_.size(); ++row, terms += width_) {
      double sum = 0;
      double squares = 0;
      for (i64 i = 0; i < width_; ++i) sum += terms[i];
      const double mean = sum / count;
      for (i64 i = 0; i < width_; ++i) squares += (terms[i] - mean) * (terms[i] - mean);
      double& variance = values<double>(place)[row];
      const double shift = done_ == 0 ? 0 : mean - means_[place];
      variance = (done_ == 0 ? 0 : (1 - share) * (variance + share * shift * shift)) + share * squares / count;
      means_[place] = mean - (1 - share) * shift;
    }
  }

  void store(const Tape::Store& store, i64 count) {
    const LoopNest::Output& output = nest_.outputs[store.output];
    const std::span<const i64> offsets(values<i64>(store.offset), count);
    if (is_real(output.dtype)) {
      scatter(outputs_[store.output], output.dtype, output.elements, offsets, values<double>(store.value));
    } else {
      scatter(outputs_[store.output], output.dtype, output.elements, offsets, values<i64>(store.value));
    }
  }

  const LoopNest& nest_;
  const Tape& tape_;
  i64 lanes_;
  std::span<const char* const> inputs_;
  std::span<char* const> outputs_;
  std::vector<double> reals_;
  std::vector<i64> integers_;
  std::vector<double> means_;                         // of each variance's points so far
  std::map<size_t, std::pair<double, i64>> largest_;  // of each argmax's points so far
  Chunk rows_;
  Chunk points_;
  i64 done_ = 0;   // points of each row before this chunk
  i64 width_ = 1;  // and in it
};

}  // namespace

void interpret(const LoopNest& nest, std::span<const char* const> inputs, std::span<char* const> outputs) {
  if (inputs.size() != nest.inputs.size() || outputs.size() != nest.outputs.size()) {
    throw std::logic_error("a loop nest was given the wrong number of arrays");
  }
  const i64 rows = elements_of(nest.parallel);
  const i64 length = elements_of(nest.reduced);
  if (rows == 0 || length == 0 || outputs.empty()) return;
  const Tape tape(nest);
  constexpr i64 kMostLanes = 256;  // a usual tape's values then stay in the first-level cache
  const i64 lanes = std::min(rows * length, kMostLanes);
  const i64 rows_at_once = std::max<i64>(lanes / length, 1);
  const double steps = static_cast<double>(rows * length) * static_cast<double>(tape.steps.size());
  for_ranges(ceil_div(rows, rows_at_once), steps, [&](i64 first, i64 end) {
    TapeRunner runner(nest, tape, lanes, inputs, outputs);
    for (i64 row = first * rows_at_once; row < end * rows_at_once; row += rows_at_once) {
      runner.run(row, std::min(rows_at_once, rows - row));
    }
  });
}

HostTensor converted(const HostTensor& tensor, DataType dtype) {
  if (tensor.dtype == dtype) return tensor;
  const i64 count = elements_of(tensor.shape);
  HostTensor result{tensor.shape, dtype, std::string(count * size_of(dtype), '\0')};
  const Expr i = axis(0, count);
  const LoopNest nest{
      {count}, {}, {{tensor.dtype, count}}, {{dtype, count, i, converted(read(0, tensor.dtype, i), dtype)}}};
  const char* input = tensor.bytes.data();
  char* output = result.bytes.data();
  interpret(nest, {&input, 1}, {&output, 1});
  return result;
}

}  // namespace convtune
