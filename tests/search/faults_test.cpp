#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <thread>

#include "problem/parse.hpp"
#include "search/candidates.hpp"
#include "search/fake_workers.hpp"
#include "search/pipeline.hpp"
#include "search/search_fixture.hpp"
#include "support/command.hpp"
#include "support/files.hpp"
#include "support/forked.hpp"

namespace convtune {
namespace {

class CompilerFaultTest : public SearchTest {
 protected:
  // The status of each predicted rank. By hand, since a search gives a compiler two minutes.
  std::map<i64, Status> search_with(size_t crashing, size_t hanging, const Budget& budget) {
    const Device device = target_device("h100");
    const Problem problem = layer();
    const std::vector<Candidate> candidates = list_candidates(problem, device, {});
    write_file_atomically(folder / "crash", render_program(problem, device, candidates.at(crashing)).source);
    write_file_atomically(folder / "hang", render_program(problem, device, candidates.at(hanging)).source);
    setenv(kPlantedSources, folder.path().c_str(), 1);
    CompilePool compilers(own_executable(), 2, Seconds(1));
    RemoteProfiler profiler(own_executable(), options.interrupted);
    profiler.prepare({problem, device});
    Pipeline pipeline({device, compilers, {&profiler}, database, *this, options.interrupted, Regime(), [] {}},
                      database.begin_search({problem, device, "compiler", Regime(), ""}), problem, candidates, {});
    pipeline.run(*make_strategy("exhaustive", candidates, {}), budget);
    unsetenv(kPlantedSources);

    std::map<i64, Status> by_rank;
    for (const Trial& trial : stored()) by_rank[trial.predicted_rank] = trial.status;
    return by_rank;
  }
};

TEST_F(CompilerFaultTest, ACrashOrAHangCostsOneTrial) {
  EXPECT_EQ(search_with(1, 2, {.trials = 5, .time = std::nullopt}),
            (std::map<i64, Status>{
                {0, Status::ok}, {1, Status::compile_error}, {2, Status::timeout}, {3, Status::ok}, {4, Status::ok}}));
  EXPECT_EQ(winner().stage, Stage::final_round);
}

TEST_F(CompilerFaultTest, ASpentTimeLimitWaitsForTheFirstChoiceHoweverSlowlyItCompiles) {
  EXPECT_EQ(search_with(9, 0, {.trials = 3, .time = Seconds(0.5)})[0], Status::timeout);
  EXPECT_EQ(winner().stage, Stage::final_round);
}

class ReportsTrials : public SearchObserver {
 public:
  explicit ReportsTrials(const Forked::Report& report) : report_(report) {}
  void problem_started(size_t /*index*/) override {}
  void problem_finished(size_t /*index*/, const SearchResult& /*result*/) override {}
  void trial_stored(const Trial& trial, const SearchProgress& /*progress*/) override { report_(trial.id); }

 private:
  const Forked::Report& report_;
};

// Short searches, one after another, so that a kill may also meet a final round or a search's start.
void search_for_ever(const std::filesystem::path& path, const Forked::Report& report) {
  SearchOptions options;
  options.executable = own_executable();
  options.jobs = 1;
  options.retune = options.no_shipped = true;
  options.trials = 3;
  options.space.families = {"gemv"};
  const Problem problem = parse_problem({.gemm = "2,64,64", .trans_b = true});
  Database database(path, Database::Access::create);
  ReportsTrials observer(report);
  while (true) Search({problem}, options).run(database, observer);
}

TEST(Kills, AHundredAtRandomMomentsLoseNoReportedTrial) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder / "trials.sqlite";
  std::mt19937 random(1);
  std::set<i64> reported;
  for (int kill = 0; kill < 100; ++kill) {
    Forked search([&](const auto& report) { search_for_ever(path, report); });
    // Most moments are counted from a report, so that they fall among the writes on a machine of any speed.
    for (auto awaited = random() % 4; awaited > 0 || reported.empty(); awaited -= awaited > 0 ? 1 : 0) {
      ASSERT_TRUE(reported.insert(search.next().value()).second);
    }
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 8000));
    search.kill();
    while (const std::optional<long> trial = search.next()) ASSERT_TRUE(reported.insert(*trial).second);

    // First, since it must cope with any journal that was left.
    const ProgramResult best = run_program({CONVTUNE_PROGRAM, "best", "--json", "--db", path}, "").value();
    ASSERT_EQ(best.code, 0) << best.err;
    ASSERT_EQ(Json::parse(best.out).at(0).at("measured"), true);
    const Connection connection(path, false);
    ASSERT_EQ(connection.integer("SELECT count(*) FROM pragma_integrity_check WHERE integrity_check != 'ok'"), 0);
    ASSERT_EQ(connection.integer("SELECT count(*) FROM pragma_foreign_key_check"), 0);
    ASSERT_EQ(connection.integer(fmt::format("SELECT count(*) FROM trials WHERE id IN ({})", fmt::join(reported, ","))),
              std::ssize(reported));
  }
}

}  // namespace
}  // namespace convtune
