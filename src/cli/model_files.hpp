#pragma once

// The .npy files of a model's inputs and outputs, each given as NAME=FILE, or just FILE where the model has one.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "cli/selection.hpp"
#include "export/outputs.hpp"
#include "import/npy.hpp"
#include "ir/graph.hpp"
#include "ir/input_shapes.hpp"

namespace convtune {

class ModelInputs {
 public:
  // Reads the files that the values of --input name. Messages call what takes them `owner`. Throws BadInput.
  explicit ModelInputs(const std::vector<std::string>& given, std::string owner = "model");

  std::vector<std::optional<std::string>> paths() const;
  InputShapes shapes() const;
  // In the order and the types of the model's inputs. Throws BadInput if one is missing, a file is for none of them, or
  // a value does not fit.
  std::vector<HostTensor> tensors(const std::vector<std::pair<std::string, DataType>>& wanted) const;
  // The same for a graph, of whose inputs any may be missing.
  std::vector<std::optional<HostTensor>> sample_for(const Graph& graph) const;
  // For a command that reads these files and the model, so that it overwrites none of them.
  Outputs guard(Selection selection, const std::string& model) const;

 private:
  std::vector<const NpyFile*> files_for(const std::vector<std::string>& names) const;  // null where none is given

  std::string owner_;
  std::map<std::string, NpyFile> files_;
};

// The value of --batch. Throws BadInput.
std::optional<i64> parse_model_batch(const std::optional<std::string>& text);

class ModelOutputs {
 public:
  // `given` holds the values of --output, and `names` those of the model's outputs. Throws BadInput if they do not fit,
  // or a file must not be written.
  ModelOutputs(const std::vector<std::string>& given, const std::vector<std::string>& names, Outputs guard, bool json);

  // Takes all of the model's outputs, writes those that were asked for, and reports them.
  void write(const std::vector<HostTensor>& tensors) const;

 private:
  struct Wanted {
    size_t index;
    std::string name;
    std::string path;
  };

  Outputs guard_;
  bool json_;
  std::vector<Wanted> wanted_;
};

}  // namespace convtune
