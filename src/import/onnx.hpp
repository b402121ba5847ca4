#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "ir/input_shapes.hpp"

namespace convtune {

struct ImportOptions {
  InputShapes shapes{};
  // With either, open axes vary between these. An input that one leaves out has its `shapes` there, and `shapes` are
  // by default the largest.
  InputShapes min_shapes{}, max_shapes{};
  // Fills an open batch, or replaces a fixed one.
  std::optional<i64> batch{};
  // `shapes` are those of the data to run on, and so must name every input.
  bool needs_every_input = false;
  // Leave out the nodes that cannot be imported, where otherwise the model is refused. What such a node reads becomes
  // an output of the graph. What it writes becomes an input if the model states its shape; if not, the nodes that read
  // it are left out too.
  bool lenient = false;
};

struct LeftOutNode {
  std::string name;
  std::string op;  // with its domain, unless that is ONNX's own
  std::string reason;
};

// An input or an output of a node, by the model's name for it. It has no value if it is absent or was left out.
struct NamedValue {
  std::string name;
  std::optional<ValueId> value;
};

// One of the model's nodes. Those inside a function or a chosen branch stand in place of the call or the If.
struct ImportedNode {
  std::string name;                  // unlike any other, and the Node::origin of what it adds to the graph
  std::string op;                    // as in LeftOutNode
  std::vector<NamedValue> inputs{};  // for a node that was left out, all that it reads
  std::vector<NamedValue> outputs{};
  std::map<std::string, double> numbers{};  // the attributes that are one number

  double number(const std::string& attribute, double otherwise) const {
    return numbers.contains(attribute) ? numbers.at(attribute) : otherwise;
  }
};

struct ImportedModel {
  Graph graph;  // the model's own inputs and outputs come first, in its order
  std::vector<std::string> notices;
  std::vector<LeftOutNode> left_out;
  std::vector<ImportedNode> nodes;  // in an order in which they can run, with those that were left out
};

// Throws BadInput, which names the file and lists every operator that could not be imported.
ImportedModel import_onnx(const std::filesystem::path& path, const ImportOptions& options = {});

// By its extension, or else its first byte.
bool is_onnx_model(const std::filesystem::path& path);

// The files that the model names as its external data, whether or not they exist. Throws BadInput.
std::vector<std::filesystem::path> onnx_data_files(const std::filesystem::path& path);

// The names of the supported operators, sorted.
std::vector<std::string> onnx_operators();

}  // namespace convtune
