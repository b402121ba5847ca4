find_package(Threads REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(fmt 8 REQUIRED)

# The name of the package's own target depends on CMake's version.
find_package(SQLite3 REQUIRED)
add_library(sqlite INTERFACE)
target_include_directories(sqlite SYSTEM INTERFACE ${SQLite3_INCLUDE_DIRS})
target_link_libraries(sqlite INTERFACE ${SQLite3_LIBRARIES})

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
add_library(xxhash INTERFACE)
target_include_directories(xxhash SYSTEM INTERFACE ${XXHASH_INCLUDE_DIR})

# libmagic tells a text file's encoding. It is linked statically, so that a copy of the program does not need it.
find_path(MAGIC_INCLUDE_DIR magic.h REQUIRED)
find_library(MAGIC_LIBRARY libmagic.a REQUIRED)
add_library(libmagic INTERFACE)
target_include_directories(libmagic SYSTEM INTERFACE ${MAGIC_INCLUDE_DIR})
target_link_libraries(libmagic INTERFACE ${MAGIC_LIBRARY})
# It can also look inside compressed files, which convtune never asks for. Those decompressors stay out, because
# Debian's libbz2.a cannot go into a shared library.
target_link_options(libmagic INTERFACE LINKER:--undefined=libmagic_no_decompressor)
foreach(symbol BZ2_bzDecompress BZ2_bzDecompressEnd BZ2_bzDecompressInit inflate inflateEnd inflateInit_ inflateInit2_
               zError lzma_auto_decoder lzma_code lzma_end)
  target_link_options(libmagic INTERFACE LINKER:--wrap=${symbol},--defsym=__wrap_${symbol}=libmagic_no_decompressor)
endforeach()

# This looks at CUDAToolkit_ROOT, then for nvcc on PATH, then in /usr/local/cuda.
find_package(CUDAToolkit 12)
if(NOT CUDAToolkit_FOUND OR NOT CUDA_nvrtc_LIBRARY)
  message(FATAL_ERROR "The CUDA Toolkit (12 or later, with NVRTC) was not found. Install it from "
                      "https://developer.nvidia.com/cuda-downloads, or set CUDAToolkit_ROOT to its folder.")
endif()
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

# Not CUDA::nvrtc, which also links libcuda: the program must start where there is no driver.
add_library(nvrtc INTERFACE)
target_link_libraries(nvrtc INTERFACE cuda_headers ${CUDA_nvrtc_LIBRARY})

# The toolkit's usual place too, so that a copy of the program runs on another machine.
set(CMAKE_INSTALL_RPATH /usr/local/cuda/lib64)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON) # otherwise an empty entry makes the loader search the working folder

# The peers are only ever loaded at run time, so a build needs just their headers. Without those of NAME,
# src/profiler/NAME_absent.cpp takes the place of src/profiler/NAME/. More arguments go to find_path.
add_library(peer_headers INTERFACE)
function(convtune_find_peer name headers absence)
  string(TOUPPER ${name} prefix)
  foreach(header IN LISTS headers)
    string(MAKE_C_IDENTIFIER ${header} variable)
    find_path(${variable}_DIR ${header} HINTS ${CUDAToolkit_INCLUDE_DIRS} ${ARGN})
    if(NOT ${variable}_DIR)
      message(STATUS "No ${header}: ${absence}")
      set(UNUSED_${prefix}_SOURCES "/profiler/${name}/[^/]+$" PARENT_SCOPE)
      return()
    endif()
    list(APPEND folders ${${variable}_DIR})
  endforeach()
  target_include_directories(peer_headers SYSTEM INTERFACE ${folders})
  set(UNUSED_${prefix}_SOURCES "/profiler/${name}_absent\\.cpp$" PARENT_SCOPE)
endfunction()

# cuDNN's headers come with the library, from the system or from pip. The scripts put cudnn-frontend's into build/, and
# `pip install` into its own environment.
execute_process(COMMAND python3 -c "import nvidia.cudnn; print(*nvidia.cudnn.__path__, sep=';', end='')"
                OUTPUT_VARIABLE PIP_CUDNN_ROOT ERROR_QUIET)
convtune_find_peer(cudnn "cudnn_graph.h;cudnn_frontend.h" "`convtune bench` will have no peer for convolutions"
                   ${PROJECT_SOURCE_DIR}/build/cudnn-frontend PATHS ${PIP_CUDNN_ROOT} PATH_SUFFIXES include)
convtune_find_peer(cublas cublasLt.h "`convtune bench` will have no peer for GEMM")
target_compile_definitions(peer_headers INTERFACE NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING CUDNN_FRONTEND_SKIP_JSON_LIB)
