// Einsum of one operand is a view or a sum. With two, it is a matrix product between such steps.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "import/onnx/operators.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune::onnx_import {
namespace {

// A tensor with a label for each axis: its letter, or for the axes of an ellipsis, their distance from its end.
struct Labelled {
  ValueId value = 0;
  std::string labels;
};

using LabelSizes = std::map<char, Size>;

bool is_letter(char label) { return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z'); }
bool has_label(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

std::string ellipsis_labels(size_t count) {
  std::string labels;
  for (; count > 0; --count) labels.push_back(static_cast<char>(count));
  return labels;
}

// The letters before and after the term's ellipsis. There is one piece if it has none.
std::vector<std::string> letters_of(const std::string& term) {
  const size_t dots = term.find("...");
  std::vector<std::string> pieces = {term.substr(0, dots)};
  if (dots != std::string::npos) pieces.push_back(term.substr(dots + 3));
  for (const std::string& piece : pieces) {
    if (!std::ranges::all_of(piece, is_letter)) throw BadInput(fmt::format("'{}' is not a term of an equation", term));
  }
  return pieces;
}

Labelled labelled(const Graph& graph, ValueId value, const std::string& term, LabelSizes& sizes) {
  const Shape& shape = graph.shape(value);
  const std::vector<std::string> pieces = letters_of(term);
  std::string labels = pieces[0];
  if (pieces.size() > 1) labels += ellipsis_labels(shape.size() - std::min(term.size() - 3, shape.size())) + pieces[1];
  if (labels.size() != shape.size())
    throw BadInput(fmt::format("the term '{}' does not fit the shape {}", term, shape));
  for (size_t i = 0; i < shape.size(); ++i) {
    Size& size = sizes.emplace(labels[i], 1).first->second;
    size = broadcast_shape({size}, {shape[i]})[0];
  }
  return {value, labels};
}

// Without a term, the result has the ellipsis, and then the letters that occur once, in alphabetical order.
std::string result_labels(const std::optional<std::string>& term, const std::string& all, const LabelSizes& sizes) {
  std::string labels =
      ellipsis_labels(std::ranges::count_if(sizes, [](const auto& entry) { return !is_letter(entry.first); }));
  if (!term) {
    for (const auto& [label, size] : sizes) {
      if (is_letter(label) && std::ranges::count(all, label) == 1) labels.push_back(label);
    }
    return labels;
  }
  const std::vector<std::string> pieces = letters_of(*term);
  labels = pieces.size() > 1 ? pieces[0] + labels + pieces[1] : pieces[0];
  for (const char label : labels) {
    if (sizes.contains(label) && std::ranges::count(labels, label) == 1) continue;
    throw BadInput(fmt::format("the result '{}' repeats a letter, or has one that no operand has", *term));
  }
  return labels;
}

Shape sizes_of(const std::string& labels, const LabelSizes& sizes) {
  Shape shape;
  for (const char label : labels) shape.push_back(sizes.at(label));
  check_shape(shape);
  return shape;
}

// The tensor with these axes in this order, summed over its others.
ValueId arranged(Graph& graph, const Labelled& tensor, const std::string& wanted, const LabelSizes& sizes) {
  std::string all = wanted;
  for (const char label : tensor.labels) {
    if (!has_label(all, label)) all.push_back(label);
  }
  const auto source = [&](const Exprs& index) {
    Exprs own;
    for (const char label : tensor.labels)
      own.push_back(graph.shape(tensor.value)[own.size()] == 1 ? 0 : index[all.find(label)]);
    return own;
  };
  if (all == wanted) return view(graph, tensor.value, sizes_of(all, sizes), source);
  return reduce(graph, graph.dtype(tensor.value), sizes_of(all, sizes), axes_between(wanted.size(), all.size()), false,
                [&](const Exprs& index) { return apply(Op::sum, {graph.at(tensor.value, source(index))}); });
}

Labelled contracted(Graph& graph, const Labelled& a, const Labelled& b, const std::string& result,
                    const LabelSizes& sizes) {
  std::string stack;
  std::string rows;
  std::string columns;
  std::string inner;
  for (const char label : result) {
    (!has_label(a.labels, label) ? columns : has_label(b.labels, label) ? stack : rows).push_back(label);
  }
  for (const char label : a.labels) {
    if (has_label(b.labels, label) && !has_label(result + inner, label)) inner.push_back(label);
  }
  const auto as_matrices = [&](const Labelled& tensor, const std::string& first, const std::string& second) {
    const auto count = [&](const std::string& labels) { return elements_of(sizes_of(labels, sizes)); };
    return reshape(graph, arranged(graph, tensor, stack + first + second, sizes),
                   {count(stack), count(first), count(second)});
  };
  const ValueId left = as_matrices(a, rows, inner);
  const ValueId product = matmul(graph, left, as_matrices(b, inner, columns));
  const std::string labels = stack + rows + columns;
  return {reshape(graph, product, sizes_of(labels, sizes)), labels};
}

ValueId einsum(OnnxNode& node) {
  const std::string equation = replace_all(node.text("equation"), " ", "");
  const size_t arrow = equation.find("->");
  const std::vector<std::string> terms = split(equation.substr(0, arrow), ',');
  const Values operands = node.inputs();
  node.common_dtype(operands);
  if (terms.size() != operands.size()) {
    throw BadInput(fmt::format("the equation '{}' does not fit {} operands", equation, operands.size()));
  }
  LabelSizes sizes;
  std::vector<Labelled> tensors;
  std::string all;
  for (size_t i = 0; i < terms.size(); ++i) {
    all += tensors.emplace_back(labelled(node.graph(), operands[i], terms[i], sizes)).labels;
  }
  const std::string result =
      result_labels(arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)), all, sizes);
  const Labelled whole =
      tensors.size() == 1 ? tensors[0] : contracted(node.graph(), tensors[0], tensors[1], result, sizes);
  return arranged(node.graph(), whole, result, sizes);
}

}  // namespace

Operators einsum_operators() { return {{"Einsum", {2, einsum}}}; }

}  // namespace convtune::onnx_import
