#pragma once

#include <vector>

#include "export/kernel.hpp"

namespace convtune {

// A set of buckets is the dynamic winners of problems that differ only in their batch, on one GPU.

// The subject's set, from the smallest: those of `batches`, or if that is empty, all of them, which may be none.
// Throws BadInput if one of `batches` has no dynamic kernel that the filter admits.
std::vector<Bucket> load_buckets(const Database& database, const Subject& subject, const TrialFilter& filter,
                                 const std::vector<i64>& batches);

// Leaves one subject for each set: its largest, among `batches` if it has any of them. A subject stays if it has a
// layer's name that the larger one lacks.
std::vector<Subject> without_smaller_buckets(const Database& database, std::vector<Subject> subjects,
                                             const std::vector<i64>& batches);

}  // namespace convtune
