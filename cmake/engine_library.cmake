# libconvtune_engine is deployed alone, where there is only a driver. So it compiles the few files that it needs again,
# with fmt built in, and fails to link if one of them comes to need any other.
set(engine_sources
    support/hash.cpp support/shared_library.cpp
    ir/dim.cpp ir/dim_tape.cpp ir/polynomial.cpp ir/size.cpp ir/size_bounds.cpp ir/types.cpp
    plan/engine_file.cpp plan/launch_plan.cpp plan/model_check.cpp plan/model_json.cpp plan/model_shapes.cpp
    plan/safetensors.cpp
    gpu/contexts.cpp gpu/driver.cpp gpu/loaded_program.cpp gpu/owners.cpp
    engine/engine.cpp engine/engine_api.cpp engine/graph_cache.cpp engine/taped_steps.cpp)
list(TRANSFORM engine_sources PREPEND ${PROJECT_SOURCE_DIR}/src/)

add_library(libconvtune_engine SHARED ${engine_sources})
target_include_directories(libconvtune_engine PRIVATE src)
target_compile_definitions(libconvtune_engine PRIVATE CONVTUNE_VERSION="${PROJECT_VERSION}")
target_compile_options(libconvtune_engine PRIVATE -ffunction-sections -fdata-sections)
if(NOT CMAKE_BUILD_TYPE AND NOT CONVTUNE_SANITIZE)
  target_compile_options(libconvtune_engine PRIVATE -O2)
endif()
target_link_libraries(libconvtune_engine PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json xxhash cuda_headers
                                                 ${CMAKE_DL_LIBS})
target_link_options(libconvtune_engine PRIVATE LINKER:--version-script=${exports},--no-undefined,--gc-sections)
set_target_properties(libconvtune_engine PROPERTIES OUTPUT_NAME convtune_engine PUBLIC_HEADER src/engine/convtune_engine.h
                                                    LINK_DEPENDS ${exports} INSTALL_RPATH ""
                                                    EXPORT_COMPILE_COMMANDS OFF # or its files would be linted twice
                                                    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
