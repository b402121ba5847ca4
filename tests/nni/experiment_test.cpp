#include "nni/experiment.hpp"

#include <gmock/gmock.h>

#include "nni/columns.hpp"
#include "nni/samples.hpp"
#include "nni/tables.hpp"
#include "store/samples.hpp"
#include "support/files.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> ranked_jobs(const std::filesystem::path& path) {
  std::vector<std::string> jobs;
  for (const NniTrial& trial : read_nni_experiment(path).value().ranked()) jobs.push_back(trial.job);
  return jobs;
}

class Nni : public testing::Test {
 protected:
  NniExperiment read() const { return read_nni_experiment(path).value(); }
  std::string refusal() const {
    return error_of([&] { read(); });
  }

  ScratchFolder folder;
  std::filesystem::path path = folder / "nni.sqlite";
  NniFile file{path};
};

TEST(NniMetric, IsReadInEveryForm) {
  for (const char* half :
       {R"(0.5)", R"("0.5")", R"("5e-1")", R"("\"0.5\"")", R"({"default": 0.5})", R"("{\"default\": 0.5}")",
        R"("{\"default\": \"0.5\"}")", R"("{\"say \\\"NaN\": NaN, \"least\": -Infinity, \"default\": 0.5}")"}) {
    EXPECT_EQ(metric_in(half), 0.5) << half;
  }
  EXPECT_EQ(metric_in(R"("3")"), 3);
  for (const char* none : {"", "NaN", "Infinity", "-Infinity", R"("NaN")", R"("Infinity")", "null", "true", "[0.5]",
                           "1e999", "0.5 ms", R"("{\"default\": NaN}")", R"("{\"loss\": 0.5}")", "\"\\"}) {
    EXPECT_EQ(metric_in(none), std::nullopt) << none;
  }
  EXPECT_EQ(metric_in(std::string(100'000, '[') + std::string(100'000, ']')), std::nullopt);
}

TEST_F(Nni, EveryReleasesEventsAreRead) {
  for (const size_t columns : {5, 6, 7, 8}) {
    const std::filesystem::path other = folder / std::to_string(columns);
    const NniFile release(other, columns);
    release.trial("slow", R"({"n": 1})", R"("10.5")");
    release.trial("fast", R"({"n": 2})", R"("9.5")");
    if (columns >= 7) release.connection.execute("UPDATE TrialJobEvent SET message = 'hot' WHERE event = 'RUNNING'");
    EXPECT_THAT(ranked_jobs(other), ElementsAre("fast", "slow"));
    EXPECT_EQ(read_nni_experiment(other).value().trials.at(0).message, columns >= 7 ? "hot" : "");
  }
}

TEST_F(Nni, OnlyTheFirstFinalMetricOfASuccessCounts) {
  file.metric("twice", "0.01", "PERIODICAL");
  file.trial("twice", "{}", "0.7");
  file.metric("twice", "0.02");
  file.trial("failed", "{}", "0.03", "FAILED");
  file.trial("cancelled", "{}", "0.04");
  file.event("cancelled", "USER_TO_CANCEL");
  file.trial("nan", "{}", "NaN");
  file.metric("nan", "0.05");
  file.trial("retried", "{}", "0.6", "FAILED");
  file.event("retried", "SUCCEEDED");
  file.event("retried", "ADD_HYPERPARAMETER", R"({"parameters": {"n": 1}})");
  file.trial("running", "{}", "0.06", "RUNNING");
  file.metric("without events", "0.07");
  file.event("", "IMPORT_DATA", R"([{"parameter": {"n": 1}, "value": 0.08}])");
  file.connection.execute("INSERT INTO TrialJobEvent (event) VALUES ('ADD_CUSTOMIZED')");

  EXPECT_THAT(ranked_jobs(path), ElementsAre("retried", "twice"));
  std::vector<std::string> outcomes;
  for (const NniTrial& trial : read().trials) outcomes.push_back(trial.outcome());
  EXPECT_THAT(outcomes, ElementsAre("ok", "failed", "user_canceled", "no_metric", "ok", "running"));
  EXPECT_EQ(read().trials.at(0).metric, 0.7);
}

TEST_F(Nni, TheProfileOfHighestRevisionGivesTheDirection) {
  file.trial("small", "{}", "1");
  file.trial("large", "{}", "2");
  file.trial("endless", "{}", "Infinity");
  EXPECT_THAT(ranked_jobs(path), ElementsAre("small", "large"));
  file.profile(10, profile_with_mode("maximize"));
  file.profile(9, profile_with_mode("minimize"));
  EXPECT_THAT(ranked_jobs(path), ElementsAre("large", "small"));
  file.profile(11, R"({"tuner": {"name": "GridSearch", "classArgs": null}})");
  EXPECT_THAT(ranked_jobs(path), ElementsAre("small", "large"));
  file.profile(12, profile_with_mode("fastest"));
  EXPECT_THAT(refusal(), HasSubstr("optimize_mode 'fastest'"));
  file.profile(13, "{\"tuner\"");
  EXPECT_THAT(refusal(), HasSubstr("not JSON"));
  file.connection.execute("DROP TABLE ExperimentProfile");
  EXPECT_THAT(ranked_jobs(path), ElementsAre("small", "large"));
  file.connection.execute("ALTER TABLE MetricData DROP COLUMN type");
  EXPECT_THAT(refusal(), HasSubstr("without its column type"));
}

TEST_F(Nni, WithoutAModeTheTunersDefaultGivesTheDirection) {
  i64 revision = 0;
  const auto maximises = [&](const std::string& profile) {
    file.profile(++revision, profile);
    return read().maximise;
  };
  const auto with_tuner = [](const std::string& name) { return R"({"tuner": {"name": ")" + name + "\"}}"; };
  for (const char* name : {"Evolution", "GP", "GPTuner", "Metis", "MetisTuner", "Hyperband", "BOHB", "SMAC", "PBTTuner",
                           "DNGO", "NetworkMorphism", "RegularizedEvolutionTuner", "evolution"}) {
    EXPECT_TRUE(maximises(with_tuner(name))) << name;
  }
  for (const char* name : {"TPE", "Anneal", "Random", "GridSearch", "BatchTuner", "GPU"}) {
    EXPECT_FALSE(maximises(with_tuner(name))) << name;
  }
  EXPECT_TRUE(maximises(R"({"tuner": {"builtinTunerName": "Evolution"}})"));
  EXPECT_TRUE(maximises(R"({"tuner": {"className": "nni.algorithms.hpo.gp_tuner.GPTuner"}})"));
  EXPECT_TRUE(maximises(R"({"tuner": null, "advisor": {"builtinAdvisorName": "Hyperband"}})"));
  EXPECT_FALSE(maximises(R"({"advisor": {"name": "BOHB", "classArgs": {"optimize_mode": "minimize"}}})"));
  EXPECT_TRUE(maximises(R"({"tuner": {"name": "Random"}, "assessor": {"classArgs": {"optimize_mode": "maximize"}}})"));
}

