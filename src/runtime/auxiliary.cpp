#include "runtime/auxiliary.hpp"

#include <fmt/core.h>

#include <numeric>

#include "space/recipe.hpp"
#include "space/repack.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr i64 kThreads = 256;

i64 channel_vector(const Product& product) { return std::gcd(product.channels(), 16 / product.element_bytes()); }

i64 cells_of(const Product& product) { return product.height().size * product.width().size; }

Kernel pool_kernel(const Product& product, const std::string& header) {
  Kernel kernel = kernel_for(product);
  kernel.headers = {header};
  kernel.add_constants({{"vector", channel_vector(product)}});
  kernel.add_argument("input", "const Element", Pointer{Buffer::a});
  kernel.add_argument("output", "Out", Pointer{Buffer::out});
  return kernel;
}

Kernel max_pool(const Product& product, const Device& device) {
  if (device.arch < 80) throw BadInput(fmt::format("max_pool needs sm_80, and {} is older", device.name));
  for (const Sweep& axis : {product.height(), product.width()}) {
    if (axis.dilation != 1 || axis.pad >= axis.filter || (axis.outputs - 1) * axis.stride - axis.pad >= axis.size) {
      throw BadInput("max_pool takes no dilation, and no window that is all padding");
    }
  }
  Kernel kernel = pool_kernel(product, "pool/maximum.cuh");
  kernel.add_constants({{"threads", kThreads}, {"images", product.batch()}});
  kernel.launch.block[0] = kThreads;
  kernel.launch.grid[0] = {ceil_div(product.output.elements() / channel_vector(product), kThreads)};
  return kernel;
}

Kernel average_pool(const Product& product) {
  constexpr i64 kColumns = 16;
  const i64 vector = channel_vector(product);
  Kernel kernel = pool_kernel(product, "pool/average.cuh");
  kernel.add_constants({{"columns", kColumns}, {"adders", kThreads / kColumns}});
  kernel.launch.block = {kColumns, kThreads / kColumns, 1};
  kernel.launch.grid[0] = {product.batch() * ceil_div(product.channels(), kColumns * vector)};
  kernel.launch.shared_bytes = 4 * vector * kThreads;
  return kernel;
}

Kernel to_nhwc(const Product& product) {
  const i64 channels = product.channels();
  const i64 cells = cells_of(product);
  Repack copy{.from = {Buffer::a}, .to = {Buffer::out}, .element_bytes = product.element_bytes()};
  copy.axes = {{product.batch(), channels * cells, channels * cells}, {channels, cells, 1}, {cells, 1, channels}};
  return repack_kernel({copy}, product, "");
}

Kernel auxiliary_kernel(Definition definition, const Product& product, const Device& device) {
  if (definition == Definition::max_pool) return max_pool(product, device);
  return definition == Definition::average_pool ? average_pool(product) : to_nhwc(product);
}

}  // namespace

Definition auxiliary_definition(std::string_view name) {
  if (name == "max_pool") return Definition::max_pool;
  if (name == "average_pool") return Definition::average_pool;
  if (name == "to_nhwc") return Definition::to_nhwc;
  throw BadInput(fmt::format("there is no auxiliary kernel '{}'. Choose max_pool, average_pool or to_nhwc.", name));
}

Program auxiliary_program(std::string_view name, const ProductProblem& problem, const Device& device) {
  const bool is_float = size_of(problem.dtype) > 1 && problem.dtype != DataType::tf32;
  if (problem.operation != Operation::fprop || problem.axes.size() != 2 || !is_float) {
    throw BadInput(fmt::format("{} takes a 2D fprop problem in f16, bf16 or f32, not {}", name, to_flags(problem)));
  }
  require_types(problem, device);
  const Definition definition = auxiliary_definition(name);
  const Product product = product_of(auxiliary_layer(definition, problem));
  if (cells_of(product) > i64{1} << 30) throw BadInput(fmt::format("{} takes images of up to 2^30 cells", name));

  Kernel kernel = auxiliary_kernel(definition, product, device);
  kernel.launch.dependent = device.has_dependent_launch();
  kernel.add_constants({{"arch", i64{device.arch}},
                        {"dependent_launch", kernel.launch.dependent},
                        {"input_image_bytes", product.input.bytes() / product.batch()},
                        {"prefetching_blocks", i64{1}},
                        {"prefetch_input_bytes", i64{0}},
                        {"prefetch_weight_bytes", i64{0}},
                        {"prefetch_bias_bytes", i64{0}}});
  return render_recipe({.kernels = {kernel}, .batch = problem.batch}, problem.dtype, device);
}

Selected select_auxiliary(std::string_view name, const ProductProblem& problem, const IndexedGpu& gpu) {
  const Program program = auxiliary_program(name, problem, gpu.device);
  Selected kernel =
      compiled({.params = "", .origin = std::string(name), .plain = program.plan.is_plain()}, program, gpu.device);
  const Definition definition = auxiliary_definition(name);
  const std::string defect = defect_of(kernel, first_use_check(auxiliary_layer(definition, problem), gpu, definition));
  if (!defect.empty()) throw Error(fmt::format("{} for {} {}", name, to_flags(problem), defect));
  return kernel;
}

}  // namespace convtune
