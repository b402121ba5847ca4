# Makes src/NAME the static library convtune_NAME. OPTIMISATION applies unless CMAKE_BUILD_TYPE is given.
# EXCEPT is a regular expression for sources to leave out.
function(convtune_folder name optimisation)
  cmake_parse_arguments(PARSE_ARGV 2 folder "" EXCEPT LINKS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  if(folder_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${folder_EXCEPT})
  endif()
  add_library(convtune_${name} STATIC ${sources})
  target_link_libraries(convtune_${name} PUBLIC ${folder_LINKS})
  if(CONVTUNE_SANITIZE)
    # Optimising the checks takes far longer than running them, except where spaces are listed.
    target_compile_options(convtune_${name} PRIVATE $<$<STREQUAL:${name},space>:-Og>)
  elseif(NOT CMAKE_BUILD_TYPE)
    target_compile_options(convtune_${name} PRIVATE ${optimisation})
  endif()
endfunction()

# Tests find the Python that scripts/test installs before any other.
set(TEST_PYTHON_FIRST PATH=path_list_prepend:${PROJECT_SOURCE_DIR}/build/python/bin)

# Makes tests/NAME the GoogleTest program test_NAME, linked with the libraries that follow.
# ONLY is a regular expression for the sources to take.
function(convtune_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" ONLY "")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cpp)
  if(tests_ONLY)
    list(FILTER sources INCLUDE REGEX ${tests_ONLY})
  endif()
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE ${tests_UNPARSED_ARGUMENTS} GTest::gmock_main)
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(test_${name} PRIVATE CONVTUNE_PROGRAM="${PROJECT_BINARY_DIR}/convtune"
                                                  CONVTUNE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  gtest_discover_tests(test_${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${name} ENVIRONMENT_MODIFICATION ${TEST_PYTHON_FIRST})
endfunction()

# For each folder, makes sanitized_NAME: test_NAME again, with these folders' code compiled under the sanitizers. The
# tests and all other folders are not compiled again, which would take several times as long.
function(convtune_sanitized_tests)
  foreach(name IN LISTS ARGN)
    add_library(sanitized_code_${name} OBJECT EXCLUDE_FROM_ALL)
    get_target_property(sources convtune_${name} SOURCES)
    target_sources(sanitized_code_${name} PRIVATE ${sources})
    target_link_libraries(sanitized_code_${name} PRIVATE convtune_${name})
    target_compile_options(sanitized_code_${name} PRIVATE ${SANITIZER_FLAGS})
    set_target_properties(sanitized_code_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    list(APPEND objects $<TARGET_OBJECTS:sanitized_code_${name}>)
  endforeach()
  foreach(name IN LISTS ARGN)
    # The linker keeps the first definition of an inline function, and takes from a library only what is still missing.
    add_executable(sanitized_${name} EXCLUDE_FROM_ALL ${objects} $<TARGET_OBJECTS:test_${name}>)
    get_target_property(libraries test_${name} LINK_LIBRARIES)
    target_link_libraries(sanitized_${name} PRIVATE ${libraries} convtune_cli)
    target_link_options(sanitized_${name} PRIVATE -fsanitize=address,undefined)
    add_dependencies(sanitized_${name} convtune)
  endforeach()
endfunction()

# Makes each file of tests/python a test of its own, so that they can run side by side.
function(convtune_python_tests)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/python/test_*.py)
  set(environment PYTHONPATH=${PROJECT_SOURCE_DIR}/src/python CONVTUNE_PROGRAM=${PROJECT_BINARY_DIR}/convtune
                  CONVTUNE_LIBRARY=${PROJECT_BINARY_DIR}/libconvtune.so
                  OMP_NUM_THREADS=1) # the models are tiny, and the other cores run other tests
  foreach(file IN LISTS files)
    cmake_path(GET file STEM name)
    add_test(NAME python.${name} COMMAND ${CMAKE_COMMAND} -E env ${environment} python3 -m pytest ${file})
    # With a cost they start first, so that the many short tests fill the end of a run.
    set_tests_properties(python.${name} PROPERTIES LABELS python COST 10 ENVIRONMENT_MODIFICATION ${TEST_PYTHON_FIRST})
  endforeach()
endfunction()
