#pragma once

#include <fmt/core.h>

#include <array>
#include <string>

#include "store/sqlite.hpp"

namespace convtune {

// Writes a database as NNI does. Its releases have five to eight columns of events.
class NniFile {
 public:
  explicit NniFile(const std::filesystem::path& path, size_t event_columns = 8) : connection(path, true) {
    const std::array later_columns = {", sequenceId integer", ", message text", ", environmentId text"};
    std::string columns = "timestamp integer, trialJobId text, event text, data text, logPath text";
    for (size_t i = 5; i < event_columns; ++i) columns += later_columns.at(i - 5);
    connection.execute_script(
        "PRAGMA synchronous = OFF; CREATE TABLE TrialJobEvent (" + columns +
        "); CREATE TABLE MetricData (timestamp integer, trialJobId text, parameterId text, type text,"
        "  sequence integer, data text);"
        "CREATE TABLE ExperimentProfile (params text, id text, execDuration integer, startTime integer,"
        "  endTime integer, logDir text, nextSequenceId integer, revision integer)");
  }

  void event(const std::string& job, const std::string& name, const std::string& data = "") const {
    connection.execute("INSERT INTO TrialJobEvent (timestamp, trialJobId, event, data) VALUES (1, ?, ?, nullif(?, ''))",
                       job, name, data);
  }

  void metric(const std::string& job, const std::string& data, const std::string& type = "FINAL") const {
    connection.execute("INSERT INTO MetricData VALUES (1, ?, NULL, ?, 0, ?)", job, type, data);
  }

  void trial(const std::string& job, const std::string& parameters, const std::string& data,
             const std::string& status = "SUCCEEDED") const {
    event(job, "WAITING",
          fmt::format(R"({{"parameter_id": null, "parameter_source": "customized", "parameters": {}}})", parameters));
    event(job, "RUNNING");
    metric(job, data);
    event(job, status);
  }

  void profile(i64 revision, const std::string& params) const {
    connection.execute("INSERT INTO ExperimentProfile (params, id, revision) VALUES (?, 'a1b2c3d4', ?)", params,
                       revision);
  }

  Connection connection;
};

inline std::string profile_with_mode(const std::string& mode) {
  return R"({"tuner": {"name": "TPE", "classArgs": {"optimize_mode": ")" + mode + "\"}}}";
}

// The nine parameters of `mma`, as some tuners store them.
inline std::string nine_parameters(i64 row_warps, i64 stage = 2) {
  return fmt::format(
      R"({{"block_row_warps": {}.0, "block_col_warps": 1, "warp_row_tiles": 2, "warp_col_tiles": 1, "chunk": 2, )"
      R"("stage": {}, "use_async": true, "raster": 0, "vec": 8.0}})",
      row_warps, stage);
}

}  // namespace convtune
