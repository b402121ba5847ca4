#include "support/shared_library.hpp"

#include <dlfcn.h>

#include "support/error.hpp"

namespace convtune {

SharedLibrary::SharedLibrary(const std::string& name)
    : name_(name), handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
  if (!handle_) throw Error(dlerror());
}

void SharedLibrary::Close::operator()(void* handle) const { dlclose(handle); }

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_.get(), name);
  if (address == nullptr) throw Error(name_ + " has no function " + name + "; install a newer version");
  return address;
}

}  // namespace convtune
