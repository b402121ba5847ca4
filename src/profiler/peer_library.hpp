#pragma once

#include <string>

#include "support/shared_library.hpp"

namespace convtune {

// Where a peer's shared library is to be had.
struct PeerLibrary {
  std::string title;          // "cuDNN 9"
  std::string file;           // "libcudnn.so.9"
  std::string pip_package;    // "nvidia-cudnn-cu13"
  std::string python_module;  // "nvidia.cudnn", in whose folder lib/ that package puts the file

  // See load_cudnn for `path`.
  SharedLibrary open(const std::string& path) const;
};

// 91300 is "9.13.0".
std::string dotted_version(size_t number);

}  // namespace convtune
