#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>

#include "support/files.hpp"
#include "support/hash.hpp"
#include "support/resources.hpp"
#include "support/scratch.hpp"
#include "support/shared_library.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(Text, TrimsAndSplits) {
  EXPECT_EQ(trimmed(" \ta b\r\n"), "a b");
  EXPECT_EQ(trimmed("  "), "");
  EXPECT_THAT(split("a,,b,", ','), ElementsAre("a", "", "b", ""));
  EXPECT_THAT(split("", ','), ElementsAre(""));
  EXPECT_THAT(words("  a \t b"), ElementsAre("a", "b"));
  EXPECT_THAT(words(",,", ","), IsEmpty());
  EXPECT_EQ(lowercase("FP16_Ä"), "fp16_Ä");
}

TEST(Text, ParsesOnlyWholeNumbersThatFit) {
  EXPECT_EQ(parse_integer(" +42 "), 42);
  EXPECT_EQ(parse_integer("-7"), -7);
  EXPECT_EQ(parse_integer("9223372036854775807"), INT64_MAX);
  for (const char* text : {"", "+", "+-1", "1.5", "1e3", "0x10", "1 2", "9223372036854775808"}) {
    EXPECT_EQ(parse_integer(text), std::nullopt) << text;
  }
}

TEST(Text, ReplacesWithoutRescanning) {
  EXPECT_EQ(replace_all("a.a", "a", "aa"), "aa.aa");
  EXPECT_EQ(replace_all("abc", "", "x"), "abc");
}

TEST(Text, SuggestsOnlyNearWords) {
  const std::vector<std::string> choices = {"search", "export", "best"};
  EXPECT_EQ(closest_word("Serach", choices), "search");
  EXPECT_EQ(closest_word("bset", choices), "best");
  EXPECT_EQ(closest_word("tune", choices), std::nullopt);
}

TEST(Hash, MatchesThePublishedXxh128) {
  EXPECT_EQ(hash_hex(""), "99aa06d3014798d86001c324468d497f");
  EXPECT_EQ(hash_hex("abc"), "06b05ab6733a618578af5f94892f3950");
}

TEST(Files, ReplacesContentAndLeavesNothingElse) {
  const ScratchFolder folder;
  const std::string large = std::string(200000, '\0') + "end";
  write_file_atomically(folder / "a", large);
  EXPECT_EQ(read_file(folder / "a"), large);
  write_file_atomically(folder / "a", "");
  EXPECT_EQ(read_file(folder / "a"), "");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, KeepsLinksAndPermissions) {
  const ScratchFolder folder;
  write_file_atomically(folder / "real", "old");
  fs::permissions(folder / "real", fs::perms::owner_all);
  fs::create_symlink("real", folder / "link");
  write_file_atomically(folder / "link", "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(read_file(folder / "real"), "new");
  EXPECT_EQ(fs::status(folder / "real").permissions(), fs::perms::owner_all);
}

TEST(Files, ErrorsNameThePathAndTheCause) {
  const ScratchFolder folder;
  EXPECT_THAT(error_of([&] { read_file(folder / "absent"); }), AllOf(HasSubstr("absent"), HasSubstr("No such file")));
  EXPECT_THAT(error_of([&] { read_file(folder.path()); }), HasSubstr("Is a directory"));
  EXPECT_THAT(error_of([&] { write_file_atomically(folder / "no/a", "x"); }), HasSubstr("no/a': No such file"));
  EXPECT_THAT(error_of([&] { write_file_atomically(folder.path(), "x"); }), HasSubstr("Is a directory"));
  EXPECT_THAT(error_of<Error>([] { write_file_atomically("/dev/full", "x"); }), HasSubstr("No space left"));
}

TEST(Resources, EqualTheFilesOnDisk) {
  for (const std::string folder : {"templates", "configs"}) {
    const std::vector<std::string> paths = resources_under(folder);
    EXPECT_FALSE(paths.empty()) << folder;
    EXPECT_TRUE(std::is_sorted(paths.begin(), paths.end()));
    for (const std::string& path : paths) EXPECT_EQ(resource(path), read_file(fs::path(CONVTUNE_SOURCE_DIR) / path));
  }
  EXPECT_THAT(resources_under("templ"), IsEmpty());
  EXPECT_THAT(error_of<Error>([] { resource("configs/absent"); }), HasSubstr("configs/absent"));
}

TEST(SharedLibrary, FindsFunctionsAndReportsWhatIsMissing) {
  const SharedLibrary maths("libm.so.6");
  EXPECT_EQ(maths.symbol<double(double)>("sqrt")(9), 3);
  EXPECT_THAT(error_of<Error>([&] { maths.symbol<void()>("absent"); }), HasSubstr("has no function absent"));
  EXPECT_THAT(error_of<Error>([] { const SharedLibrary absent("libabsent.so"); }), HasSubstr("libabsent.so"));
}

}  // namespace
}  // namespace convtune
