#include <nanobind/ndarray.h>

#include <array>

#include "convert.h"

namespace oarlock::python {
namespace {

using HostArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

constexpr std::array<std::pair<DType, nb::dlpack::dtype>, 7> kDTypes = {{
    {float32, nb::dtype<float>()},
    {float64, nb::dtype<double>()},
    {int64, nb::dtype<std::int64_t>()},
    {int32, nb::dtype<std::int32_t>()},
    {uint8, nb::dtype<std::uint8_t>()},
    {boolean, nb::dtype<bool>()},
    {float16, {static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float), 16, 1}},
}};

/// Undefined unless the object is dense, in host memory and of one of the library's dtypes.
Tensor view_as_it_is(nb::handle object, std::vector<std::shared_ptr<void>>& keep) {
  HostArray array;
  if (!nb::try_cast(object, array, /*convert=*/false) || !array.is_valid()) return {};
  for (const auto& [dtype, code] : kDTypes) {
    if (array.dtype() != code) continue;
    keep.push_back(std::make_shared<HostArray>(array));
    return Tensor::borrow(const_cast<void*>(array.data()),
                          Ints(array.shape_ptr(), array.shape_ptr() + array.ndim()), dtype);
  }
  return {};
}

}  // namespace

Tensor view_array(nb::handle object, std::vector<std::shared_ptr<void>>& keep) {
  Tensor tensor = view_as_it_is(object, keep);
  if (!tensor.defined()) tensor = view_as_it_is(bridge("to_array")(object), keep);
  if (!tensor.defined()) throw WrongType("an array of numbers", object);
  return tensor;
}

Tensor from_python(nb::handle object, As<Tensor>) {
  std::vector<std::shared_ptr<void>> keep;
  return view_array(object, keep).clone();
}

nb::object to_python(const Tensor& tensor) {
  // NumPy has no bfloat16.
  auto copy =
      std::make_unique<Tensor>(tensor.dtype() == bfloat16 ? tensor.converted(float32) : tensor);
  const nb::capsule owner(copy.get(),
                          [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const Tensor& kept = *copy.release();
  const std::vector<std::size_t> shape(kept.shape().begin(), kept.shape().end());
  nb::dlpack::dtype element;
  for (const auto& [dtype, code] : kDTypes) {
    if (dtype == kept.dtype()) element = code;
  }
  return nb::cast(
      nb::ndarray<nb::numpy>(kept.data(), shape.size(), shape.data(), owner, nullptr, element));
}

}  // namespace oarlock::python
