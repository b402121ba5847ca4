// What earlier releases wrote still exports, and what later ones write is left alone.
#include "cli/program.hpp"
#include "store/versions.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

constexpr const char* kFirstRegistry = CONVTUNE_SOURCE_DIR "/tests/store/registry_v1.json";

TEST_F(Cli, EverySchemaVersionExportsWhatItMeasured) {
  const i64 today = todays_schema_version(folder / "new");
  for (i64 version = 1; version <= today; ++version) {
    SCOPED_TRACE(version);
    const std::string name = fmt::format("v{}", version);
    restore_dump(version, folder / name);
    const std::string before = read_file(folder / name);
    EXPECT_EQ(printed("trials --db " + name).size(), 6);
    succeed("export --format registry --db " + name);
    for (const std::string& source : {name, std::string("registry.json")}) {
      succeed("export --layer stem --name old --db " + source);
      const Json info = written("info.json");
      EXPECT_EQ(info.at("latency").dump() + info.at("grid_size").dump(), "0.093952[396,1,1]");
      EXPECT_THAT(info.at("code").get<std::string>(), testing::ContainsRegex("stand-in.* old\\("));
      EXPECT_THAT(succeed("export --layer reduce --format cuda -o - --db " + source).out,
                  testing::ContainsRegex("Measured: 34.73 us.*cuTensorMapEncode"));
    }
    succeed(fmt::format("export --format library --db {0} -o {0}_library", name));
    EXPECT_EQ(printed("merge --db new " + name).at("new_trials").get<int>(), version == 1 ? 6 : 0);
    EXPECT_EQ(read_file(folder / name), before);
  }
}

TEST_F(Cli, TheFirstRegistryExports) {
  const std::string from = " --db " + shell_word(kFirstRegistry);
  succeed("export --extended --name old" + from);
  EXPECT_THAT(written("info.json").at("code").get<std::string>(), testing::ContainsRegex("stand-in.* old_kernel\\("));
  EXPECT_THAT(succeed("export --format cuda -o -" + from).out, testing::HasSubstr("cuTensorMapEncodeIm2col"));
  succeed("export --format library" + from);
  EXPECT_EQ(printed("merge " + shell_word(kFirstRegistry)).at("new_trials").get<int>(), 1);
}

TEST_F(Cli, ANewerReleasesFilesAreRefusedUntouched) {
  restore_dump(1, folder / "old");
  const i64 next = todays_schema_version(folder / "database") + 1;
  Connection(folder / "database", false).execute(fmt::format("PRAGMA user_version = {}", next));
  write_file_atomically(folder / "registry",
                        replace_all(read_file(kFirstRegistry), "\"version\": 1", "\"version\": 99"));
  const std::string search = "search --offline --gemm 8,8,8 ";
  const std::string before = read_file(folder / "database") + read_file(folder / "registry");
  for (const std::string file : {"database", "registry"}) {
    for (const char* command : {"best --db ", "trials --db ", "export --db ", "merge --db new "}) {
      expect_refusal(command + file, "Upgrade convtune");
    }
    expect_refusal(fmt::format("{}--db new --from {}", search, file), "Upgrade convtune");
  }
  for (const std::string& command : {search, std::string("merge old "), std::string("bench ")}) {
    expect_refusal(command + "--db database", fmt::format("schema version {}", next));
    expect_refusal(command + "--db registry", "not a database that can be changed");
  }
  EXPECT_EQ(read_file(folder / "database") + read_file(folder / "registry"), before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 3);
}

}  // namespace
}  // namespace convtune
