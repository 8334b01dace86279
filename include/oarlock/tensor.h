#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "oarlock/dtype.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// Sizes, axes or strides that are plain numbers.
using Ints = std::vector<std::int64_t>;

/// A dense row-major array in host memory: what is fed and fetched. Copies share the storage.
class Tensor {
 public:
  Tensor() = default;

  /// All zeros.
  explicit Tensor(Ints shape, DType dtype = float32);

  /// A copy of `values`, which must fill `shape`.
  template <class T>
  Tensor(Ints shape, const std::vector<T>& values) : Tensor(std::move(shape), dtype_of<T>()) {
    expect_size(values.size());
    T* out = span<T>().data();
    for (const T value : values) *out++ = value;
  }

  static Tensor uninitialized(Ints shape, DType dtype);
  static Tensor full(Ints shape, double value, DType dtype = float32);

  /// Uses the caller's memory without a copy. `owner`, if given, is held for as long as needed.
  static Tensor borrow(void* data, Ints shape, DType dtype,
                       const std::shared_ptr<void>& owner = {});

  bool defined() const { return size_ >= 0; }
  const Ints& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  std::int64_t size() const { return size_; }
  std::size_t bytes() const;
  void* data() const { return data_.get(); }

  /// The elements in place. `T` must match the dtype.
  template <class T>
  std::span<T> span() const {
    expect_dtype(dtype_of<std::remove_const_t<T>>());
    return {static_cast<T*>(data()), static_cast<std::size_t>(size_)};
  }

  template <class T>
  std::vector<T> to_vector() const {
    const auto values = span<const T>();
    return {values.begin(), values.end()};
  }

  /// The element at a row-major position, whatever the dtype.
  double at(std::int64_t position) const;
  /// The only element.
  double item() const;

  Tensor clone() const;
  /// Shares the storage.
  Tensor reshaped(Ints shape) const;
  /// Floats may round. A conversion that would change an integer, or make one of 2.5, is an error.
  Tensor converted(DType dtype) const;

 private:
  void expect_dtype(DType dtype) const;
  void expect_size(std::size_t size) const;

  Ints shape_;
  DType dtype_ = float32;
  std::int64_t size_ = -1;
  std::shared_ptr<void> data_;
};

}  // namespace oarlock

OARLOCK_API_END
