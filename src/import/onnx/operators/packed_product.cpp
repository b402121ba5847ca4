// ONNX Runtime's MatMulNBits: A times weights [N][K] of 2, 4 or 8 bits, with a scale for each block along K.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "import/onnx/levels.hpp"
#include "import/onnx/operators.hpp"
#include "ir/quantisation.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

enum NBitsInput : size_t { kMatrix, kLevels, kScales, kZeroPoints, kBlockIndices, kBias };

// Files hold these inputs flat or with any split of their axes.
ValueId as_table(OnnxNode& node, size_t input, std::string_view name, const Shape& shape) {
  check_shape(shape);
  if (elements_of(node.shape(input)) != elements_of(shape))
    throw BadInput(fmt::format("its {} of shape {} should have the shape {}", name, node.shape(input), shape));
  return reshape(node.graph(), node.input(input), shape);
}

// The first `shape[1]` fields of each row of bytes. A byte's lowest bits come first.
ValueId unpacked_fields(Graph& graph, ValueId bytes, i64 bits, const Shape& shape) {
  if (graph.dtype(bytes) != DataType::u8) throw BadInput("its packed inputs must be uint8");
  const i64 per_byte = 8 / bits;
  return compute(graph, {DataType::u8, shape}, [&](const Exprs& i) {
    const Expr byte = graph.at(bytes, {i[0], floor_div(i[1], per_byte)});
    Expr shifted = byte;
    for (i64 field = 1; field < per_byte; ++field)
      shifted = select(equal(modulo(i[1], per_byte), field), floor_div(byte, i64{1} << (bits * field)), shifted);
    return modulo(shifted, i64{1} << bits);
  });
}

ValueId matmul_nbits(OnnxNode& node) {
  Graph& graph = node.graph();
  node.ignore({"accuracy_level"});  // it only allows less precision
  const i64 bits = node.integer("bits", 4);
  const i64 block = node.integer("block_size");
  const Shape shape = {node.integer("N"), node.integer("K")};
  check_shape(shape);
  if (bits != 2 && bits != 4 && bits != 8) throw BadInput(fmt::format("it has {} bits, not 2, 4 or 8", bits));
  if (block < 8 || block % 8 != 0 || block > Graph::kMostElements)
    throw BadInput(fmt::format("its block_size {} is not a positive multiple of 8", block));
  const Shape blocks = {shape[0], ceil_div(shape[1], block)};

  const Exprs index = axes_of(shape);
  const Exprs place = {
      index[0], node.has_input(kBlockIndices)
                    ? converted(graph.at(as_table(node, kBlockIndices, "g_idx", {shape[1]}), {index[1]}), DataType::s32)
                    : floor_div(index[1], block)};
  Expr zero_point = i64{1} << (bits - 1);
  if (node.has_input(kZeroPoints)) {
    const bool is_packed = !is_real(node.dtype(kZeroPoints));
    const ValueId given =
        as_table(node, kZeroPoints, "zero points", {blocks[0], is_packed ? ceil_div(blocks[1] * bits, 8) : blocks[1]});
    zero_point = graph.at(is_packed ? unpacked_fields(graph, given, bits, blocks) : given, place);
  }
  const ValueId bytes = as_table(node, kLevels, "weights", {blocks[0], blocks[1] * block * bits / 8});
  const Expr level = graph.at(unpacked_fields(graph, bytes, bits, shape), index);
  const Expr scale = graph.at(as_table(node, kScales, "scales", blocks), place);
  check_scales(node, kScales, [&] { return vanish_together(node, shape, level - zero_point, scale); });

  const DataType dtype = node.common_dtype({node.input(kMatrix), node.input(kScales)});
  const ValueId weights = graph.add_compute({dtype, shape}, dequantise(level, zero_point, scale));
  const ValueId product = matmul(graph, node.input(kMatrix), transpose(graph, weights, {1, 0}));
  if (!node.has_input(kBias)) return product;
  return elementwise(graph, dtype, {product, as_table(node, kBias, "bias", {shape[0]})},
                     [](const Exprs& x) { return x[0] + x[1]; });
}

}  // namespace

Operators packed_product_operators() { return {{"com.microsoft.MatMulNBits", {6, matmul_nbits}}}; }

}  // namespace convtune::onnx_import
