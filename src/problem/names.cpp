#include "problem/names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

template <typename Value>
struct Spellings {
  Value value;
  std::vector<std::string> names;  // the first is the one that is printed
};

template <typename Value>
struct Vocabulary {
  std::string_view subject;
  std::vector<Spellings<Value>> entries;

  std::string_view name_of(Value value) const {
    for (const Spellings<Value>& entry : entries) {
      if (entry.value == value) return entry.names.front();
    }
    throw std::logic_error("a value without a name");
  }

  Value parse(std::string_view text) const {
    const std::string word = lowercase(trimmed(text));
    std::vector<std::string> choices;
    for (const Spellings<Value>& entry : entries) {
      if (std::find(entry.names.begin(), entry.names.end(), word) != entry.names.end()) return entry.value;
      choices.push_back(entry.names.front());
    }
    throw BadInput(fmt::format("{} '{}' is not supported; use {}", subject, text, fmt::join(choices, " or ")));
  }
};

const Vocabulary<Operation> kOperations{"operation", {{Operation::fprop, {"fprop", "fwd", "forward"}}}};
const Vocabulary<DataType> kDataTypes{"data type", {{DataType::f16, {"f16", "fp16", "float16", "half"}}}};
const Vocabulary<Layout> kLayouts{"layout", {{Layout::nhwc, {"nhwc", "channels_last"}}}};

}  // namespace

std::string_view to_string(Operation operation) { return kOperations.name_of(operation); }
std::string_view to_string(DataType type) { return kDataTypes.name_of(type); }
std::string_view to_string(Layout layout) { return kLayouts.name_of(layout); }

Operation parse_operation(std::string_view text) { return kOperations.parse(text); }
DataType parse_data_type(std::string_view text) { return kDataTypes.parse(text); }
Layout parse_layout(std::string_view text) { return kLayouts.parse(text); }

std::string to_string(const Epilogue& epilogue) {
  std::vector<std::string_view> steps;
  if (epilogue.bias) steps.emplace_back("bias");
  if (epilogue.activation == Activation::relu) steps.emplace_back("relu");
  return steps.empty() ? "none" : fmt::format("{}", fmt::join(steps, ","));
}

Epilogue parse_epilogue(std::string_view text) {
  constexpr std::string_view kCure = "use bias,relu or bias or relu or none";
  const std::vector<std::string> steps = words(lowercase(text), ",+ \t");
  if (steps.empty()) throw BadInput(fmt::format("the epilogue is empty; {}", kCure));
  Epilogue epilogue{.bias = false, .activation = Activation::none};
  for (const std::string& step : steps) {
    if (std::count(steps.begin(), steps.end(), step) > 1) {
      throw BadInput(fmt::format("epilogue '{}' names {} twice; {}", text, step, kCure));
    }
    if (step == "bias") {
      epilogue.bias = true;
    } else if (step == "relu") {
      epilogue.activation = Activation::relu;
    } else if (step != "none") {
      throw BadInput(fmt::format("epilogue step '{}' is not supported; {}", step, kCure));
    } else if (steps.size() > 1) {
      throw BadInput(fmt::format("epilogue '{}' has none beside other steps; {}", text, kCure));
    }
  }
  return epilogue;
}

}  // namespace convtune
