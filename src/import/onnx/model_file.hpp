#pragma once

#include <onnx.pb.h>

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "import/onnx/node_order.hpp"
#include "support/integers.hpp"

namespace convtune::onnx_import {

// A function that the model defines for itself.
struct Function {
  const onnx::FunctionProto* proto = nullptr;
  std::vector<onnx::AttributeProto> defaults{};
  i64 opset = 0;
};

bool is_standard_domain(const std::string& domain);

// A parsed file, whose functions do not recurse, and whose nodes stay within the limit when the calls are expanded.
class ModelFile {
 public:
  // The bytes are protobuf's binary form, or its JSON form. Throws BadInput.
  ModelFile(std::filesystem::path path, const std::string& bytes);
  ModelFile(const ModelFile&) = delete;
  ModelFile& operator=(const ModelFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  const onnx::GraphProto& graph() const { return model_.graph(); }
  i64 opset() const { return opset_; }  // of the standard domain; 0 if the model does not state it
  bool is_from_pytorch() const { return model_.producer_name() == "pytorch"; }
  // Null if the node is no call.
  const Function* function_called_by(const onnx::NodeProto& node) const;
  // The files of external data, relative to the model's folder.
  std::set<std::string> data_locations() const;

 private:
  struct Expansion {
    i64 nodes = 0;
    int depth = 0;
  };

  // In `known`, a function with no expansion yet is one that is being expanded.
  Expansion expansion_of(const NodeList& nodes, int depth,
                         std::map<const Function*, std::optional<Expansion>>& known) const;

  std::filesystem::path path_;
  onnx::ModelProto model_;
  i64 opset_ = 0;
  std::map<std::tuple<std::string, std::string, std::string>, Function> functions_;  // by domain, name and overload
};

}  // namespace convtune::onnx_import
