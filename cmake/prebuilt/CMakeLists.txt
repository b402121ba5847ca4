# Stands in for the project's CMakeLists.txt, so that the wheel can be made from the build in BUILT without compiling.
cmake_minimum_required(VERSION 3.22)
project(prebuilt LANGUAGES NONE)

add_executable(convtune IMPORTED)
set_target_properties(convtune PROPERTIES IMPORTED_LOCATION ${BUILT}/convtune)
file(REAL_PATH ${BUILT}/libconvtune.so library)
add_library(libconvtune UNKNOWN IMPORTED)
set_target_properties(libconvtune PROPERTIES IMPORTED_LOCATION ${library})
file(REAL_PATH ${BUILT}/libconvtune_engine.so library)
add_library(libconvtune_engine UNKNOWN IMPORTED)
set_target_properties(libconvtune_engine PROPERTIES IMPORTED_LOCATION ${library})
include(../wheel.cmake)
