// Databases that NNI wrote, and those that it could have.
#include "cli/program.hpp"
#include "nni/samples.hpp"
#include "store/versions.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

class NniCli : public Cli {
 protected:
  NniCli() {
    const NniFile file(folder / "nni.sqlite", 6);
    file.profile(0, profile_with_mode("minimize"));
    file.trial("slow1", nine_parameters(1), "0.75");
    file.trial("=best", nine_parameters(2), R"("{\"default\": 0.5}")");
    file.trial("fails", nine_parameters(4), R"("0.1")", "FAILED");
    file.trial("deep1", nine_parameters(8, 4), "0.9");
    file.trial("wide1", nine_parameters(64), "1");
    original_ = read_file(folder / "nni.sqlite");
  }

  void TearDown() override { EXPECT_EQ(read_file(folder / "nni.sqlite"), original_); }

  const std::string shape = " --shape 1,16,12,12,16,3,1,1 ";
  const std::string nine =
      R"({"block_row_warps":2,"block_col_warps":1,"warp_row_tiles":2,"warp_col_tiles":1,"chunk":2,"stage":2,)";
  const std::string completed =
      nine + R"("use_async":1,"raster":0,"vec":8,"split_k":1,"dependent_launch":0,"family":"mma"})";

 private:
  std::string original_;
};

TEST_F(NniCli, BestAndTrialsReadIt) {
  EXPECT_EQ(printed("best").dump(), R"([{"trial":"=best","problem":null,"device":null,"params":)" + nine +
                                        R"("use_async":true,"raster":0,"vec":8},"status":"ok","reason":"",)"
                                        R"("measured":true,"latency":0.5}])");
  EXPECT_THAT(succeed("best").out, testing::ContainsRegex("=best +ok +0.5 +block_row_warps=2,"));
  EXPECT_THAT(succeed("best" + shape).err, HasSubstr("no problem or GPU"));
  const Json trials = printed("trials");
  ASSERT_EQ(trials.size(), 5);
  EXPECT_EQ(trials[2].at("status").dump() + trials[2].at("latency").dump(), "\"failed\"null");
  EXPECT_THAT(succeed("trials --csv").out, HasSubstr("\n'=best,ok,0.5,"));
  expect_refusal("best --plain", "Leave out --plain");

  const NniFile empty(folder / "empty.sqlite");
  EXPECT_EQ(printed("trials --db empty.sqlite").dump(), "[]");
  expect_refusal("best --db empty.sqlite", "no trials", 1);
  expect_refusal("search --offline --from empty.sqlite --db new.sqlite" + shape, "none of its trials");
}

TEST_F(NniCli, WritersAreSentToFrom) {
  restore_dump(1, folder / "own.sqlite");
  for (const std::string& command : {"search --offline" + shape, std::string("merge own.sqlite"), std::string("bench"),
                                     std::string("export --format registry")}) {
    expect_refusal(command, "--from nni.sqlite --db NEW.sqlite");
  }
  expect_refusal("search --offline --from nni.sqlite" + shape, "Give --db a new file");
  expect_refusal("export --format nni --db own.sqlite --layer stem -o nni.sqlite", "not an earlier export");
  expect_refusal("export -o nni.sqlite" + shape, "database itself");
  expect_refusal("report --db own.sqlite -o nni.sqlite", "is a database");
}

TEST_F(NniCli, ItsBestTrialIsExportedAsUnmeasured) {
  EXPECT_THAT(succeed("export --target h100" + shape).err, HasSubstr("unmeasured and unverified"));
  const Json info = written("info.json");
  EXPECT_EQ(info.at("params").dump(), completed);
  std::string facts;
  for (const char* field : {"latency", "nni_latency", "measured", "verified", "abi", "trial", "block_size"}) {
    facts += info.at(field).dump() + " ";
  }
  EXPECT_EQ(facts, R"(null 0.5 false false "plain" "=best" [32,2,1] )");

  succeed(
      "search --offline --db pinned.sqlite --plain --config "
      "block_row_warps=2,block_col_warps=1,warp_row_tiles=2,warp_col_tiles=1,chunk=2,stage=2,use_async=1,raster=0,vec="
      "8" +
      shape);
  succeed("export --db pinned.sqlite -o pinned.json");
  EXPECT_EQ(info.at("code").dump(), written("pinned.json").at("code").dump());

  expect_refusal("export", "--shape");
  expect_refusal("export --trial fails" + shape, "no trial fails");
  expect_refusal("export --target t4" + shape, "cp.async needs sm_80");
  expect_refusal("export --target a100 --trial deep1" + shape, "not a plain kernel");
  EXPECT_THAT(succeed("export --target a100 --trial deep1 --format cuda -o -" + shape).out,
              testing::AllOf(HasSubstr("UNMEASURED"), HasSubstr("nni_latency: 0.9,")));
}

TEST_F(NniCli, SearchFromItAndFromTheResult) {
  const std::string search = "search --offline --db new.sqlite --from ";
  expect_refusal(search + "nni.sqlite", "--shape");
  expect_refusal(search + "absent" + shape, "no file 'absent'");
  expect_refusal(search + "nni.sqlite --strategy random" + shape, "--strategy random");
  expect_refusal(search + "nni.sqlite --target t4" + shape, "cp.async needs sm_80");
  EXPECT_FALSE(exists(folder / "new.sqlite"));

  EXPECT_THAT(succeed(search + "nni.sqlite --trials 2 --layer mine" + shape).err, HasSubstr("--from: 3."));
  EXPECT_EQ(printed("best --db new.sqlite").at(0).at("params").dump(), completed);
  EXPECT_EQ(printed("trials --db new.sqlite").dump().find("\"latency\":0"), std::string::npos);

  const Json again = printed("search --offline --target a100 --trials 1 --from new.sqlite --db a100.sqlite").at(0);
  EXPECT_EQ(again.at("params").dump(), completed);
  EXPECT_EQ(again.at("layers").dump(), R"(["mine"])");
  expect_refusal("search --offline --gemm 8,8,8 --from new.sqlite --db a100.sqlite", "no working trial of --gemm");
}

TEST_F(NniCli, AnNniScriptFindsTheWinnerInAnExportOfOneProblem) {
  restore_dump(1, folder / "own.sqlite");
  expect_refusal("export --format nni --db own.sqlite", "2 results fit");
  for (const std::string choice : {"--layer stem", "--layer stem --family mma", "--layer reduce"}) {
    succeed("export --format nni --db own.sqlite " + choice);
    const Json best = printed("best --db own.sqlite " + choice).at(0);
    const Outcome script = run_shell(folder, "python3 '" CONVTUNE_SOURCE_DIR "/scripts/nni_best.py' experiment.sqlite");
    for (const Json& found : {Json::parse(script.out), printed("best --db experiment.sqlite").at(0)}) {
      EXPECT_EQ(found.at("trial").get<std::string>(), best.at("trial").dump());
      EXPECT_EQ(found.at("latency").dump() + found.at("params").dump(),
                best.at("latency").dump() + best.at("params").dump());
    }
  }
}

}  // namespace
}  // namespace convtune
