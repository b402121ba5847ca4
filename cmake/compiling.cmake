set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra)

# The folders also go into libconvtune.so. Nothing replaces their functions at load time, so they may still be inlined.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-fno-semantic-interposition)

# Most of a file's time goes into instantiating the JSON, formatting and test libraries, which a precompiled header does
# not save with GCC. The price of doing that once for each folder: the files of a folder share their anonymous namespace.
option(CMAKE_UNITY_BUILD "Compile each folder as one translation unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# Families give their parts the same names, and are quick to compile.
file(GLOB family_sources ${PROJECT_SOURCE_DIR}/src/space/families/*.cpp)
set_source_files_properties(${family_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

option(CONVTUNE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
set(SANITIZER_FLAGS -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
if(CONVTUNE_SANITIZE)
  add_compile_options(${SANITIZER_FLAGS})
  add_link_options(-fsanitize=address,undefined)
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld HAS_LLD)
if(HAS_LLD)
  add_link_options(-fuse-ld=lld)
endif()
