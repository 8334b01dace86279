#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/function_ref.h"
#include "base/ints.h"
#include "device/tensor_desc.h"

namespace oarlock::reference {

/// A position in a tensor. Entries past its rank are ignored.
using Index = std::array<std::int64_t, kMaxRank>;

/// Visits every position of `shape` in row-major order.
void for_each_index(const Ints& shape, FunctionRef<void(const Index&)> visit);
/// Visits the first position of every line along `axis`.
void for_each_line(const Ints& shape, std::int64_t axis, FunctionRef<void(const Index&)> visit);

/// Integer arithmetic is done on these bits, since only unsigned numbers may wrap around.
constexpr std::uint64_t bits(std::int64_t value) { return static_cast<std::uint64_t>(value); }
constexpr std::int64_t wrapped(std::uint64_t value) { return static_cast<std::int64_t>(value); }

/// One number in memory. Its dtype is known only at run time, so one loop serves them all.
/// Stores convert as the op `cast` does.
struct Element {
  std::byte* address = nullptr;
  DType dtype = float32;

  double real() const;
  /// Of an integer or a bool.
  std::int64_t integer() const;

  void set(double value) const;
  void set(std::int64_t value) const;
  void set(Element other) const;

  void add(double value) const { set(real() + value); }
  void add(Element other) const;
};

/// The order of top_k, in which NaN is the largest value.
bool precedes(Element a, Element b);

/// The elements along one axis.
struct Line {
  Element first;
  std::int64_t stride_bytes = 0;
  std::int64_t size = 0;

  Element operator[](std::int64_t i) const {
    return {first.address + i * stride_bytes, first.dtype};
  }
};

/// The sum of the products of the first `count` elements.
double dot(const Line& a, const Line& b, std::int64_t count);

/// A tensor at an address. An axis of size 1 takes any index, which is how it broadcasts.
class Array {
 public:
  Array(const TensorDesc& desc, void* data);

  DType dtype() const { return first_.dtype; }
  std::int64_t rank() const { return static_cast<std::int64_t>(shape_->size()); }
  const Ints& shape() const { return *shape_; }

  Element operator[](const Index& index) const { return at(index, rank()); }
  /// For an index of more axes, of which this array has the last.
  Element at(const Index& index, std::int64_t index_rank) const;
  /// From `start` on along `axis`. Its size is that of the whole axis.
  Line line(const Index& start, std::int64_t axis) const { return line(start, rank(), axis); }
  Line line(const Index& start, std::int64_t index_rank, std::int64_t axis) const;

  /// Converts `source`, which broadcasts to this shape.
  void set(const Array& source) const;

 private:
  const Ints* shape_;
  Element first_;
  Index stride_bytes_{};
};

}  // namespace oarlock::reference
