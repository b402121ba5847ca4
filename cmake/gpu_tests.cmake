# The tests that `scripts/test --gpu` adds, with `ctest --build-config gpu`. They fail where there is no GPU.
foreach(tool memcheck racecheck)
  foreach(test SanitizeOneLaunchOfEach SanitizeDynamicKernelsBelowTheirBatch)
    # It also fails if no test reaches the GPU.
    add_test(NAME ${tool}.${test} CONFIGURATIONS gpu
             COMMAND compute-sanitizer --tool ${tool} --target-processes all --error-exitcode 1
                     $<TARGET_FILE:test_families> --gtest_filter=*.${test})
    set_tests_properties(${tool}.${test} PROPERTIES COST 100)
  endforeach()
endforeach()

set(onnx_cases ${CMAKE_COMMAND} -E env python3 ${PROJECT_SOURCE_DIR}/scripts/onnx_cases.py)
add_test(NAME onnx_cases.prepare CONFIGURATIONS gpu COMMAND ${onnx_cases} prepare onnx-cases)
add_test(NAME onnx_cases.check CONFIGURATIONS gpu COMMAND ${onnx_cases} check $<TARGET_FILE:convtune> onnx-cases)
set_tests_properties(onnx_cases.prepare PROPERTIES FIXTURES_SETUP onnx_cases)
set_tests_properties(onnx_cases.check PROPERTIES FIXTURES_REQUIRED onnx_cases)
set_tests_properties(onnx_cases.prepare onnx_cases.check PROPERTIES ENVIRONMENT_MODIFICATION ${TEST_PYTHON_FIRST})
