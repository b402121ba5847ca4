#include "profiler/protocol.hpp"

#include <nlohmann/json.hpp>

#include "support/json_writing.hpp"

namespace convtune {
namespace {

// A message's first part is JSON, and a request's images follow it as they are.
std::string text_of(const Json& json) { return dump_any_text(json, -1); }

Json write_peer_time(const std::optional<PeerTime>& time) {
  return time ? Json{{"engine", time->engine}, {"latency_ms", time->latency_ms}} : Json();
}

std::optional<PeerTime> read_peer_time(const Json& json) {
  if (json.is_null()) return std::nullopt;
  return PeerTime{json.at("engine"), json.at("latency_ms")};
}

}  // namespace

Message encode(const Request& request) {
  Json json = {{"kind", request.kind}, {"plans", Json::array()}};
  if (const auto& assignment = request.assignment) {
    json["assignment"] = {{"problem", assignment->problem},
                          {"device", assignment->device},
                          {"gpu", assignment->gpu},
                          {"seed", assignment->seed},
                          {"regime", to_string(assignment->regime)},
                          {"idle_processes", assignment->idle_processes}};
    if (const auto& peers = assignment->peers) json["peers"] = {{"cudnn", peers->cudnn}, {"cublas", peers->cublas}};
  }
  if (request.hopeless_ms) json["hopeless_ms"] = *request.hopeless_ms;
  Message message(1);
  for (const Executable& executable : request.executables) {
    json["plans"].push_back(executable.plan);
    message.push_back(executable.image);
  }
  message[0] = text_of(json);
  return message;
}

Request decode_request(const Message& message) {
  const Json json = Json::parse(message.at(0));
  Request request{.kind = json.at("kind")};
  if (const auto found = json.find("assignment"); found != json.end()) {
    request.assignment = Assignment{found->at("problem"),
                                    found->at("device"),
                                    found->at("gpu"),
                                    found->at("seed"),
                                    parse_regime(found->at("regime").get<std::string>()),
                                    found->at("idle_processes")};
    if (const auto peers = json.find("peers"); peers != json.end()) {
      request.assignment->peers = PeerPaths{peers->at("cudnn"), peers->at("cublas")};
    }
  }
  if (json.contains("hopeless_ms")) request.hopeless_ms = json.at("hopeless_ms").get<double>();
  for (const Json& plan : json.at("plans")) {
    request.executables.push_back({message.at(1 + request.executables.size()), plan});
  }
  return request;
}

Message encode(const Reply& reply) {
  if (reply.error) return {text_of({{"error", reply.error->what()}, {"code", reply.error->code()}})};
  Json json = {{"devices", reply.gpus.devices},
               {"no_gpu", reply.gpus.absence},
               {"driver_version", reply.gpus.driver_version},
               {"shareable", reply.gpus.shareable},
               {"measurements", Json::array()},
               {"peer", reply.peer.name},
               {"peer_version", reply.peer.version},
               {"no_peer", reply.peer.absence},
               {"bare", write_peer_time(reply.peer.bare)},
               {"fused", write_peer_time(reply.peer.fused)}};
  for (const Measurement& measurement : reply.measurements) {
    json["measurements"].push_back({{"verdict", measurement.verdict},
                                    {"reason", measurement.reason},
                                    {"latency_ms", measurement.latency_ms},
                                    {"spread_ms", measurement.spread_ms},
                                    {"probe_only", measurement.probe_only},
                                    {"disturbance", measurement.disturbance}});
  }
  return {text_of(json)};
}

Reply decode_reply(const Message& message) {
  const Json json = Json::parse(message.at(0));
  if (json.contains("error")) return {.error = Error(json.at("error"), json.at("code"))};
  Reply reply{.gpus = {json.at("devices"), json.at("no_gpu"), json.at("driver_version"), json.at("shareable")},
              .peer = {json.at("peer"), json.at("peer_version"), json.at("no_peer"), read_peer_time(json.at("bare")),
                       read_peer_time(json.at("fused"))}};
  for (const Json& each : json.at("measurements")) {
    reply.measurements.push_back({each.at("verdict"), each.at("reason"), each.at("latency_ms"), each.at("spread_ms"),
                                  each.at("probe_only"), each.at("disturbance")});
  }
  return reply;
}

}  // namespace convtune
