# The problems and configurations on which kernels are tested, on the GPU and in the emulator.
file(GLOB specimen_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/families/*.cpp)
list(FILTER specimen_sources EXCLUDE REGEX "_test\\.cpp$")
add_library(specimens STATIC ${specimen_sources})
target_link_libraries(specimens PUBLIC convtune_profiler)
target_include_directories(specimens PRIVATE ${PROJECT_SOURCE_DIR}/tests)

convtune_tests(families specimens ONLY "_test\\.cpp$")

# The program that runs kernels on the host, which the tests of tests/emulator compile and hand to it. It is always
# optimised, and has the sanitizers that they are compiled with.
file(GLOB machine_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/emulator/machine/*.cpp)
add_executable(emulator ${machine_sources})
target_link_libraries(emulator PRIVATE convtune_space)
target_include_directories(emulator PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(emulator PRIVATE -O1 -fsanitize=address)
target_link_options(emulator PRIVATE -fsanitize=address,undefined)
set_target_properties(emulator PROPERTIES ENABLE_EXPORTS ON)

convtune_tests(emulator specimens convtune_runtime ONLY "/tests/emulator/[^/]+$")
target_sources(test_emulator PRIVATE ${PROJECT_SOURCE_DIR}/tests/profiler/float64_chain.cpp
                                     ${PROJECT_SOURCE_DIR}/tests/profiler/float64_loop.cpp)
target_compile_definitions(test_emulator PRIVATE CONVTUNE_EMULATOR="$<TARGET_FILE:emulator>"
                                                 CONVTUNE_HOST_COMPILER="${CMAKE_CXX_COMPILER}")
add_dependencies(test_emulator emulator)
