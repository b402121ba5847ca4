// Operators that move elements by index arithmetic alone.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "import/onnx/operators.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

Integers required_list(OnnxNode& node, std::string_view name, size_t index) {
  return node.has(name) ? node.integers(name) : node.constant_list(index);
}

Shape required_sizes(OnnxNode& node, std::string_view name, size_t index) {
  return node.has(name) ? shape_from(node.integers(name)) : node.size_list(index);
}

// The axes that `count` values of a list refer to: those given, or else the first ones.
Axes listed_axes(OnnxNode& node, size_t index, size_t count) {
  const std::optional<Integers> given = node.attribute_or_input("axes", index);
  Axes axes = given ? checked_axes(*given, node.rank()) : axes_between(0, std::min(count, node.rank()));
  if (axes.size() != count) throw BadInput(fmt::format("it has values for {} axes, not {}", count, axes.size()));
  return axes;
}

ValueId reshape_to_target(OnnxNode& node) {
  const Shape old = node.shape();
  const Shape written = node.reshape_target(required_sizes(node, "shape", 1));
  const bool allows_zero = node.flag("allowzero");
  Shape shape = written;
  for (size_t i = 0; i < std::min(shape.size(), old.size()); ++i) {
    if (shape[i] == 0 && !allows_zero) shape[i] = old[i];
  }
  if (const auto open = std::ranges::find(shape, Size(-1)); open != shape.end()) {
    *open = 1;
    check_shape(shape);
    const Size others = elements_of(shape);
    const Size rest = others == 0 ? Size(1) : elements_of(old) % others;
    if (rest != 0) refuse_unequal({rest}, {0}, fmt::format("{} cannot be reshaped to {}", old, written));
    *open = elements_of(old) / others;
  }
  return reshape(node.graph(), node.input(0), shape);
}

ValueId flatten(OnnxNode& node) {
  const Shape shape = node.shape();
  const size_t split = node.integer("axis", 1) == std::ssize(shape) ? shape.size() : node.axis(1);
  return reshape(node.graph(), node.input(0),
                 {elements_of(part_of(shape, 0, split)), elements_of(part_of(shape, split))});
}

ValueId squeeze(OnnxNode& node) {
  const Shape old = node.shape();
  const Axes axes = checked_axes(node.attribute_or_input("axes", 1).value_or(Integers()), old.size());
  Shape shape;
  for (size_t i = 0; i < old.size(); ++i) {
    if (axes.empty() && old[i].varies() && old[i].least() == 1)
      throw BadInput(fmt::format("it names no axes, so whether axis {} goes would depend on the size", i));
    const bool goes = axes.empty() ? old[i] == 1 : std::ranges::find(axes, i) != axes.end();
    if (goes && old[i] != 1) throw BadInput(fmt::format("axis {} of {} cannot be squeezed", i, old));
    if (!goes) shape.push_back(old[i]);
  }
  return reshape(node.graph(), node.input(0), shape);
}

ValueId unsqueeze(OnnxNode& node) {
  const Integers given = required_list(node, "axes", 1);
  Shape shape = node.shape();
  check_shape(Shape(shape.size() + given.size(), 1));
  Axes axes = checked_axes(given, shape.size() + given.size());
  std::ranges::sort(axes);
  for (const size_t added : axes) shape.insert(shape.begin() + added, 1);
  return reshape(node.graph(), node.input(0), shape);
}

ValueId permute(OnnxNode& node) {
  Axes order = axes_between(0, node.rank());
  std::ranges::reverse(order);
  if (node.has("perm")) order = checked_axes(node.integers("perm"), node.rank());
  return transpose(node.graph(), node.input(0), order);
}

ValueId expand(OnnxNode& node) {
  const Shape sizes = node.sizes_for_batch(node.size_list(1));
  check_shape(sizes);
  return broadcast_to(node.graph(), node.input(0), broadcast_shape(node.shape(), sizes));
}

ValueId tile(OnnxNode& node) {
  const Shape old = node.shape();
  Shape shape = node.size_list(1);
  if (shape.size() != old.size()) throw BadInput(fmt::format("it has {} repeats for the shape {}", shape.size(), old));
  for (size_t i = 0; i < old.size(); ++i) shape[i] = size_product(old[i], shape[i]);
  return view(node.graph(), node.input(0), shape, [&](Exprs index) {
    for (size_t i = 0; i < old.size(); ++i) index[i] = modulo(index[i], old[i]);
    return index;
  });
}

