#pragma once

#include <type_traits>
#include <vector>

#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"

/// The table of ops. Each row is checked on the cpu backend against the reference, against finite
/// differences, and with free sizes. To run one: --gtest_filter='Ops/*/conv_depthwise*'.
namespace oarlock::op_table {

namespace F = nn::functional;

using In = const Variables&;

/// A lambda that makes a Variable, or Variables, from a row's inputs.
class Builder {
 public:
  template <class Lambda>
  constexpr Builder(Lambda lambda) {
    if constexpr (std::is_same_v<std::invoke_result_t<Lambda, In>, Variable>) {
      one_ = lambda;
    } else {
      many_ = lambda;
    }
  }

  Variables operator()(In x) const { return one_ != nullptr ? Variables{one_(x)} : many_(x); }

 private:
  Variable (*one_)(In) = nullptr;
  Variables (*many_)(In) = nullptr;
};

struct Row {
  const char* name;
  /// Cases are separated by `|`, and the inputs of a case by `;`. An input is
  ///
  ///   [3, 5]             float32 in -1..1; float64 for finite differences
  ///   int64[3] 0..4      a dtype, and a range that includes both ends
  ///   any[3], number[3]  one case for each dtype, with or without bool
  ///   [3, 5!], [3, 5]!   `!` keeps sizes known when the others are made free
  ///   [3] const          not differentiated
  ///   [3] whole          whole numbers, for ties and kinks: the case has no finite differences
  ///   [4] = 0 -inf       these values over and over, not differentiated; integers saturate
  ///   [13] special       the same for 13 values: NaN, infinities, zeros, halves, huge ones
  const char* inputs;
  Builder build;
  /// The cpu backend's error, relative to an element plus its tensor's typical size.
  double tolerance = 2e-5;
  /// If not, asking for it must be an error.
  bool has_second_gradient = true;
};

using Rows = std::vector<Row>;

/// An output that is compared, but left out of the function that is differentiated.
Variable compared_only(const Variable& output);

// Each family's file defines its rows, and case.cpp lists the families.
Rows attention_rows();
Rows conv_rows();
Rows elementwise_rows();
Rows half_rows();
Rows indexing_rows();
Rows matmul_rows();
Rows movement_rows();
Rows norm_rows();
Rows pool_rows();
Rows recurrent_rows();
Rows reduce_rows();
Rows softmax_rows();
Rows state_rows();

}  // namespace oarlock::op_table
