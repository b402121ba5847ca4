#include "support/process.hpp"

#include <gmock/gmock.h>

#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

const Patience kLong{Seconds(20)};

// A worker's socket is its standard input, so this sends every message back.
constexpr const char* kEcho = "exec cat >&0";

TEST(WorkerProcess, CarriesAnyBytes) {
  WorkerProcess worker("/bin/sh", {"-c", kEcho});
  for (const Message& message : {Message{}, Message{"", std::string("a\0b", 3), std::string(70000, '\xFF')}}) {
    worker.send(message, kLong);
    EXPECT_EQ(worker.receive(kLong), message);
  }
}

TEST(WorkerProcess, IgnoresInterrupts) {
  WorkerProcess worker("/bin/bash", {"-c", "kill -INT $$; exit 5"});
  EXPECT_THAT(error_of<WorkerLost>([&] { worker.receive(kLong); }), HasSubstr("exited with code 5"));
}

TEST(WorkerProcess, ADeathIsExplainedByItsLastWords) {
  WorkerProcess worker("/bin/sh", {"-c", "echo first; echo out of luck >&2; kill -SEGV $$"});
  EXPECT_EQ(error_of<WorkerLost>([&] { worker.receive(kLong); }), "the worker died (Segmentation fault): out of luck");
}

TEST(WorkerProcess, NeitherSendingNorReceivingWaitsForEver) {
  WorkerProcess deaf("/bin/sleep", {"60"});
  EXPECT_THAT(error_of<WorkerLost>([&] { deaf.send({std::string(1 << 24, 'x')}, {Seconds(0.05)}); }),
              HasSubstr("0.05 s"));
  WorkerProcess mute("/bin/sleep", {"60"});
  EXPECT_THAT(error_of<WorkerLost>([&] { mute.receive({Seconds(0.05)}); }), HasSubstr("no answer"));
  WorkerProcess abandoned("/bin/sleep", {"60"});
  EXPECT_THROW(abandoned.receive({Seconds(60), [] { return true; }}), Interrupted);
}

TEST(WorkerProcess, AMissingProgramIsNamed) {
  EXPECT_THAT(error_of<Error>([] { WorkerProcess("/no/such/program", {}); }), HasSubstr("/no/such/program"));
}

}  // namespace
}  // namespace convtune
