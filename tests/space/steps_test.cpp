#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <numeric>

#include "families/random_problems.hpp"
#include "ir/values.hpp"
#include "profiler/float64_loop.hpp"
#include "space/lowering.hpp"
#include "space/samples.hpp"

namespace convtune {
namespace {

// The cell that an output reads through a tap. It may lie in the padding.
std::optional<i64> cell_read(const Sweep& sweep, i64 output, i64 tap) {
  if (!sweep.transposed) return output * sweep.stride + tap * sweep.dilation - sweep.pad;
  const i64 spread = output + sweep.pad - tap * sweep.dilation;
  return spread % sweep.stride == 0 ? std::optional(spread / sweep.stride) : std::nullopt;
}

void expect_as_brute_force(const Sweep& sweep) {
  std::vector<i64> cells;  // of the first position's window
  i64 most_taps = 0;
  for (i64 phase = 0; phase < sweep.phases(); ++phase) {
    const i64 before = std::ssize(cells);
    for (i64 tap = 0; tap < sweep.filter; ++tap) {
      if (const std::optional<i64> cell = cell_read(sweep, phase, tap)) cells.push_back(*cell);
    }
    most_taps = std::max(most_taps, std::ssize(cells) - before);
  }
  const auto [first, last] = std::minmax_element(cells.begin(), cells.end());
  const bool padded = *first < 0 || *last + (sweep.positions() - 1) * sweep.step() >= sweep.size;
  EXPECT_EQ(std::tuple(sweep.lead(), sweep.reach(), sweep.most_taps(), sweep.is_padded()),
            std::tuple(-*first, *last - *first + 1, most_taps, padded))
      << "filter " << sweep.filter << ", stride " << sweep.stride << ", dilation " << sweep.dilation << ", pad "
      << sweep.pad << (sweep.transposed ? ", transposed" : "");
}

TEST(Sweep, WindowsAreThoseThatTheTapsRead) {
  for (const bool transposed : {false, true}) {
    for (i64 filter = 1; filter <= 7; ++filter) {
      for (i64 stride = 1; stride <= 6; ++stride) {
        for (i64 dilation = 1; dilation <= 6; ++dilation) {
          for (i64 pad = -3; pad <= 9; ++pad) expect_as_brute_force({9, 5, filter, stride, dilation, pad, transposed});
        }
      }
    }
  }
}

// Runs steps with plain loops. A value is kept at the address of its first byte, and is NaN until it is written.
class Interpreter {
 public:
  void allocate(Buffer buffer, i64 bytes) { memory_[buffer].assign(bytes, std::numeric_limits<double>::quiet_NaN()); }

  void load(Buffer buffer, DataType type, const std::string& bytes) {
    allocate(buffer, std::ssize(bytes));
    i64 index = 0;
    for (const double value : values_of(type, bytes)) view({buffer}, size_of(type))[index++] = value;
  }

  void run(const Steps& steps) {
    allocate(Buffer::workspace, steps.workspace_bytes);
    for (const Repack& step : steps.before) {
      // They share a launch, so none may read what another writes.
      EXPECT_TRUE(step.from.buffer != Buffer::workspace && step.to.buffer == Buffer::workspace);
      copy(step);
    }
    multiply(steps.core);
    for (const Repack& step : steps.after) copy(step);
  }

  std::vector<double> outputs(const ProductProblem& problem) {
    std::vector<double> values(problem.out_elements());
    const View output = view({Buffer::out}, size_of(problem.out_dtype));
    for (i64 i = 0; i < std::ssize(values); ++i) values[i] = output[i];
    return values;
  }

 private:
  struct View {
    std::vector<double>& memory;
    i64 start, element_bytes;

    double& operator[](i64 index) const { return memory.at(start + index * element_bytes); }
  };

  // A tap, and the cells of the windowed tensor and of the other that it joins, each counted through all three axes.
  struct Link {
    i64 read = 0, tap = 0, output = 0;
  };