ValueId slice(OnnxNode& node) {
  const Shape starts = required_sizes(node, "starts", 1);
  Shape ends = required_sizes(node, "ends", 2);
  const Integers steps = node.has_input(4) ? node.constant_list(4) : Integers(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size()) {
    throw BadInput("its starts, ends and steps differ in length");
  }
  const Axes axes = listed_axes(node, 3, starts.size());
  Shape shape = node.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    // A slice of the model's whole batch is one of the whole new batch.
    if (starts[i] == 0) ends[i] = node.sizes_for_batch(Shape(shape.size(), ends[i]))[axes[i]];
  }
  Shape firsts(shape.size(), 0);
  Integers strides(shape.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size size = shape[axes[i]];
    const i64 step = std::clamp(steps[i], -Graph::kMostElements, Graph::kMostElements);
    if (step == 0) throw BadInput("it has a step of 0");
    if (size == 0) continue;
    const auto place = [&](Size given, i64 least) {
      given = max(given, -2 * Graph::kMostElements);
      return min(max(given < 0 ? given + size : given, least), step > 0 ? size : size - 1);
    };
    const Size first = place(starts[i], 0);
    const Size end = place(ends[i], step > 0 ? 0 : -1);
    shape[axes[i]] = max(step > 0 ? ceil_div(end - first, step) : ceil_div(first - end, -step), 0);
    firsts[axes[i]] = first;
    strides[axes[i]] = step;
  }
  return view(node.graph(), node.input(0), shape, [&](Exprs index) {
    for (size_t i = 0; i < index.size(); ++i) index[i] = firsts[i] + index[i] * strides[i];
    return index;
  });
}

Values split_along_axis(OnnxNode& node) {
  const size_t along = node.axis(0);
  Shape shape = node.shape();
  const Size total = shape[along];
  const auto count = static_cast<i64>(node.output_count());
  Shape sizes = node.has_input(1) ? node.size_list(1) : shape_from(node.integers("split", Integers()));
  if (sizes.empty()) {
    sizes.assign(count, ceil_div(total, count));
    sizes.back() = total - sizes[0] * (count - 1);
  }
  const auto misfit = [&] {
    return BadInput(fmt::format("a size of {} cannot be split into {} outputs of {}", total, count, sizes));
  };
  if (std::ssize(sizes) != count || node.integer("num_outputs", count) != count) throw misfit();
  Values pieces;
  Size start = 0;
  for (const Size size : sizes) {
    if (size.least() < 0 || size.typical() > (total - start).typical()) throw misfit();
    shape[along] = size;
    pieces.push_back(view(node.graph(), node.input(0), shape, [&](Exprs index) {
      index[along] = index[along] + start;
      return index;
    }));
    start += size;
  }
  if (start != total) refuse_unequal({start}, {total}, misfit().what());
  return pieces;
}

ValueId concatenate(OnnxNode& node) {
  const size_t along = node.axis(node.opset() < 4 ? std::optional(1) : std::nullopt);
  return node.graph().add_concat(node.fitted_to_batch(node.inputs(), {node.rank() - along}, /*broadcasts=*/false),
                                 along);
}

// Where padded position i comes from. Negative padding crops the axis before anything is mirrored or repeated.
Expr padded_source(std::string_view mode, const Expr& i, Size size, Size before, Size after) {
  if (mode == "constant" || (before.most() <= 0 && after.most() <= 0)) return i - before;
  const Size first = max(-before, 0);
  const Size last = size - first - max(-after, 0) - 1;  // counted from the first
  if (last.least() < 0) throw BadInput("an empty axis can be padded only with a constant");
  const Expr place = i - before - first;
  if (mode == "edge" || last == 0) return first + clamp(place, 0, last);
  if (mode == "wrap") return first + modulo(place, last + 1);
  const Expr folded =
      always_at_most(max(before, after), last) ? apply(Op::abs, {place}) : modulo(place, max(2 * last, 1));
  return first + min(folded, 2 * last - folded);
}

