#include "profiler/cudnn/descriptor.hpp"

#include <fmt/core.h>

namespace convtune::cudnn {
namespace {

std::vector<cudnnBackendDescriptor_t> raw_of(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> handles;
  handles.reserve(descriptors.size());
  for (const Descriptor& descriptor : descriptors) handles.push_back(descriptor.raw());
  return handles;
}

}  // namespace

struct Descriptor::State {
  State(std::shared_ptr<const Library> owner, cudnnBackendDescriptorType_t type)
      : library(std::move(owner)), kind(type) {
    check(library->cudnnBackendCreateDescriptor(kind, &handle), "cudnnBackendCreateDescriptor", kind);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { library->cudnnBackendDestroyDescriptor(handle); }

  // `subject` is the number of the attribute or of the kind of descriptor, as in cudnn_graph.h.
  void check(cudnnStatus_t status, std::string_view call, int subject) const {
    if (status != CUDNN_STATUS_SUCCESS) library->check(status, fmt::format("{}({})", call, subject));
  }

  std::shared_ptr<const Library> library;
  cudnnBackendDescriptorType_t kind;
  cudnnBackendDescriptor_t handle = nullptr;
  std::vector<Descriptor> made_from;
};

Descriptor::Descriptor(const std::shared_ptr<const Library>& library, cudnnBackendDescriptorType_t kind)
    : state_(std::make_shared<State>(library, kind)) {}

cudnnBackendDescriptor_t Descriptor::raw() const { return state_->handle; }

Descriptor& Descriptor::set(Attribute attribute, const std::vector<Descriptor>& parts) {
  state_->made_from.insert(state_->made_from.end(), parts.begin(), parts.end());
  return set_raw(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, parts.size(), raw_of(parts).data());
}

Descriptor& Descriptor::finalize() {
  state_->check(state_->library->cudnnBackendFinalize(raw()), "cudnnBackendFinalize", state_->kind);
  return *this;
}

size_t Descriptor::part_count(Attribute attribute) const {
  return get_raw(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
}

std::vector<Descriptor> Descriptor::parts(Attribute attribute, cudnnBackendDescriptorType_t kind, size_t most) const {
  if (most == 0) return {};
  // cuDNN fills in descriptors that the caller has created.
  std::vector<Descriptor> found;
  while (found.size() < most) found.emplace_back(state_->library, kind).state_->made_from.push_back(*this);
  const size_t count = get_raw(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, raw_of(found).data());
  while (found.size() > count) found.pop_back();
  return found;
}

Descriptor& Descriptor::set_raw(Attribute attribute, cudnnBackendAttributeType_t tag, size_t count,
                                const void* values) {
  state_->check(state_->library->cudnnBackendSetAttribute(raw(), attribute, tag, static_cast<i64>(count), values),
                "cudnnBackendSetAttribute", attribute);
  return *this;
}

size_t Descriptor::get_raw(Attribute attribute, cudnnBackendAttributeType_t tag, size_t most, void* values) const {
  i64 count = 0;
  state_->check(
      state_->library->cudnnBackendGetAttribute(raw(), attribute, tag, static_cast<i64>(most), &count, values),
      "cudnnBackendGetAttribute", attribute);
  return static_cast<size_t>(count);
}

}  // namespace convtune::cudnn
