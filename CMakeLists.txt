cmake_minimum_required(VERSION 3.22)

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

project(convtune VERSION 0.1.0 LANGUAGES CXX)

option(BUILD_TESTING "Build the tests" ON)

include(cmake/compiling.cmake)
include(cmake/dependencies.cmake)
include(cmake/folders.cmake)
include(cmake/onnx.cmake)
include(cmake/resources.cmake)

# A folder includes only the folders that it links. Listing a search space is the one hot path on the host.
convtune_folder(support -O2 LINKS fmt::fmt nlohmann_json::nlohmann_json Threads::Threads xxhash libmagic
                                  ${CMAKE_DL_LIBS})
convtune_folder(ir -O2 LINKS convtune_support)
convtune_folder(reference -O2 LINKS convtune_ir)
convtune_folder(plan -O1 LINKS convtune_ir)
convtune_folder(refit -O1 LINKS convtune_plan convtune_reference)
convtune_folder(problem -O2 LINKS convtune_plan)
convtune_folder(import -O1 LINKS convtune_problem convtune_reference onnx_schema)
convtune_folder(passes -O1 LINKS convtune_problem convtune_reference)
convtune_folder(layers -O1 LINKS convtune_passes convtune_import)
convtune_folder(space -O2 LINKS convtune_problem nvrtc)
convtune_folder(codegen -O1 LINKS convtune_space)
convtune_folder(gpu -O1 LINKS convtune_codegen cuda_headers)
convtune_folder(engine -O1 LINKS convtune_gpu)
convtune_folder(profiler -O1 LINKS convtune_gpu convtune_reference peer_headers
                EXCEPT "${UNUSED_CUDNN_SOURCES}|${UNUSED_CUBLAS_SOURCES}")
convtune_folder(store -O1 LINKS convtune_codegen sqlite)
convtune_folder(nni -O1 LINKS convtune_store)
convtune_folder(search -O1 LINKS convtune_profiler convtune_nni)
convtune_folder(export -O1 LINKS convtune_profiler convtune_nni convtune_import)
convtune_folder(cluster -O1 LINKS convtune_search convtune_export)
convtune_folder(compile -O1 LINKS convtune_search convtune_passes convtune_refit convtune_engine)
convtune_folder(runtime -O1 LINKS convtune_compile)
convtune_folder(cli -O1 LINKS convtune_runtime convtune_cluster convtune_layers CLI11::CLI11
                              EXCEPT "/main\\.cpp$")

convtune_embed(convtune_support templates configs)
target_include_directories(convtune_support PUBLIC src)
target_compile_definitions(convtune_support PUBLIC CONVTUNE_VERSION="${PROJECT_VERSION}")

add_executable(convtune src/cli/main.cpp)
target_link_libraries(convtune PRIVATE convtune_cli)

set(exports ${PROJECT_SOURCE_DIR}/src/runtime/exports.map)
add_library(libconvtune SHARED $<TARGET_OBJECTS:convtune_runtime>)
target_link_libraries(libconvtune PRIVATE convtune_compile)
target_link_options(libconvtune PRIVATE LINKER:--version-script=${exports},--exclude-libs,ALL,--no-undefined)
set_target_properties(libconvtune PROPERTIES OUTPUT_NAME convtune PUBLIC_HEADER src/runtime/convtune.h
                                             LINK_DEPENDS ${exports}
                                             VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
include(cmake/engine_library.cmake)

if(SKBUILD)
  include(cmake/wheel.cmake)
else()
  include(cmake/install.cmake)
endif()

if(BUILD_TESTING)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  foreach(folder support ir reference import problem space codegen profiler store nni search export runtime cli)
    convtune_tests(${folder} convtune_${folder})
  endforeach()
  convtune_tests(compile convtune_compile)
  convtune_tests(passes convtune_compile)
  convtune_tests(refit convtune_compile)
  convtune_tests(layers convtune_layers)
  convtune_tests(plan convtune_plan)
  convtune_tests(engine convtune_engine convtune_export)
  include(cmake/kernel_tests.cmake)
  # The naive kernels are tested with the profiler's test data.
  target_link_libraries(test_reference PRIVATE convtune_profiler)
  find_package(rapidcheck REQUIRED)
  target_link_libraries(test_problem PRIVATE rapidcheck convtune_import)
  target_link_libraries(test_search PRIVATE convtune_import)
  target_link_libraries(test_space PRIVATE rapidcheck)
  # Lowerings are tested on the families' problems, against the loop that the profiler's reference is tested against.
  target_sources(test_space PRIVATE tests/families/random_problems.cpp tests/profiler/float64_loop.cpp)
  target_link_libraries(test_space PRIVATE convtune_profiler)
  # That loop also computes the products of lowered models.
  target_sources(test_passes PRIVATE tests/profiler/float64_chain.cpp tests/profiler/float64_loop.cpp)
  foreach(runs_program test_compile test_search test_cli test_families)
    add_dependencies(${runs_program} convtune)
  endforeach()

  convtune_sanitized_tests(${CONVTUNE_SANITIZED_FOLDERS})
  convtune_python_tests()
  include(cmake/gpu_tests.cmake)
  add_test(NAME scripts COMMAND ${CMAKE_COMMAND} -E env python3 -B -m unittest discover ${PROJECT_SOURCE_DIR}/tests/scripts)
  set_tests_properties(scripts PROPERTIES ENVIRONMENT_MODIFICATION ${TEST_PYTHON_FIRST})
endif()
