#pragma once

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "cli/shell.hpp"
#include "support/json.hpp"

namespace convtune {

// Runs the real program in an empty folder.
class Cli : public testing::Test {
 protected:
  Outcome convtune(const std::string& arguments) const {
    return run_shell(folder, "XDG_CACHE_HOME='" + cache.path().string() + "' '" CONVTUNE_PROGRAM "' " + arguments);
  }

  Outcome succeed(const std::string& arguments) const {
    Outcome outcome = convtune(arguments);
    EXPECT_EQ(outcome.code, 0) << arguments << "\n" << outcome.err;
    return outcome;
  }

  void expect_refusal(const std::string& arguments, const std::string& cause, int code = 2) const {
    const Outcome outcome = convtune(arguments);
    EXPECT_EQ(outcome.code, code) << arguments;
    EXPECT_THAT(outcome.err, testing::HasSubstr(cause)) << arguments;
    EXPECT_EQ(outcome.out, "") << arguments;
  }

  Json printed(const std::string& arguments) const { return Json::parse(succeed(arguments + " --json").out); }
  Json written(const std::string& file) const { return Json::parse(read_file(folder / file)); }

  ScratchFolder folder;
  ScratchFolder cache;
};

}  // namespace convtune
