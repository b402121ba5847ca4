#pragma once

#include <memory>

#include "problem/problem.hpp"
#include "profiler/cudnn/descriptor.hpp"

namespace convtune::cudnn {

// A dense tensor, not yet finalised. `shape` is in memory order, and a 1D one is given a height of 1.
Descriptor dense_tensor(const std::shared_ptr<const Library>& library, i64 id, DataType type, const Shape& sizes,
                        Layout layout);

}  // namespace convtune::cudnn
