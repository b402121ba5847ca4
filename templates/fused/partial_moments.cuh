#pragma once

#include "common/types.cuh"

// Of one channel, over a part of an image. The values are summed as their distances from `shift`, which is one of them,
// so that a large mean does not cancel the digits of the variance. The workspace holds [images][parts][channels].
struct alignas(16) PartialMoments {
  float count, shift, sum, squares;
};
