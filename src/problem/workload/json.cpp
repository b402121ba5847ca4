// Finds the layers of a JSON workload.
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "problem/workload/readers.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

constexpr int kDeepestNesting = 32;
constexpr size_t kMostKeys = 1000;         // of one object
constexpr size_t kMostValues = 1'000'000;  // of one layer, or around the layers

const std::vector<std::string> kListKeys = {"layers", "problems", "workload", "kernels"};

// Takes each layer as the parser ends it, which is when its line is known.
class LayerScanner {
 public:
  explicit LayerScanner(std::string_view text) : text_(text), stream_(std::string(text)) {}

  Drafts scan() {
    const auto on_event = [this](int depth, Json::parse_event_t event, Json& parsed) {
      return keep(depth, event, parsed);
    };
    const Json rest = Json::parse(stream_, on_event, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    if (drafts_.layers.empty() && rest.is_object() && (list_depth_ == 0 || has_names_)) {
      at_place(place_, [&] { add_json_layer(rest, place_, drafts_); });
    } else if (has_names_ || !rest.is_structured()) {
      throw BadInput(R"(it must be a list of objects, such as [{"shape": [1,3,224,224,64,7,2,3]}])");
    }
    return std::move(drafts_);
  }

 private:
  bool keep(int depth, Json::parse_event_t event, const Json& parsed) {
    using enum Json::parse_event_t;
    if (depth > kDeepestNesting) refuse(fmt::format("it is nested deeper than the limit of {}", kDeepestNesting));
    if (++values_ > kMostValues) refuse(fmt::format("a layer has more values than the limit of {}", kMostValues));
    if (event == key) take_key(depth, parsed.get<std::string>());
    if (event == array_start && (depth == 0 || (depth == 1 && is_list_key_))) {
      list_depth_ = depth + 1;
      in_list_ = true;
      return true;
    }
    if (event == array_end && depth + 1 == list_depth_) in_list_ = false;
    const bool is_entry = in_list_ && depth == list_depth_;
    if (is_entry && (event == value || event == array_start)) has_names_ = true;
    if (event == object_start) {
      keys_.emplace_back();
      if (is_entry || depth == 0) place_ = line();
    }
    if (event != object_end) return true;
    keys_.pop_back();
    if (!is_entry) return true;
    at_place(place_, [&] { add_json_layer(parsed, place_, drafts_); });
    values_ = 0;
    return false;
  }

  void take_key(int depth, const std::string& key) {
    if (!keys_.back().insert(key).second) refuse(fmt::format("'{}' is given twice; keep one", key));
    if (keys_.back().size() > kMostKeys) refuse(fmt::format("an object has more keys than the limit of {}", kMostKeys));
    if (depth == 1) is_list_key_ = std::find(kListKeys.begin(), kListKeys.end(), lowercase(key)) != kListKeys.end();
  }

  std::string line() {
    const size_t read = std::min<size_t>(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in), text_.size());
    line_ += std::count(text_.begin() + counted_, text_.begin() + read, '\n');
    counted_ = read;
    return fmt::format("line {}", line_);
  }

  [[noreturn]] void refuse(const std::string& cause) { throw BadInput(line() + ": " + cause); }

  std::string_view text_;
  std::istringstream stream_;
  size_t counted_ = 0;  // of the text, for line_
  i64 line_ = 1;
  std::string place_;                        // of the layer that is being read
  std::vector<std::set<std::string>> keys_;  // of each object that is open
  size_t values_ = 0;
  bool is_list_key_ = false;
  int list_depth_ = 0;  // of the layers; 0 if there is no list of them
  bool in_list_ = false;
  bool has_names_ = false;  // the list holds other things than objects, as a single layer's `layers` does
  Drafts drafts_;
};

}  // namespace

Drafts read_json(std::string_view text) {
  try {
    return LayerScanner(text).scan();
  } catch (const Json::exception& error) {
    throw BadInput(fmt::format("it is not JSON: {}", json_complaint(error).substr(0, 300)));
  }
}

}  // namespace convtune
