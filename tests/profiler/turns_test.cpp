#include "gpu/turns.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include "support/forked.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

class Turns : public testing::Test {
 protected:
  // Reports once it has the turn, and never gives it back.
  void hog(const Forked::Report& report) const {
    static GpuTurns turns(file);
    turns.take([] {});
    report(0);
  }

  ScratchFolder folder;
  std::filesystem::path file = folder / "gpu.lock";
};

TEST_F(Turns, ALoneProcessNeverWaits) {
  GpuTurns turns(file);
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_FALSE(turns.take([] { FAIL(); }));
    turns.end_turn();
  }
  EXPECT_EQ(turns.fellows(), 0);
}

TEST_F(Turns, AKillFreesTheTurnAndTheSeat) {
  Forked holder([&](const auto& report) { hog(report); });
  ASSERT_TRUE(holder.next());
  GpuTurns turns(file, Seconds(60));
  EXPECT_EQ(turns.fellows(), 1);
  const Clock::time_point began = Clock::now();
  EXPECT_TRUE(turns.take([&] { holder.kill(); }));
  EXPECT_LT(Clock::now() - began, Seconds(60));
  EXPECT_EQ(turns.fellows(), 0);
}

TEST_F(Turns, WhoeverHasWaitedGoesBeforeWhoeverHasJustHadATurn) {
  GpuTurns turns(file);
  turns.take([] {});
  Forked waiter([&](const auto& report) { GpuTurns(file).take([&] { report(0), pause(); }); });
  ASSERT_TRUE(waiter.next());
  turns.end_turn();
  EXPECT_TRUE(turns.take([&] { waiter.kill(); }));
}

TEST_F(Turns, AStoppedProcessHoldsUpTheOthersOnlyOnceAndThenCountsAsAStranger) {
  const Forked holder([&](const auto& report) { hog(report); });
  ASSERT_TRUE(holder.next());
  GpuTurns turns(file, Seconds(0.02));
  EXPECT_TRUE(turns.take([] {}));
  turns.end_turn();
  EXPECT_FALSE(turns.take([] {}));
  EXPECT_EQ(turns.fellows(), 0);
}

TEST_F(Turns, AreSharedBetweenUsers) {
  if (setuid(0) != 0) GTEST_SKIP() << "only root can run as other users";
  std::filesystem::permissions(folder.path(), std::filesystem::perms::all | std::filesystem::perms::sticky_bit);
  const Forked first([&](const auto& report) {
    umask(077);
    setuid(60001) == 0 ? hog(report) : _exit(1);
  });
  if (!first.next()) GTEST_SKIP() << "there are no other users here";
  const Forked second([&](const auto& report) { report(setuid(60002) == 0 ? GpuTurns(file).fellows() : -1); });
  EXPECT_EQ(second.next(), 1);
}

TEST_F(Turns, AnUnusableFileStopsNoSearchAndALinkIsNotFollowed) {
  const Forked holder([&](const auto& report) { hog(report); });
  ASSERT_TRUE(holder.next());
  std::filesystem::create_symlink(file, folder / "link");
  for (const char* name : {"link", "absent/gpu.lock"}) {
    GpuTurns turns(folder / name, Seconds(0.02));
    EXPECT_FALSE(turns.take([] {})) << name;
    EXPECT_EQ(turns.fellows(), 0) << name;
  }
}

}  // namespace
}  // namespace convtune