  View view(const Pointer& pointer, i64 element_bytes) {
    EXPECT_EQ(pointer.offset.at(1) % 16, 0);
    return {memory_.at(pointer.buffer), pointer.offset.at(1), element_bytes};
  }

  static auto index_of(const Tensor& tensor) {
    return [groups = tensor.stride(TensorAxis::group), rows = tensor.stride(TensorAxis::row),
            cells = tensor.stride(TensorAxis::cell),
            channels = tensor.stride(TensorAxis::channel)](i64 group, i64 row, i64 cell, i64 channel) {
      return group * groups + row * rows + cell * cells + channel * channels;
    };
  }

  static std::vector<Link> links_of(const Product& product) {
    std::vector<Link> links(1);
    for (const Sweep& sweep : product.axes) {
      std::vector<Link> longer;
      for (i64 i = 0; i < sweep.outputs * sweep.filter; ++i) {
        const i64 output = i / sweep.filter, tap = i % sweep.filter, cell = cell_read(sweep, output, tap).value_or(-1);
        if (cell < 0 || cell >= sweep.size) continue;
        for (const Link& link : links) {
          longer.push_back(
              {link.read * sweep.size + cell, link.tap * sweep.filter + tap, link.output * sweep.outputs + output});
        }
      }
      links = longer;
    }
    return links;
  }

  void copy(const Repack& step) {
    const View from = view(step.from, step.element_bytes), to = view(step.to, step.element_bytes);
    Shape box, place(step.axes.size());
    for (const Repack::Axis& axis : step.axes) box.push_back(axis.size);
    const auto all_hold = [&](const std::vector<Repack::Bound>& bounds) {
      return std::all_of(bounds.begin(), bounds.end(), [&](const Repack::Bound& bound) {
        const i64 value = std::inner_product(place.begin(), place.end(), bound.steps.begin(), bound.offset);
        return value >= 0 && value < bound.limit;
      });
    };
    do {
      i64 source = step.from_offset, target = 0;
      for (std::size_t i = 0; i < place.size(); ++i) {
        source += place[i] * step.axes[i].from_stride;
        target += place[i] * step.axes[i].to_stride;
      }
      if (all_hold(step.writes)) to[target] = all_hold(step.reads) ? from[source] : 0;
    } while (advance(place, box));
  }

  // They are laid out like the output.
  std::vector<double> sums_of(const Product& product) {
    const View input = view(product.input.at, product.element_bytes()),
               weights = view(product.weights.at, product.element_bytes());
    const auto in_input = index_of(product.input), in_weights = index_of(product.weights),
               in_output = index_of(product.output);
    const std::vector<Link> links = links_of(product);
    std::vector<double> sums(product.output.bytes() / product.output.element_bytes);
    const Shape box = {product.groups(), product.input.rows, (product.wgrad ? product.output : product.weights).rows,
                       product.windowed().channels};
    Shape place(box.size());
    do {
      const i64 group = place[0], image = place[1], filter = place[2], channel = place[3];
      for (const Link& link : links) {
        if (product.wgrad) {
          sums.at(in_output(group, filter, link.tap, channel)) += input[in_input(group, image, link.output, filter)] *
                                                                  weights[in_weights(group, image, link.read, channel)];
        } else {
          sums.at(in_output(group, image, link.output, filter)) +=
              input[in_input(group, image, link.read, channel)] * weights[in_weights(group, filter, link.tap, channel)];
        }
      }
    } while (advance(place, box));
    return sums;
  }

  void multiply(const Product& product) {
    const Epilogue& epilogue = product.epilogue;
    const Tensor& tensor = product.output;
    const std::vector<double> sums = sums_of(product);
    const View output = view(tensor.at, tensor.element_bytes), residual = view(product.residual, tensor.element_bytes);
    const View terms = view(product.bias, epilogue.scale ? 4 : tensor.element_bytes);
    const auto in_output = index_of(tensor);
    const Shape box = {tensor.groups, tensor.rows, tensor.cells, tensor.channels};
    Shape place(box.size());
    do {
      const i64 index = in_output(place[0], place[1], place[2], place[3]);
      const i64 term = (product.is_stacked() ? Size(0) : place[0] * tensor.channels) + place[3];
      double value = epilogue.alpha * sums[index] * (epilogue.scale ? terms[term] : 1);
      if (epilogue.bias) value += terms[(epilogue.scale ? product.terms() : 0) + term];
      output[index] = value + (epilogue.residual ? epilogue.beta * residual[index] : 0);
    } while (advance(place, box));
  }

