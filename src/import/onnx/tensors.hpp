#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "ir/expr.hpp"

namespace onnx {
class TensorProto;
}

namespace convtune::onnx_import {

// For one of TensorProto's DataType numbers. A double is f32.
std::optional<DataType> find_data_type(i64 onnx_type);
DataType data_type_of(i64 onnx_type);  // throws BadInput
std::string type_name(i64 onnx_type);

// External data must lie inside the folder of the model's file. Throws BadInput.
HostTensor read_tensor(const onnx::TensorProto& tensor, const std::filesystem::path& model_path);

// Integers of 2 or 4 bits, which are read as s8 or u8.
bool is_packed_type(i64 onnx_type);
Range packed_range(i64 onnx_type);
DataType unpacked_type(i64 onnx_type);
HostTensor read_packed_tensor(const onnx::TensorProto& tensor, const std::filesystem::path& model_path);

}  // namespace convtune::onnx_import
