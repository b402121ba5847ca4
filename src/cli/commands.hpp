#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/selection.hpp"
#include "cli/space_flags.hpp"
#include "cli/tensor_files.hpp"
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

struct MergeCommand {
  std::vector<std::string> sources;
  std::string database = Selection().database;
  bool json = false;

  void run() const;
};

struct RunCommand {
  Selection selection;
  TrialFilter filter;
  TensorFiles files;
  std::string output = "output.npy";
  std::optional<int> device;
  bool json = false;

  void run() const;
};

struct BenchCommand {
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
