# The classes that parse ONNX files, as the library onnx_schema. Protobuf is linked statically, so that the program runs
# where it is absent. Its archive is not position-independent, so no shared library can link onnx_schema.
find_path(ONNX_SCHEMA_DIR onnx.proto PATH_SUFFIXES onnx REQUIRED)
find_path(PROTOBUF_INCLUDE_DIR google/protobuf/message_lite.h REQUIRED)
find_library(PROTOBUF_ARCHIVE libprotobuf.a REQUIRED)
find_program(PROTOC protoc REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(onnx_schema STATIC)
foreach(schema ${ONNX_SCHEMA_DIR}/onnx.proto ${PROJECT_SOURCE_DIR}/src/import/onnx/newer_fields.proto)
  cmake_path(GET schema STEM name)
  cmake_path(GET schema PARENT_PATH folder)
  add_custom_command(
    OUTPUT ${generated}/${name}.pb.cc ${generated}/${name}.pb.h
    COMMAND ${PROTOC} --proto_path=${folder} --cpp_out=speed:${generated} ${schema} # lite classes cannot read JSON
    DEPENDS ${schema}
    VERBATIM)
  target_sources(onnx_schema PRIVATE ${generated}/${name}.pb.cc)
  list(APPEND onnx_headers ${generated}/${name}.pb.h)
endforeach()
add_custom_target(onnx_headers DEPENDS ${onnx_headers}) # for clang-tidy, which builds nothing else
set_target_properties(onnx_schema PROPERTIES UNITY_BUILD OFF)
target_compile_options(onnx_schema PRIVATE -O1 -w)
target_compile_definitions(onnx_schema PRIVATE NDEBUG) # or it logs each name that is not UTF-8
target_include_directories(onnx_schema SYSTEM PUBLIC ${generated} ${PROTOBUF_INCLUDE_DIR})
target_link_libraries(onnx_schema PUBLIC ${PROTOBUF_ARCHIVE} Threads::Threads)
