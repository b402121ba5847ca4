#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "gpu/devices.hpp"
#include "gpu/owners.hpp"

namespace convtune {

// Tests that run kernels derive from this, and are skipped where there is no GPU. A broken driver fails them.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (gpus().devices.empty()) GTEST_SKIP() << gpus().absence;
    static const Context* const shared_by_all_tests = new Context(0);
    static_cast<void>(shared_by_all_tests);
  }

  static const Device& device() { return choose_gpu(gpus(), std::nullopt); }

 private:
  static const Gpus& gpus() {
    static const Gpus found = find_gpus();
    return found;
  }
};

}  // namespace convtune