TEST_F(Nni, ParametersOfAnyKindAreKeptAndWholeOnesMakeAConfiguration) {
  file.trial("kernel", R"({"tile": 4.0, "async": true, "order": "rows NaN"})", "1");
  file.trial("network", R"({"rate": 0.01, "layer": {"_name": "conv"}, "decay": NaN})", "1");
  file.trial("placeholder", R"("")", "1");
  file.trial("damaged", "{", "1");
  const std::vector<NniTrial> trials = read().trials;
  EXPECT_THAT(trials.at(3).message, HasSubstr("damaged JSON"));
  EXPECT_EQ(trials.at(0).parameters, R"({"tile":4,"async":true,"order":"rows NaN"})");
  EXPECT_EQ(trials.at(0).config(), parse_config("tile=4,async=1,order=rows NaN"));
  EXPECT_EQ(trials.at(1).parameters, R"({"rate":0.01,"layer":{"_name":"conv"},"decay":null})");
  EXPECT_THAT(error_of([&] { trials.at(1).config(); }), HasSubstr("'rate' has the value 0.01"));
  EXPECT_THAT(error_of([&] { trials.at(2).config(); }), HasSubstr("no parameters"));
}

TEST_F(Nni, OtherFilesAreNotExperiments) {
  EXPECT_THAT(read().trials, testing::IsEmpty());
  const Database own(folder / "own", Database::Access::create);
  write_file_atomically(folder / "text", "{}");
  for (const char* name : {"own", "text", "absent", "."}) EXPECT_FALSE(read_nni_experiment(folder / name)) << name;
  EXPECT_FALSE(exists(folder / "absent"));
}

TEST_F(Nni, AnExportHoldsOneSubjectAndItsSmallestMetricIsTheWinnerUnderTheFilter) {
  Database database(folder / "own", Database::Access::create);
  SearchRecord on_a100 = sample_search();
  on_a100.device = target_device("a100");
  SampleSearch search(database);
  const TrialProgram fastest = search.add(sample_trial(1, 0.5, "wgmma"));
  SampleSearch(database, on_a100).add(sample_trial(2, 0.1));
  search.add(sample_trial(3, 0.9));  // a short timing, which undercuts its family's winner
  const TrialProgram finalist = search.add(sample_trial(4, 0.95));
  search.add(failing(sample_trial(5, 0.2), Status::crash, "it faulted"));
  search.final_round({fastest, retimed(finalist, 1.0)});

  const auto exported = [&](const TrialFilter& filter) {
    write_file_atomically(folder / "out", as_nni_file(database, database.subjects().at(0), filter));
    return folder / "out";
  };
  EXPECT_THAT(ranked_jobs(exported({})), ElementsAre("1", "3", "4"));
  EXPECT_THAT(ranked_jobs(exported({"mma"})), ElementsAre("4"));
  const std::vector<NniTrial> trials = read_nni_experiment(folder / "out").value().trials;
  ASSERT_EQ(trials.size(), 3);
  EXPECT_EQ(trials[1].metric, 1.0);
  EXPECT_EQ(trials[1].config(), parameters_with_family("mma", finalist.trial.config));
  EXPECT_EQ(trials[2].message, "crash: it faulted");

  const Connection tables(folder / "out", false);
  EXPECT_EQ(tables.integer("SELECT (SELECT max(sequenceId) FROM TrialJobEvent) + 1 = nextSequenceId "
                           "FROM ExperimentProfile"),
            1);
  for (const char* table : {"MetricData", "TrialJobEvent", "ExperimentProfile"}) {
    const auto columns = [&](const Connection& connection) {
      Statement row = connection.query("SELECT group_concat(name || ' ' || type) FROM pragma_table_info(?)", table);
      row.step();
      return row.text(0);
    };
    EXPECT_EQ(columns(tables), columns(file.connection));
  }
}

}  // namespace
}  // namespace convtune
