#pragma once

#include <string>

#include "export/kernel.hpp"
#include "export/signature.hpp"

namespace convtune {

// The device code of the kernel and of its buckets. Every global name starts with kernel_prefix(NAME).
std::string render_code(const ExportedKernel& kernel);

// Host code to follow it. It defines NAME, NAME_workspace_size and, if there are buckets, NAME_dynamic. Its other
// global names start with NAME too.
std::string render_launcher(const ExportedKernel& kernel);

inline std::string kernel_prefix(const std::string& name) { return name + "_kernel"; }
// The same for a bucket, which shares the kernel's code if it is the same program.
std::string kernel_prefix(const ExportedKernel& kernel, const Bucket& bucket);

// What NAME_workspace_size returns: enough for NAME, and for NAME_dynamic at any batch.
i64 workspace_bytes(const ExportedKernel& kernel);

// Statements that refuse each of these pointers unless it is aligned and not null.
std::string pointer_checks(const Signature& signature, const std::set<Buffer>& buffers);

}  // namespace convtune
