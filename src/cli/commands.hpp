#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/selection.hpp"
#include "cli/space_flags.hpp"
#include "cli/tensor_files.hpp"
#include "cluster/shards.hpp"
#include "profiler/measurement.hpp"
#include "search/search.hpp"
#include "store/trial.hpp"

namespace convtune {

// Each command is its flags, and a `run` in a file of its own. Results go to stdout; failures are thrown.

struct SearchCommand {
  Selection selection;
  SpaceFlags space;
  SearchOptions options;
  std::optional<std::string> from;
  std::optional<Shard> shard;
  bool json = false;

  void require_strategy_for_from() const;
  void run() const;
};

struct SubmitCommand {
  SearchCommand search;
  std::vector<std::string> search_flags;  // as they were given, less those that choose problems or the database
  int shards = 1;
  std::optional<int> at_once;
  std::vector<std::string> sbatch_options;
  std::optional<std::string> merge_options;
  bool dry_run = false;
  bool json = false;

  void run() const;
};

struct SpaceCommand {
  ProblemFlags problem;
  SpaceFlags space;
  bool explain = false;
  bool json = false;

  void run() const;
};

struct BestCommand {
  Selection selection;
  TrialFilter filter;
  bool json = false;

  void run() const;
};

struct TrialsCommand {
  Selection selection;
  TrialFilter filter;
  bool csv = false;
  bool json = false;

  void run() const;
};

struct ExportCommand {
  std::optional<std::string> engine;
  Selection selection;
  TrialFilter filter;
  std::string format = "info";
  std::optional<std::string> output;
  std::optional<std::string> name;
  std::optional<std::string> trial;  // its number, or NNI's name for it
  bool extended = false;
  bool all = false;
  bool json = false;

  void run() const;
};

struct ReportCommand {
  std::optional<std::string> engine;
  Selection selection;
  TrialFilter filter;
  std::optional<std::string> output;
  bool json = false;

  void run() const;
};

struct MergeCommand {
  std::vector<std::string> sources;
  std::string database = Selection().database;
  bool json = false;

  void run() const;
};

struct CompileCommand {
  std::string model;
  std::optional<std::string> output, shapes, min_shapes, max_shapes, batch, dtype, no_tf32;
  std::vector<std::string> inputs;
  std::string database = Selection().database;
  SpaceFlags space;  // only those that choose the GPU
  SearchOptions options;
  bool no_tune = false;
  bool json = false;

  void run() const;
};

struct RefitCommand {
  std::string engine, weights, output;
  bool json = false;

  void run() const;
};

struct RunCommand {
  Selection selection;
  TrialFilter filter;
  std::optional<std::string> model;  // without one, it runs a single layer
  std::vector<std::string> inputs;
  TensorFiles files;  // a layer's other inputs
  std::vector<std::string> outputs;
  std::optional<int> device;
  bool reference = false;
  bool no_tune = false;
  bool json = false;

  void run() const;
  void run_model() const;
};

struct InspectCommand {
  std::string engine;
  std::optional<std::string> shapes;
  bool json = false;

  void run() const;
};

struct BenchCommand {
  std::optional<std::string> engine;
  Selection selection;
  TrialFilter filter;
  std::optional<int> device;
  PeerPaths peers;
  bool json = false;

  void run() const;
};

struct WorkloadCommand {
  std::optional<std::string> file;
  ProblemFlags problem;
  bool json = false;

  void run() const;
};

struct DevicesCommand {
  bool json = false;

  void run() const;
};

}  // namespace convtune
