#include "compile/reference_kernels.hpp"

#include <stdexcept>
#include <utility>

#include "problem/product_problem.hpp"
#include "profiler/check/source.hpp"
#include "profiler/check/tiling.hpp"
#include "reference/naive_kernel.hpp"
#include "reference/schedule.hpp"
#include "support/resources.hpp"

namespace convtune {
namespace {

ReferenceKernel kernel_for_nest(LoopNest nest, std::vector<ValueId> inputs, i64 first_output = 0) {
  // A naive kernel takes each array's type from these lists, so the reads need no rewriting.
  for (LoopNest::Input& input : nest.inputs) input.dtype = widened(input.dtype);
  for (LoopNest::Output& output : nest.outputs) output.dtype = widened(output.dtype);
  NaiveKernel kernel(nest, NaiveKernel::Writes::values);
  return {std::move(kernel.source), kernel.blocks, std::move(inputs), first_output};
}

// Pieces of one size share a kernel, and no kernel has more pointers than a launch can pass.
std::vector<ReferenceKernel> kernels_for_concat(const Graph& graph, const Node& node, size_t along) {
  const i64 slices = elements_of({node.type.shape.begin(), node.type.shape.begin() + along});
  const i64 pitch = node.type.elements() / slices;
  const DataType dtype = node.type.dtype;
  std::vector<ReferenceKernel> kernels;
  i64 start = 0;
  for (const ValueId piece : node.inputs) {
    const i64 length = graph[piece].type.elements() / slices;
    const Exprs index = axes_of({slices, length});
    const LoopNest copy{.parallel = {slices, length},
                        .reduced = {},
                        .inputs = {{dtype, slices * length}},
                        .outputs = {{dtype, (slices - 1) * pitch + length, offset_of(index, {pitch, 1}),
                                     read(0, dtype, offset_of(index, {length, 1}))}}};
    kernels.push_back(kernel_for_nest(copy, {piece}, start));
    start += length;
  }
  return kernels;
}

ReferenceKernel kernel_for_product(const Graph& graph, const Node& node) {
  const Shape& a = graph.shape(node.inputs[0]);
  ProductProblem product{.dtype = DataType::f32, .out_dtype = DataType::f32, .epilogue = kNoEpilogue};
  if (const auto* convolution = node.as<node::Convolution>()) {
    product.operation = convolution->transposed ? Operation::transposed : Operation::fprop;
    product.layout = Layout::nchw;
    product.batch = a[0];
    product.channels = a[1];
    product.filters = node.type.shape[1];
    product.groups = convolution->groups;
    product.axes = convolution->axes;
  } else {
    product.operation = Operation::gemm;
    product.gemm_batch = a[0];
    product.batch = a[1];
    product.channels = a[2];
    product.filters = node.type.shape[2];
    product.axes.clear();
  }
  const reference::Tiling tiling = tiling_of(reference::layer_of(product));
  return {.source = portable_check_source(product),
          .blocks = tiling.blocks,
          .inputs = node.inputs,
          .slices = tiling.slices,
          .sizes = check_sizes(product)};
}

}  // namespace

std::vector<ReferenceKernel> reference_kernels_for(const Graph& graph, ValueId id) {
  const Node& node = graph[id];
  if (node.as<node::Call>() != nullptr) throw std::logic_error("a reference runs only graphs that are not fused");
  if (node.is_product()) return {kernel_for_product(graph, node)};
  if (const auto* concat = node.as<node::Concat>()) return kernels_for_concat(graph, node, concat->axis);
  if (node.as<node::Compute>() == nullptr || node.type.elements() == 0) return {};
  return {kernel_for_nest(loop_nest_of(graph, id), node.inputs)};
}

std::string node_kernels_source() {
  std::string source(resource("templates/check/types.cuh"));
  source += resource("templates/check/values.cuh");
  source += resource("templates/check/nodes.cuh");
  return source;
}

}  // namespace convtune
