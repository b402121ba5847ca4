#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "ir/size.hpp"
#include "profiler/cudnn/library.hpp"
#include "support/integers.hpp"

namespace convtune::cudnn {

// The tag by which the backend API knows each type of attribute.
constexpr cudnnBackendAttributeType_t tag_of(bool) { return CUDNN_TYPE_BOOLEAN; }
constexpr cudnnBackendAttributeType_t tag_of(i64) { return CUDNN_TYPE_INT64; }
cudnnBackendAttributeType_t tag_of(Size) = delete;  // its bytes are not those of an i64
constexpr cudnnBackendAttributeType_t tag_of(float) { return CUDNN_TYPE_FLOAT; }
constexpr cudnnBackendAttributeType_t tag_of(double) { return CUDNN_TYPE_DOUBLE; }
constexpr cudnnBackendAttributeType_t tag_of(void*) { return CUDNN_TYPE_VOID_PTR; }
constexpr cudnnBackendAttributeType_t tag_of(cudnnHandle_t) { return CUDNN_TYPE_HANDLE; }
constexpr cudnnBackendAttributeType_t tag_of(cudnnDataType_t) { return CUDNN_TYPE_DATA_TYPE; }
constexpr cudnnBackendAttributeType_t tag_of(cudnnConvolutionMode_t) { return CUDNN_TYPE_CONVOLUTION_MODE; }
constexpr cudnnBackendAttributeType_t tag_of(cudnnPointwiseMode_t) { return CUDNN_TYPE_POINTWISE_MODE; }
constexpr cudnnBackendAttributeType_t tag_of(cudnnBackendHeurMode_t) { return CUDNN_TYPE_HEUR_MODE; }
constexpr cudnnBackendAttributeType_t tag_of(cudnnBackendKnobType_t) { return CUDNN_TYPE_KNOB_TYPE; }
constexpr cudnnBackendAttributeType_t tag_of(cudnnBackendBehaviorNote_t) { return CUDNN_TYPE_BEHAVIOR_NOTE; }
constexpr cudnnBackendAttributeType_t tag_of(cudnnBackendNumericalNote_t) { return CUDNN_TYPE_NUMERICAL_NOTE; }

// A backend descriptor. Copies share it, and it keeps alive those that it was made from. Failures throw Error.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;

  Descriptor(const std::shared_ptr<const Library>& library, cudnnBackendDescriptorType_t kind);

  template <typename Value>
  Descriptor& set(Attribute attribute, const Value& value) {
    return set_raw(attribute, tag_of(value), 1, &value);
  }
  template <typename Value>
  Descriptor& set(Attribute attribute, const std::vector<Value>& values) {
    return set_raw(attribute, tag_of(Value{}), values.size(), values.data());
  }
  Descriptor& set(Attribute attribute, const Descriptor& part) { return set(attribute, std::vector{part}); }
  Descriptor& set(Attribute attribute, const std::vector<Descriptor>& parts);
  Descriptor& finalize();

  template <typename Value>
  std::vector<Value> values(Attribute attribute, size_t most) const {
    std::vector<Value> found(most);
    found.resize(std::min(most, get_raw(attribute, tag_of(Value{}), most, found.data())));
    return found;
  }
  template <typename Value>
  Value value(Attribute attribute) const {
    Value found{};
    get_raw(attribute, tag_of(found), 1, &found);
    return found;
  }
  size_t part_count(Attribute attribute) const;
  std::vector<Descriptor> parts(Attribute attribute, cudnnBackendDescriptorType_t kind, size_t most) const;

  cudnnBackendDescriptor_t raw() const;

 private:
  struct State;

  Descriptor& set_raw(Attribute attribute, cudnnBackendAttributeType_t tag, size_t count, const void* values);
  // Returns how many values there are.
  size_t get_raw(Attribute attribute, cudnnBackendAttributeType_t tag, size_t most, void* values) const;

  std::shared_ptr<State> state_;
};

}  // namespace convtune::cudnn