ValueId pad(OnnxNode& node) {
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads = required_sizes(node, "pads", 1);
  const Axes axes = listed_axes(node, 3, node.has_input(3) ? pads.size() / 2 : node.rank());
  if (pads.size() != 2 * axes.size())
    throw BadInput(fmt::format("it has {} pads for {} axes", pads.size(), axes.size()));
  if (std::ranges::any_of(
          pads, [](Size size) { return size.least() < -Graph::kMostElements || size.most() > Graph::kMostElements; })) {
    throw BadInput(fmt::format("the pads {} are out of range", pads));
  }
  const Expr filler = node.has_input(2) && elements_of(node.shape(2)) > 0 ? node.scalar(2) : node.real("value", 0);
  const Shape old = node.shape();
  Shape shape = old;
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] += pads[i] + pads[axes.size() + i];
  const auto source = [&](Exprs index) {
    for (size_t i = 0; i < axes.size(); ++i) {
      index[axes[i]] = padded_source(mode, index[axes[i]], old[axes[i]], pads[i], pads[axes.size() + i]);
    }
    return index;
  };
  if (mode != "constant" || filler.as_real() == 0.0 || filler.as_integer() == 0) {
    return view(node.graph(), node.input(0), shape, source);
  }
  return compute(node.graph(), {node.dtype(), shape}, [&](const Exprs& index) {
    return select(in_range(source(index), old), node.graph().at(node.input(0), source(index)), filler);
  });
}

i64 block_size(OnnxNode& node) {
  node.require_rank(4, 4);
  const i64 block = node.integer("blocksize");
  if (block < 1) throw BadInput(fmt::format("its blocksize is {}", block));
  return block;
}

ValueId depth_to_space(OnnxNode& node) {
  const i64 block = block_size(node);
  const i64 area = size_product(block, block);
  const Shape old = node.shape();
  const bool depth_first = node.choice("mode", {"DCR", "CRD"}) == "DCR";
  if (old[1] % area != 0) throw BadInput(fmt::format("{} channels do not fill blocks of {}", old[1], area));
  const Shape shape = {old[0], old[1] / area, size_product(old[2], block), size_product(old[3], block)};
  return view(node.graph(), node.input(0), shape, [&](const Exprs& i) {
    const Expr within = modulo(i[2], block) * block + modulo(i[3], block);
    const Expr channel = depth_first ? within * shape[1] + i[1] : i[1] * area + within;
    return Exprs{i[0], channel, floor_div(i[2], block), floor_div(i[3], block)};
  });
}

ValueId space_to_depth(OnnxNode& node) {
  const i64 block = block_size(node);
  const Shape old = node.shape();
  if (old[2] % block != 0 || old[3] % block != 0)
    refuse_unequal({old[2] % block, old[3] % block}, {0, 0}, fmt::format("blocks of {} do not tile {}", block, old));
  const Shape shape = {old[0], size_product(old[1], size_product(block, block)), old[2] / block, old[3] / block};
  const bool depth_first = node.choice("mode", {"DCR", "CRD"}) == "DCR";
  return view(node.graph(), node.input(0), shape, [&](const Exprs& i) {
    Exprs part = index_at(i[1], depth_first ? Shape{block, block, old[1]} : Shape{old[1], block, block});
    if (!depth_first) part = {part[1], part[2], part[0]};
    return Exprs{i[0], part[2], i[2] * block + part[0], i[3] * block + part[1]};
  });
}

}  // namespace

Operators view_operators() {
  return {
      {"Concat", {kAnyNumber, concatenate}},
      {"DepthToSpace", {1, depth_to_space}},
      {"Expand", {2, expand}},
      {"Flatten", {1, flatten}},
      {"Pad", {4, pad}},
      {"Reshape", {2, reshape_to_target}},
      {"Slice", {5, slice}},
      {"SpaceToDepth", {1, space_to_depth}},
      {"Split", {2, split_along_axis}},
      {"Squeeze", {2, squeeze}},
      {"Tile", {2, tile}},
      {"Transpose", {1, permute}},
      {"Unsqueeze", {2, unsqueeze}},
  };
}

}  // namespace convtune::onnx_import
