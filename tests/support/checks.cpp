#include "support/checks.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/ints.h"
#include "base/philox.h"
#include "ir/text.h"
#include "oarlock/error.h"
#include "ops/table.h"

namespace oarlock::checks {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

AssertionResult same_type(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() == expected.shape() && actual.dtype() == expected.dtype())
    return AssertionSuccess();
  return AssertionFailure() << to_string(actual.dtype()) << to_string(actual.shape()) << " is not "
                            << to_string(expected.dtype()) << to_string(expected.shape());
}

}  // namespace

Tensor random_tensor(const Ints& shape, unsigned seed, DType dtype) {
  const Tensor tensor(shape, float32);
  std::uint64_t position = 0;
  for (float& value : tensor.span<float>())
    value = 2 * uniform_at({.seed = seed, .stream = 77}, position++) - 1;
  return tensor.converted(dtype);
}

Tensor random_indices(const Ints& shape, std::int64_t bound, unsigned seed) {
  Tensor tensor(shape, int64);
  std::uint64_t position = 0;
  for (std::int64_t& value : tensor.span<std::int64_t>())
    value = philox({.seed = seed}, position++)[0] % bound;
  return tensor;
}

AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (AssertionResult typed = same_type(actual, expected); !typed) return typed;
  const std::vector<double> got = actual.converted(float64).to_vector<double>();
  const std::vector<double> wanted = expected.converted(float64).to_vector<double>();
  double scale = 0;
  for (const double value : wanted) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  // Where every element cancels, only the rounding of terms near 1 is left to compare.
  constexpr double kRounding = 5e-7;
  const double bound = scale < kRounding ? std::min(tolerance, kRounding) : tolerance * scale;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] != wanted[i] && !(std::abs(got[i] - wanted[i]) <= bound)) {
      return AssertionFailure() << "element " << i << " is " << got[i] << ", not " << wanted[i];
    }
  }
  return AssertionSuccess();
}

AssertionResult same_bits(const Tensor& actual, const Tensor& expected) {
  if (AssertionResult typed = same_type(actual, expected); !typed) return typed;
  if (std::memcmp(actual.data(), expected.data(), actual.bytes()) == 0) return AssertionSuccess();
  return AssertionFailure() << "the bits differ: " << close(actual, expected, 0).message();
}

AssertionResult refused(const std::function<void()>& action,
                        std::initializer_list<std::string> parts) {
  try {
    action();
  } catch (const InternalError& error) {
    return AssertionFailure() << error.what();
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos)
        return AssertionFailure() << "no '" << part << "' in: " << message;
    }
    return AssertionSuccess();
  }
  return AssertionFailure() << "nothing was refused";
}

Program parse_program(const std::string& text) {
  return ir::Access::program(ir::parse(text, ops::all_ops()));
}

std::int64_t count_ops(const Program& program, const std::string& type) {
  return std::ranges::count(program.ops(), type, &Operation::type);
}

PassReport pass_named(const CompileReport& report, const std::string& name) {
  const auto found = std::ranges::find(report.passes, name, &PassReport::name);
  if (found == report.passes.end()) throw Error("the report has no pass " + name);
  return *found;
}

BuildStrategy checked_strategy() { return {.debug_checks = true}; }

}  // namespace oarlock::checks
