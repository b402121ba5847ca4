#pragma once

#include <memory>
#include <string>

namespace convtune {

// A library loaded at run time. Its code stays mapped until the process ends, since the CUDA libraries leave threads
// and exit handlers behind.
class SharedLibrary {
 public:
  // `name` is a path, or a file name for the loader to search for. Throws Error with the loader's reason.
  explicit SharedLibrary(const std::string& name);

  // symbol<decltype(cuInit)>("cuInit"). Throws Error if the library lacks it.
  template <typename Function>
  Function* symbol(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

  void* handle() const { return handle_.get(); }  // as dlopen gave it

 private:
  struct Close {
    void operator()(void* handle) const;
  };

  void* address_of(const char* name) const;

  std::string name_;
  std::unique_ptr<void, Close> handle_;
};

}  // namespace convtune