  std::map<Buffer, std::vector<double>> memory_;
};

// Small enough for plain loops, often cut into patches, and with no activation: no lowering touches that.
std::vector<ProductProblem> tiny_problems(Dice& dice) {
  std::vector<ProductProblem> problems = random_problems(1500, 1);
  for (ProductProblem& problem : problems) {
    problem.groups = std::min(problem.groups, dice.between(1, 3));
    problem.batch = dice.between(1, problem.is_gemm() ? 10 : 2);
    problem.channels = problem.groups * dice.pick({1, 2, 3, 3, 5, 8});
    problem.filters = problem.groups * dice.pick({1, 2, 3, 3, 5, 8});
    problem.epilogue.activation = Activation::none;
    problem.epilogue.slope = 0;
    if (problem.operation != Operation::transposed && dice.one_in(3)) {
      for (Axis& axis : problem.axes) {
        if (!dice.one_in(4)) axis = {axis.filter * dice.between(1, 3), axis.filter, axis.filter};
      }
    }
    check(problem);
  }
  std::erase_if(problems,
                [](const ProductProblem& problem) { return problem.flops() > 2e4 || problem.out_elements() > 2000; });
  return problems;
}

void fill_with_integers(std::string& bytes, DataType type, Dice& dice) {
  for (std::size_t at = 0; at < bytes.size(); at += size_of(type)) {
    const std::uint32_t bits = encode(type, static_cast<double>(dice.between(-7, 7)));
    std::memcpy(&bytes[at], &bits, size_of(type));
  }
}

TEST(Steps, EveryLoweringComputesTheProblem) {
  Dice dice(1);
  std::map<std::string, int> seen;
  for (const ProductProblem& problem : tiny_problems(dice)) {
    HostInputs inputs(problem);
    Interpreter loaded;
    for (const auto& [buffer, type, bytes] :
         {std::tuple(Buffer::a, problem.dtype, &inputs.a), std::tuple(Buffer::b, problem.dtype, &inputs.b),
          std::tuple(Buffer::bias, problem.bias_dtype(), &inputs.bias),
          std::tuple(Buffer::residual, problem.out_dtype, &inputs.residual)}) {
      fill_with_integers(*bytes, type, dice);
      loaded.load(buffer, type, *bytes);
    }
    loaded.allocate(Buffer::out, problem.out_elements() * size_of(problem.out_dtype));
    const std::vector<double> wanted = outputs_by_definition(problem, inputs);

    for (const Lowering& lowering : lowerings_of(problem)) {
      Config config;
      lowering.record_in(config);
      SCOPED_TRACE(to_flags(problem) + " with " + to_string(config));
      const Steps steps = lowering.steps(problem);
      Interpreter interpreter = loaded;
      interpreter.run(steps);
      ASSERT_EQ(interpreter.outputs(problem), wanted);
      for (const Config::Entry& entry : config.entries()) ++seen[entry.first + (steps.core.wgrad ? " wgrad" : "")];
      const bool fused = problem.epilogue.residual && problem.epilogue.scale && problem.epilogue.bias;
      if (fused && !steps.after.empty()) ++seen[lowering.merge_phases ? "merged epilogue" : "repacked epilogue"];
    }
  }
  for (const char* kind : {"fold_patches", "repack", "pad_channels", "merge_phases", "fold_patches wgrad",
                           "repack wgrad", "pad_channels wgrad", "merged epilogue", "repacked epilogue"}) {
    EXPECT_GE(seen[kind], 5) << kind;
  }
}

}  // namespace
}  // namespace convtune
