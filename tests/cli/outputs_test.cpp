// Which files a command may replace.
#include "export/outputs.hpp"
#include "cli/stored.hpp"

namespace convtune {
namespace {

namespace fs = std::filesystem;

const std::vector<std::string> kWriters = {"report",
                                           "export",
                                           "export --format cuda",
                                           "export --format profiler",
                                           "export --format nnfusion",
                                           "export --format registry",
                                           "export --format nni"};

TEST_F(Stored, NoOutputReplacesAnInputAStoreOrAProtectedFile) {
  tune("a", 16);
  tune("a", 32, "other.sqlite");
  succeed("export --format registry --db other.sqlite -o other.json");
  save("w.csv", "name,N,C,H,W,F,K,S,P\na,2,16,8,8,16,3,1,1\n");
  fs::create_symlink("w.csv", folder / "soft");
  fs::create_hard_link(folder / "w.csv", folder / "hard");
  save("locked", "mine");
  fs::permissions(folder / "locked", fs::perms::owner_read);
  const std::map<std::string, std::string> causes = {
      {"./w.csv", "is an input"},      {"soft", "is an input"},          {"hard", "is an input"},
      {"other.json", "is a registry"}, {"locked", "write-protected"},    {"nni.sqlite-wal", "journal"},
      {"other.sqlite-shm", "journal"}, {"nni.sqlite-journal", "journal"}};
  for (const std::string& command : kWriters) {
    for (const auto& [path, cause] : causes) {
      expect_nothing_changes(fmt::format("{} --workload w.csv -o {}", command, path), cause);
    }
  }
  save("x.npy", "values");
  for (const std::string flag : {"input", "weight", "bias", "residual"}) {
    expect_nothing_changes("run --gemm 2,2,2 -o x.npy --" + flag + " x.npy", "is an input");
  }
  fs::permissions(folder / "other.sqlite", fs::perms::owner_read);
  expect_nothing_changes("merge nni.sqlite --db other.sqlite", "read-only", 1);
}

TEST_F(Stored, AModelsExternalWeightsAreAnInput) {
  // A graph with one initializer, of which only the location is stated.
  save("models/net.onnx", "\x08\x08\x3a\x17\x2a\x15\x6a\x13\x0a\x08location\x12\x07net.bin");
  save("models/net.bin", "weights");
  const Outputs outputs("nni.sqlite", folder / "models/net.onnx", folder / "models/net.bin");
  EXPECT_THAT(error_of([&] { outputs.check(folder / "models/net.bin"); }), testing::HasSubstr("is an input"));
}

TEST_F(Stored, AFileThatTheUserDidNotNameIsReplacedOnlyIfConvtuneWroteIt) {
  tune("a", 16);
  const std::map<std::string, std::string> commands = {{"layer.h", "export --format cuda -o layer.cu"},
                                                       {"mine.cu", "export --format cuda --name mine"},
                                                       {"group.json", "export --format nnfusion --name group"},
                                                       {"info.json", "export"},
                                                       {"registry.json", "export --format registry"},
                                                       {"all/a/info.json", "export --all -o all"},
                                                       {"report.html", "report"}};
  for (const auto& [file, command] : commands) {
    save(file, "// My wrapper of the kernel, exported by convtune last week\n");
    expect_nothing_changes(command, "convtune did not write it");
    fs::remove(folder / file);
    succeed(command);
    succeed(command);
  }
  save("named", "old");
  succeed("export -o named");
  EXPECT_EQ(read_file(folder / "named"), read_file(folder / "info.json"));
}

TEST_F(Stored, StandardOutputIsAppendedTo) {
  tune("a", 16);
  save("log", "earlier\n");
  succeed("export -o /dev/stdout >>log && true");
  EXPECT_THAT(read_file(folder / "log"), testing::StartsWith("earlier\n{"));
}

TEST_F(Stored, ALibraryLosesItsStaleFilesAndKeepsTheUsers) {
  // In the second folder the program works, so it cannot be exchanged.
  for (const bool from_inside : {false, true}) {
    const std::string database = from_inside ? "inside.sqlite" : "outside.sqlite";
    const std::string name = from_inside ? "inside" : "outside";
    tune("a", 16, database);
    succeed(fmt::format("export --format library --name old --db {} -o {}", database, name));
    const std::string kernel = written(name + "/library.json")["functions"][0]["kernels"][0]["source"];
    const std::map<std::string, std::string> mine = {{"notes", "1"},
                                                     {"build/deep/a.o", "2"},
                                                     {"src/mine.cu", "3"},
                                                     {kernel + ".copy.cu", read_file(folder / name / kernel)}};
    for (const auto& [file, text] : mine) save(fs::path(name) / file, text);

    tune("a", 32, database);
    const std::string command = "export --format library --name net --db " + (folder / database).string();
    const Outcome outcome = run_shell(folder, from_inside ? "cd inside && '" CONVTUNE_PROGRAM "' " + command + " -o ."
                                                          : "'" CONVTUNE_PROGRAM "' " + command + " -o outside/");
    ASSERT_EQ(outcome.code, 0) << outcome.err;
    succeed(fmt::format("{} -o fresh_{}", command, name));
    auto expected = files_in("fresh_" + name);
    expected.insert(mine.begin(), mine.end());
    EXPECT_EQ(files_in(name), expected);
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 6);
}

TEST_F(Stored, ALibraryReplacesNoFileOfTheUsers) {
  tune("a", 16);
  succeed("export --format library -o lib");
  save("lib/include/net.h", "mine");
  expect_nothing_changes("export --format library --name net -o lib", "convtune did not write it");
  fs::permissions(folder / "lib/src/dispatch.cpp", fs::perms::owner_read);
  expect_nothing_changes("export --format library -o lib", "write-protected");
}

}  // namespace
}  // namespace convtune
