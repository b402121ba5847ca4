#include "profiler/float64_chain.hpp"

#include <algorithm>
#include <cmath>

#include "ir/values.hpp"
#include "profiler/float64_loop.hpp"

namespace convtune {
namespace {

// Each of the stacked [rows][columns] matrices becomes [columns][rows].
std::vector<double> transposed_matrices(const std::vector<double>& values, i64 rows, i64 columns) {
  std::vector<double> result(values.size());
  for (i64 i = 0; i < std::ssize(values); ++i) {
    result[i - i % (rows * columns) + i % columns * rows + i / columns % rows] = values[i];
  }
  return result;
}

class Float64Chain {
 public:
  using Role = ChainTensor::Role;
  using Reals = std::vector<double>;

  Float64Chain(const ChainProblem& chain, const std::vector<std::string>& inputs) : chain_(chain), inputs_(inputs) {}

  std::vector<Reals> run() const {
    std::vector<Reals> outputs;
    Reals x = input();
    for (size_t i = 0; i < chain_.layers.size(); ++i) {
      x = layer_output(i, x);
      if (chain_.stores(i)) outputs.push_back(x);
    }
    if (chain_.planar_output) outputs.back() = transposed_matrices(x, image_pixels(last_), last_.filters);
    if (!chain_.pool.empty()) outputs.push_back(pooled(x));
    if (!chain_.moments) return outputs;
    const i64 pixels = image_pixels(last_);
    const auto plane_of = [&](i64 i) { return i / (pixels * last_.filters) * last_.filters + i % last_.filters; };
    Reals mean(last_.batch * last_.filters), variance = mean;
    for (i64 i = 0; i < std::ssize(x); ++i) mean[plane_of(i)] += x[i] / static_cast<double>(pixels);
    for (i64 i = 0; i < std::ssize(x); ++i)
      variance[plane_of(i)] += std::pow(x[i] - mean[plane_of(i)], 2) / static_cast<double>(pixels);
    outputs.push_back(mean);
    if (chain_.moments->with_variance) outputs.push_back(variance);
    return outputs;
  }

 private:
  std::string bytes_of(Role role, size_t layer = 0) const {
    return chain_.has(role, layer) ? inputs_.at(*chain_.place_of(role, layer)) : "";
  }

  Reals reals_of(Role role) const {
    const ChainTensor tensor = chain_.tensors().at(chain_.place_of(role).value());
    return values_of(tensor.type.dtype, without_gaps(bytes_of(role), tensor.type, tensor.pitch));
  }

  Reals input() const {
    const ProductProblem& first = chain_.layers[0];
    const i64 image = first.a_elements() / first.batch;
    Reals x = reals_of(Role::input);
    if (chain_.planar_input) x = transposed_matrices(x, first.channels, image / first.channels);
    if (const auto& levels = chain_.input_levels) {
      for (double& value : x) {
        const double steps = static_cast<float>(value) / levels->scale;
        const auto zero_point = static_cast<double>(levels->zero_point);
        value = decode(levels->dtype,
                       encode(levels->dtype, is_real(levels->dtype) ? steps : std::nearbyint(steps) + zero_point)) -
                zero_point;
      }
    }
    if (!chain_.prologue) return x;
    const Reals scale = chain_.prologue->scale ? reals_of(Role::scale) : Reals(first.channels, 1);
    const Reals shift = chain_.prologue->shift ? reals_of(Role::shift) : Reals(first.channels, 0);
    for (i64 i = 0; i < std::ssize(x); ++i) {
      const size_t plane = i / image * first.channels + i % first.channels;
      x[i] = formula_at(chain_.prologue->formula, x[i] * scale[plane % scale.size()] + shift[plane % shift.size()], 0);
    }
    return x;
  }

  Reals layer_output(size_t number, const Reals& x) const {
    Reals shortcut_sums;
    if (number == 0 && chain_.shortcut) {
      HostInputs operands(*chain_.shortcut);
      operands.a = bytes_of(Role::shortcut_input);
      operands.b = bytes_of(Role::shortcut_weights);
      shortcut_sums = outputs_by_definition(*chain_.shortcut, operands);
    }
    ProductProblem layer = chain_.layers[number];
    layer.pitch.a = 0;
    HostInputs operands(layer);
    operands.a = real_tensor(layer.a_shape(), layer.dtype, x).bytes;
    operands.b = bytes_of(Role::weights, number);
    operands.bias = bytes_of(Role::bias, number);
    operands.residual = bytes_of(Role::residual, number);
    const Reals exact = outputs_from_sums(layer, operands, shortcut_sums);
    return values_of(layer.out_dtype, real_tensor(layer.out_shape(), layer.out_dtype, exact).bytes);
  }

  Reals pooled(const Reals& x) const {
    const Axis &down = chain_.pool[0], &across = chain_.pool[1];
    Reals result;
    Shape at(4);
    do {
      double& most = result.emplace_back(-HUGE_VAL);
      for (i64 tap = 0; tap < down.filter * across.filter; ++tap) {
        const i64 row = at[1] * down.stride + tap / across.filter - down.pad_begin;
        const i64 column = at[2] * across.stride + tap % across.filter - across.pad_begin;
        if (row < 0 || row >= down.size || column < 0 || column >= across.size) continue;
        most = std::max(most, x[((at[0] * down.size + row) * across.size + column) * last_.filters + at[3]]);
      }
    } while (advance(at, {last_.batch, down.output(), across.output(), last_.filters}));
    return result;
  }

  const ChainProblem& chain_;
  const std::vector<std::string>& inputs_;
  const ProductProblem& last_ = chain_.layers.back();
};

}  // namespace

std::vector<std::vector<double>> outputs_by_definition(const ChainProblem& chain,
                                                       const std::vector<std::string>& inputs) {
  return Float64Chain(chain, inputs).run();
}

}  // namespace convtune
