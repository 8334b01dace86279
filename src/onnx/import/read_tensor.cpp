#include "onnx/import/read_tensor.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "base/file_pages.h"
#include "base/ints.h"
#include "formats/limits.h"

namespace oarlock::onnx {
namespace {

namespace proto = ::onnx;

template <class Values>
Tensor from_list(const Values& values, const Ints& shape, DType dtype) {
  if (values.size() != element_count(shape)) {
    fail("its shape {} needs {} values, but it has {}", to_string(shape), element_count(shape),
         values.size());
  }
  Tensor tensor = Tensor::uninitialized(shape, dtype);
  visit_dtype(dtype, [&]<class T>(T) {
    std::ranges::transform(values, tensor.span<T>().begin(), [](auto value) {
      T element{};
      if constexpr (std::is_class_v<T>) {
        element.bits = static_cast<std::uint16_t>(value);
      } else {
        element = static_cast<T>(value);
      }
      return element;
    });
  });
  return tensor;
}

Tensor from_bytes(std::string_view bytes, const Ints& shape, DType dtype) {
  Tensor tensor = Tensor::uninitialized(shape, dtype);
  if (dtype == boolean) {
    std::ranges::transform(bytes, tensor.span<bool>().begin(), [](char c) { return c != 0; });
  } else if (!bytes.empty()) {
    std::memcpy(tensor.data(), bytes.data(), bytes.size());
  }
  return tensor;
}

}  // namespace

Tensor read_tensor(const proto::TensorProto& message, DType dtype, ExternalData& external) {
  const Ints shape(message.dims().begin(), message.dims().end());
  const auto size = static_cast<std::size_t>(
      formats::stored_bytes(shape, static_cast<std::int64_t>(size_of(dtype))));
  if (message.data_location() == proto::TensorProto::EXTERNAL) {
    std::map<std::string, std::string> entries;
    for (const auto& entry : message.external_data()) entries[entry.key()] = entry.value();
    const std::string_view bytes = external.bytes(entries, size);
    Tensor tensor = from_bytes(bytes, shape, dtype);
    release_file_pages(bytes.data(), bytes.size());
    return tensor;
  }
  if (message.has_raw_data()) {
    if (message.raw_data().size() != size) {
      fail("its shape {} needs {} bytes, but it has {}", to_string(shape), size,
           message.raw_data().size());
    }
    return from_bytes(message.raw_data(), shape, dtype);
  }
  if (dtype == float32) return from_list(message.float_data(), shape, dtype);
  if (dtype == float64) return from_list(message.double_data(), shape, dtype);
  if (dtype == int64) return from_list(message.int64_data(), shape, dtype);
  return from_list(message.int32_data(), shape, dtype);
}

}  // namespace oarlock::onnx
