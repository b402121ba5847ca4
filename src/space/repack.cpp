#include "space/repack.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "space/cost.hpp"
#include "space/repack_plan.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr std::size_t kMostCopies = 4;  // that templates/lowering/repack.cuh has pointers for

// The type that holds the plans in the kernel's source. The functions below spell its fields in this order.
std::string plans_type(const std::vector<RepackPlan>& plans) {
  std::size_t axes = 1;
  std::size_t bounds = 1;
  for (const RepackPlan& plan : plans) {
    axes = std::max(axes, plan.sizes.size());
    bounds = std::max(bounds, plan.from.bounds.size());
  }
  return fmt::format(R"(struct Plans {{
    struct {{
      int element_bytes, blocks, block_elements, batched, tiled, skew, skew_period, rank;
      long long sizes[{0}], tile[{0}], elements;
      struct {{
        long long offset, strides[{0}];
        int order[{0}], vector, vector_axes, bound_count;
        struct {{ long long offset, steps[{0}], limit; }} bounds[{1}];
      }} sides[2];
    }} at[{2}];
  }})",
                     axes, bounds, plans.size());
}

std::string spelled(const RepackPlan::Side& side) {
  std::vector<std::string> bounds;
  bounds.reserve(side.bounds.size());
  for (const Repack::Bound& bound : side.bounds) {
    bounds.push_back(fmt::format("{{{}, {{{}}}, {}}}", bound.offset, fmt::join(bound.steps, ", "), bound.limit));
  }
  return fmt::format("{{{}, /*strides*/ {{{}}}, /*order*/ {{{}}}, /*vector*/ {}, {}, /*bounds*/ {}, {{{}}}}}",
                     side.offset, fmt::join(side.strides, ", "), fmt::join(side.order, ", "), side.vector,
                     side.vector_axes, bounds.size(), fmt::join(bounds, ", "));
}

std::string spelled(const RepackPlan& plan) {
  return fmt::format(R"(
    {{{}, /*blocks*/ {}, {}, /*batched*/ {}, /*tiled*/ {}, /*skew*/ {}, {}, /*sizes*/ {}, {{{}}}, /*tile*/ {{{}}}, {},
     {{/*from*/ {},
      /*to*/ {}}}}})",
                     plan.element_bytes, plan.blocks, plan.block_elements, plan.batched, plan.tiled, plan.skew,
                     plan.skew_period, plan.sizes.size(), fmt::join(plan.sizes, ", "), fmt::join(plan.tile, ", "),
                     plan.elements(), spelled(plan.from), spelled(plan.to));
}

// Enough blocks at any batch. Those that no copy needs do nothing.
Dim grid_of(const std::vector<RepackPlan>& plans, i64 batch) {
  i64 batched = 0;
  i64 others = 0;
  i64 most = 0;
  for (const RepackPlan& plan : plans) {
    batched += plan.batched ? plan.blocks : 0;
    others += plan.batched ? plan.spare_blocks() : plan.blocks;
    most += plan.blocks;
  }
  return min(ceil_div(Dim::batch() * batched, batch) + others, most);
}

// Instructions for each element, which are nearly all index arithmetic.
double instructions(const RepackPlan& plan, const RepackPlan::Side& side) {
  return real(4 + std::ssize(plan.sizes) * 3 + std::ssize(side.bounds) * 2) / real(side.vector);
}

// `wide` asks for 64-bit offsets even if the copies need none.
Kernel copying_kernel(const std::vector<Repack>& copies, const Product& product, const std::string& suffix,
                      const std::string& destination_header, bool wide) {
  if (copies.empty() || copies.size() > kMostCopies) {
    throw Error(fmt::format("one launch does 1 to {} copies, not {}", kMostCopies, copies.size()));
  }
  const std::vector<RepackPlan> plans(copies.begin(), copies.end());
  Kernel kernel = kernel_for(product);
  std::vector<std::string> spellings;
  for (std::size_t i = 0; i < plans.size(); ++i) {
    kernel.add_argument(fmt::format("from_{}", i), "const char", copies[i].from);
    kernel.add_argument(fmt::format("to_{}", i), "char", copies[i].to);
    kernel.launch.shared_bytes = std::max(kernel.launch.shared_bytes, plans[i].shared_bytes());
    spellings.push_back(spelled(plans[i]));
    wide = wide || plans[i].needs_wide_index();
  }
  kernel.headers = {destination_header, "lowering/repack.cuh"};
  kernel.add_constants({{"Index", "using", wide ? "long long" : "int"},
                        {"Count", "using", wide ? "unsigned long long" : "unsigned int"},
                        {"threads", RepackPlan::kThreads},
                        {"copies", i64{std::ssize(plans)}},
                        {"plans", plans_type(plans), fmt::format("{{{{{}}}}}", fmt::join(spellings, ","))}});
  kernel.resident_blocks = 4;
  kernel.launch.suffix = suffix;
  kernel.launch.block[0] = RepackPlan::kThreads;
  kernel.launch.grid[0] = grid_of(plans, product.batch());
  return kernel;
}

}  // namespace

Kernel repack_kernel(const std::vector<Repack>& copies, const Product& product, const std::string& suffix) {
  return copying_kernel(copies, product, suffix, "lowering/plain_destination.cuh", false);
}

Kernel recomputing_repack_kernel(const Repack& copy, const Product& given, const std::string& suffix) {
  Kernel kernel = copying_kernel({copy}, given, suffix, "lowering/merged_destination.cuh", needs_wide_index(given));
  add_terms(kernel, given);
  add_operands(kernel, given);
  if (given.epilogue.residual) kernel.add_argument("residual", "const Out", given.residual);
  return kernel;
}

double repack_us(const std::vector<Repack>& copies, const Device& device) {
  if (copies.empty()) return 0;
  constexpr double kIntegerLanes = 64;
  double bytes = 0;
  double issued = 0;
  for (const Repack& copy : copies) {
    const RepackPlan plan(copy);
    // Padding and broadcasts read less than they write.
    i64 span = 1;
    for (const Repack::Axis& axis : copy.axes) span += std::abs(axis.from_stride) * (axis.size - 1);
    bytes += real(plan.element_bytes) * real(plan.elements() + std::min(span, plan.elements()));
    issued += real(plan.elements()) * (instructions(plan, plan.from) + instructions(plan, plan.to));
  }
  return std::max(streaming_us(device, bytes),
                  kernel_us(device, kMemoryLatency + issued / kIntegerLanes / device.multiprocessors));
}

}  // namespace convtune
