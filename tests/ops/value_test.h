#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <initializer_list>
#include <limits>
#include <numeric>
#include <source_location>
#include <vector>

#include "oarlock/oarlock.h"

namespace oarlock {

/// Checks the oracle itself: the reference backend against values worked out on paper.
class ValueTest : public testing::Test {
 protected:
  using Numbers = std::initializer_list<double>;

  static constexpr double kInf = std::numeric_limits<double>::infinity();
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  static Variable of(const Ints& shape, Numbers values, DType dtype = float64) {
    return constant(Tensor(shape, std::vector(values)).converted(dtype));
  }
  static Variable of(Numbers values, DType dtype = float64) {
    return of({std::ssize(values)}, values, dtype);
  }
  /// 1, 2, 3, ...
  static Variable counting(const Shape& shape) {
    return reshape(arange(element_count(shape), float64) + 1, shape);
  }

  Tensor value_of(const Variable& y) const {
    const Executor executor(ReferencePlace());
    const Scope scope;
    executor.run(startup_, {}, {}, scope);
    return executor.run(CompiledProgram(main_, BuildStrategy::none()), {}, {y}, scope).front();
  }

  void expect(const Variable& y, Numbers values,
              std::source_location where = std::source_location::current()) const {
    const testing::ScopedTrace trace(where.file_name(), static_cast<int>(where.line()), "");
    const Tensor actual = value_of(y);
    ASSERT_EQ(actual.size(), std::ssize(values));
    for (std::int64_t i = 0; i < actual.size(); ++i) {
      const double wanted = std::data(values)[i];
      if (actual.at(i) == wanted || (std::isnan(actual.at(i)) && std::isnan(wanted))) continue;
      EXPECT_NEAR(actual.at(i), wanted, 1e-9) << "element " << i;
    }
  }

 private:
  Program main_;
  Program startup_;
  ProgramGuard guard_{main_, startup_};
};

}  // namespace oarlock
