#pragma once

#include "support/integers.hpp"

namespace convtune {

// What a family expects of one configuration, and why. It orders candidates, and is never a latency.
struct Prediction {
  double us = 0;
  double added_us = 0;  // the part of `us` in other launches: repacks, and adding partial sums

  // Of the busiest multiprocessor.
  i64 waves = 0;            // turns that its blocks take, or the tiles of a persistent block
  i64 resident_blocks = 0;  // that it holds at once

  // Cycles of the whole kernel, which mostly overlap. A term that the family's model lacks is 0.
  double tensor = 0;
  double arithmetic = 0;  // outside the tensor cores
  double dram = 0;
  double l2 = 0;
  double shared = 0;
  double output = 0;   // finishing and storing the sums
  double waiting = 0;  // the chain of dependent steps, with the latency of memory

  void add_launches(double their_us) {
    us += their_us;
    added_us += their_us;
  }
};

}  // namespace convtune
