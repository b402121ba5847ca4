#pragma once

#include <string>
#include <vector>

#include "store/database.hpp"

namespace convtune {

// A layer that is edited and tuned again keeps its name, and both problems stay stored. The name then means the problem
// of its latest search, with the other buckets if that has a dynamic batch.

// Takes from each subject the names that now mean another problem.
void drop_former_names(const Database& database, std::vector<Subject>& subjects);

// A workload gives a subject once for each of its layers. This leaves it once, with all their names.
std::vector<Subject> joined_by_id(const std::vector<Subject>& subjects);

// Its layers' names, or one empty name if it has none.
std::vector<std::string> names_or_blank(const Subject& subject);

// A layer for each of those names, once however many GPUs have it.
std::vector<Layer> layers_of(const std::vector<Subject>& subjects);

}  // namespace convtune
