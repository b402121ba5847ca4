#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "codegen/program.hpp"
#include "problem/problem.hpp"
#include "problem/workload.hpp"
#include "space/device.hpp"
#include "store/trial.hpp"
#include "support/integers.hpp"

namespace convtune {

class Connection;
struct Archive;
struct SearchLeaders;

// What one search tunes, and under which conditions.
struct SearchRecord {
  Problem problem;
  Device device;
  std::string compiler;  // such as "nvrtc 13.0"
  Regime regime;
  std::string options;  // equal for searches that would try the same candidates
};

struct PastSearch {
  i64 id = 0;
  i64 subject = 0;
  Device device;
  std::string compiler;
  Regime regime;
  std::string options;
  bool finished = false;
};

// A problem on a GPU model: the thing that has a winner.
struct Subject {
  i64 id = 0;
  Problem problem;
  std::vector<std::string> layers;
  Device device;
};

struct TrialProgram {
  Trial trial;
  Program program;
};

// The program that the trial's parameters give today. Throws BadInput if they no longer give one.
Program render_again(const Problem& problem, const Device& device, const Trial& trial);
bool renders_as_stored(const Problem& problem, const Device& device, const Trial& trial);

// The start of Benchmark::peer where the peer is the same work without a fusion.
inline constexpr std::string_view kUnfusedPeer = "unfused ";
// And where both times are of a whole model: with this trial's kernel, and with another.
inline constexpr std::string_view kInModelPeer = "in model ";

// A winner timed beside another library, or beside the kernels that it replaces in a model.
struct Benchmark {
  double latency_ms = 0;
  std::string peer;  // with its version
  std::optional<double> peer_latency_ms;
};

// What a merge added.
struct Growth {
  i64 searches = 0;
  i64 trials = 0;
};

// The trials of every search, in one SQLite file. Several processes may use the file at once; an object belongs to
// one thread at a time. Opening throws BadInput, and leaves the file untouched, unless it is convtune's own and of a
// version that this release knows. Every write is committed before it returns.
class Database {
 public:
  enum class Access {
    read,    // the file must exist, and is never changed: a registry or an older schema is loaded into memory
    update,  // the file must exist
    create,  // the file is made if it is absent
  };

  enum class Extent {
    everything,
    contenders,  // the trials that could win, and the wrong results that keep others from winning
  };

  Database(const std::filesystem::path& path, Access access);
  // In memory.
  explicit Database(const std::vector<Archive>& archives);
  Database(Database&&) noexcept;
  Database& operator=(Database&&) noexcept;
  ~Database();

  const std::filesystem::path& path() const { return path_; }

  // All at once. A problem may have several names. A name keeps its earlier problems, but now means these.
  void name_layers(const std::vector<Layer>& layers);
  // Returns the search's id.
  i64 begin_search(const SearchRecord& record);
  // Returns the trial's id. The program is kept if the trial is unmeasured, or the fastest so far of its family and
  // plainness; otherwise only trial.program_hash remains of it.
  i64 add_trial(i64 search, const Trial& trial, const Program& program);
  // Replaces the status, reason, note and times of trials of this search, by Trial::id, all at once. Those that are
  // still ok move to Stage::final_round and keep their programs.
  void record_final_round(i64 search, const std::vector<TrialProgram>& finalists);
  // Drops the programs of its measured trials, but for the winner of each family and plainness. An interrupted search
  // is never finished; its trials count all the same.
  void finish_search(i64 search);
  // Stores Trial::stale of these trials of the subject.
  void record_staleness(i64 subject, const std::vector<Trial>& trials);
  // For a trial that passed its search's check, and has now failed another.
  void record_wrong_result(i64 trial, const std::string& reason);
  void record_benchmark(i64 trial, const Benchmark& benchmark);
  // Adds what is new, all at once. A search or trial that is here already, from whichever copy, is not repeated.
  Growth merge(const std::vector<Archive>& archives);

  // In the order in which they were first searched.
  std::vector<Subject> subjects() const;
  // It changes whenever another connection has written.
  i64 data_version() const;
  // For each name, the canonical keys of the problems that were last given it. Names that were stored before schema
  // version 4 are absent.
  std::map<std::string, std::set<std::string>> latest_namings() const;
  // Whether the search of this uid is here, with its trial of this sequence number.
  bool holds(const std::string& search, i64 sequence) const;
  // In any search, of any problem and GPU.
  bool was_ever_wrong(const std::string& program_hash) const;
  // On every GPU, oldest first.
  std::vector<PastSearch> searches(const Problem& problem) const;
  std::optional<i64> find_subject(const Problem& problem, const std::string& gpu) const;
  i64 subject_of_search(i64 search) const;
  std::optional<i64> subject_of_trial(i64 trial) const;

  // See pick_winner for the rule. A filter without a regime takes that of the unfiltered winner.
  // A winner's program is always kept.
  std::optional<Trial> winner(i64 subject, const TrialFilter& filter = {}) const;
  // The winner, and then the plain winner if that is another.
  std::vector<Trial> winner_and_plain(i64 subject, TrialFilter filter = {}) const;
  // The plain winner or, if it needs more than Device::kPortableSharedBytes, the fastest plain trial that does not.
  // That one's program may not be kept.
  std::optional<Trial> portable_winner(i64 subject, TrialFilter filter) const;
  // In these three, every trial of a program that was ever wrong has Status::wrong_result, and no time.
  std::vector<Trial> trials(i64 subject) const;
  std::vector<Trial> trials_of_search(i64 search) const;
  std::optional<Trial> trial(i64 id) const;
  std::optional<Program> kept_program(i64 trial) const;
  std::vector<Benchmark> benchmarks(i64 trial) const;  // oldest first
  Archive archive(const Subject& subject, Extent extent) const;
  // For reading the schema's views.
  const Connection& connection() const { return *connection_; }

 private:
  i64 find_or_add_subject(const Problem& problem, const std::string& gpu);
  void keep_program(i64 trial, const std::string& hash, const Program& program);
  void add_name(const std::string& problem_key, const std::string& name, i64 named_ms);
  // Whatever other trials found of its program.
  Trial trial_as_recorded(i64 id) const;
  void make_current();
  // Oldest first, and without their parameters.
  std::vector<SearchLeaders> contenders(i64 subject, const TrialFilter& filter) const;
  void refresh_winner(i64 subject);
  // Of every subject that has kept the program.
  void refresh_winners_with(const std::string& program_hash);

  std::filesystem::path path_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace convtune
