#pragma once

#include "compile/kernel_supply.hpp"

namespace convtune {

// The lowering with those fusions that make the model faster, with its kernels tuned.
//
// It times the fused and the unfused form of each within a whole engine, so in the caches that they meet there, and
// stores both times in the database. Where it cannot measure, it goes by those stored times, or else by predictions.
LoweredModel lower_with_best_fusions(const Graph& graph, const Precision& precision, const CompileOptions& options,
                                     KernelSupply& supply, CompileObserver& observer);

}  // namespace convtune
