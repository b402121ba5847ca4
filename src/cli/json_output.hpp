#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "cli/selection.hpp"
#include "nni/experiment.hpp"
#include "problem/workload.hpp"
#include "search/bench.hpp"
#include "space/space.hpp"

namespace convtune {

// What --json prints: one document on stdout. It is all here, so that only one file pays for the JSON header.

// A Prediction as `space --explain` shows it.
struct Explanation {
  struct Time {
    const char* name;
    std::optional<double> us;  // nothing if the prediction has no such term
  };

  i64 waves = 0;
  i64 resident_blocks = 0;
  std::vector<Time> times;
};

struct SpaceRow {
  Candidate candidate;
  i64 shared_bytes = 0;  // of the largest launch
  std::optional<Explanation> explanation;
};

struct BenchRow {
  Result winner;
  BenchResult times;

  std::optional<double> peer_ms() const {
    return times.peer.fastest() ? std::optional(times.peer.fastest()->latency_ms) : std::nullopt;
  }
  std::optional<double> speedup() const {
    return peer_ms() ? std::optional(*peer_ms() / times.latency_ms) : std::nullopt;
  }
};

struct DeviceRow {
  Device device;
  std::optional<i64> index;  // of a GPU in this machine
  std::string target;        // of a built-in description
};

struct ChosenKernel {
  std::string family;
  Config config;
  Program program;
  std::optional<Trial> trial;  // nothing for a guess that is not stored
};

struct RunReport {
  std::string output;
  Problem problem;
  std::string device;
  ChosenKernel kernel;
};

struct WrittenOutput {
  std::string name;
  TensorType type;
  std::string file;
};

struct SubmittedJob {
  std::optional<std::string> job;    // nothing unless it was queued
  std::vector<std::string> command;  // empty if the job is not needed
  std::string script;
};

struct Submission {
  std::string folder;
  std::string database;
  std::vector<int> shards;  // of the array
  SubmittedJob array, merge;
};

// Calls its argument for each trial, so that they need not all be in memory at once.
using TrialListing = std::function<void(const std::function<void(const Subject&, const Trial&)>&)>;

// A workload file.
std::string json_text(const std::vector<WorkloadRow>& rows);

void print_json(const TrialListing& listing);
void print_json(const Submission& submission);
void print_json(const RunReport& report);
void print_json(const std::vector<WrittenOutput>& outputs);
void print_json(const Growth& growth);
void print_json(const std::vector<Result>& results);
void print_json(const std::vector<NniTrial>& trials);
void print_json(const std::vector<SpaceRow>& rows);
void print_json(const std::vector<BenchRow>& rows, std::optional<double> geometric_mean);
void print_json(const std::vector<DeviceRow>& rows);
void print_json(const std::vector<WorkloadRow>& rows);
void print_json(const std::vector<std::filesystem::path>& files);

}  // namespace convtune
