#include "space/product.hpp"

#include <algorithm>
#include <numeric>

#include "space/cost.hpp"

namespace convtune {
namespace {

Sweep sweep_of(const ProductProblem& problem, const Axis& axis) {
  Sweep sweep{axis.size, problem.y_size(axis), axis.filter, axis.stride, axis.dilation, axis.pad_begin};
  if (problem.operation == Operation::dgrad) std::swap(sweep.size, sweep.outputs);
  return sweep;
}

// Where axes of size 1 make two orders the same, takes the one that more families can use.
Tensor preferring(Tensor tensor, const Order& order) {
  if (tensor.is_also(order)) tensor.order = order;
  return tensor;
}

void set_matrices(Product& product, const ProductProblem& problem) {
  const auto matrix = [&](Buffer buffer, DataType type, Size rows, Size columns, bool transposed) {
    return preferring(
        {{buffer}, size_of(type), problem.gemm_batch, rows, 1, columns, transposed ? kByChannels : kByRows}, kByRows);
  };
  product.input = matrix(Buffer::a, problem.dtype, problem.batch, problem.channels, problem.trans_a);
  product.weights = matrix(Buffer::b, problem.dtype, problem.filters, problem.channels, !problem.trans_b);
  product.packed = problem.packed;
  if (problem.packed)
    product.weights = matrix(Buffer::b, DataType::u8, problem.filters, problem.b_bytes() / problem.filters, false);
  product.output = matrix(Buffer::out, problem.out_dtype, problem.batch, problem.filters, false);
}

void set_layer(Product& product, const ProductProblem& problem) {
  const bool transposed = problem.operation == Operation::dgrad || problem.operation == Operation::transposed;
  const std::size_t absent = product.axes.size() - problem.axes.size();
  Size read_cells = 1;
  Size written_cells = 1;
  for (std::size_t i = 0; i < product.axes.size(); ++i) {
    Sweep& sweep = product.axes.at(i);
    if (i >= absent) sweep = sweep_of(problem, problem.axes[i - absent]);
    sweep.transposed = transposed;
    read_cells *= sweep.size;
    written_cells *= sweep.outputs;
  }
  const bool backward = problem.operation == Operation::dgrad;
  const Size read_channels = backward ? problem.group_filters() : problem.group_channels();
  const Size written_channels = backward ? problem.group_channels() : problem.group_filters();
  const bool nchw = problem.layout == Layout::nchw;
  const auto activations = [&](Buffer buffer, DataType type, Size cells, Size channels) {
    return preferring({{buffer},
                       size_of(type),
                       problem.groups,
                       problem.batch,
                       cells,
                       channels,
                       nchw ? kChannelsFirst : kChannelsLast},
                      kChannelsLast);
  };
  const auto filters = [&](Buffer buffer, DataType type) {
    const Order last = transposed ? kByChannels : kByRows;
    const Order first = transposed ? kByChannelsCellsLast : kByRowsCellsLast;
    return preferring(
        {{buffer}, size_of(type), problem.groups, written_channels, problem.taps(), read_channels, nchw ? first : last},
        last);
  };
  if (product.wgrad) {
    product.input = activations(Buffer::b, problem.dtype, written_cells, written_channels);
    product.weights = activations(Buffer::a, problem.dtype, read_cells, read_channels);
    product.output = filters(Buffer::out, problem.out_dtype);
  } else {
    product.input = activations(Buffer::a, problem.dtype, read_cells, read_channels);
    product.weights = filters(Buffer::b, problem.dtype);
    product.output = activations(Buffer::out, problem.out_dtype, written_cells, written_channels);
  }
}

}  // namespace

i64 Sweep::lead() const { return transposed ? floor_div((filter - 1) * dilation - pad, stride) : pad; }

i64 Sweep::reach() const { return 1 + (transposed ? lead() - floor_div(-pad, stride) : (filter - 1) * dilation); }

i64 Sweep::most_taps() const { return ceil_div(filter, phases() / std::gcd(phases(), dilation)); }

bool Product::is_padded() const {
  return std::any_of(axes.begin(), axes.end(), [](const Sweep& axis) { return axis.is_padded(); });
}

bool Product::is_pointwise() const {
  return std::all_of(axes.begin(), axes.end(), [](const Sweep& axis) { return axis.is_pointwise(); });
}

bool Product::has_cells_last() const {
  return input.inner() == TensorAxis::cell || weights.inner() == TensorAxis::cell || output.inner() == TensorAxis::cell;
}

i64 Product::store_vector() const {
  // A weight gradient's taps and channels are one run.
  return wgrad && output.order == kByRows ? std::gcd(filters_formula().known_divisor(), 16 / output.element_bytes)
                                          : output.vector_along(TensorAxis::channel);
}

double Product::flops() const {
  return 2 * real(groups()) * real(pixels()) * real(group_filters()) * real(depth() + shortcut_channels());
}

double Product::least_traffic_bytes() const {
  if (chain) return chain_traffic_bytes;
  double unread = real(wgrad ? weights.bytes() : input_bytes());
  double share_read = 1;
  for (const Sweep& axis : axes) share_read *= std::min(1.0, real(axis.outputs * axis.filter) / real(axis.size));
  unread *= 1 - share_read;
  return real(input_bytes()) + real(weights.bytes()) + real(output_bytes()) * (epilogue.residual ? 2 : 1) - unread;
}

Product product_of(const ProductProblem& problem) {
  Product product;
  product.dtype = problem.dtype;
  product.out_dtype = problem.out_dtype;
  product.half_sums = problem.half_sums;
  product.wgrad = problem.operation == Operation::wgrad;
  product.epilogue = problem.epilogue;
  if (problem.is_gemm()) {
    set_matrices(product, problem);
  } else {
    set_layer(product, problem);
  }
  product.pitch = problem.pitch;
  product.constant_weights = problem.constant_weights;
  if (problem.pitch.a != 0) product.input.slack = problem.pitch.a - problem.channels;
  if (problem.pitch.out != 0) product.output.slack = problem.pitch.out - problem.filters;
  return product;
}

Product product_of(const ChainProblem& chain) {
  using enum ChainTensor::Role;
  Product product = product_of(chain.layers.at(0));
  product.chain = std::make_shared<const ChainProblem>(chain);
  product.chain_traffic_bytes = chain.least_traffic_bytes();
  product.constant_weights = true;
  for (const auto& [pointer, role] : {std::pair(&product.input.at, input),
                                      {&product.weights.at, weights},
                                      {&product.bias, bias},
                                      {&product.residual, residual},
                                      {&product.output.at, output}}) {
    if (chain.has(role)) *pointer = {chain.buffer_of(role)};
  }
  for (const auto& [tensor, is_planar] :
       {std::pair(&product.input, chain.planar_input.has_value()), {&product.output, chain.planar_output}}) {
    if (is_planar && !tensor->is_also(kChannelsFirst)) tensor->order = kChannelsFirst;
  }
  return product;
}

}  // namespace convtune
