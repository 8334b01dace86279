#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "oarlock/backward.h"
#include "oarlock/executor.h"
#include "oarlock/ops.h"

namespace oarlock::checks {

using Floats = std::vector<float>;

/// Uniform in [-1, 1); the same for the same seed.
Tensor random_tensor(const Ints& shape, unsigned seed, DType dtype = float32);
/// int64, uniform in [0, bound).
Tensor random_indices(const Ints& shape, std::int64_t bound, unsigned seed);

/// Within `tolerance` times the largest finite magnitude of `expected`.
::testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance);
::testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected);

/// `action` throws an Error, not an internal one, whose message has each of `parts`.
::testing::AssertionResult refused(const std::function<void()>& action,
                                   std::initializer_list<std::string> parts);

Program parse_program(const std::string& text);
/// How many of the program's ops have this type.
std::int64_t count_ops(const Program& program, const std::string& type);
PassReport pass_named(const CompileReport& report, const std::string& name);

/// The default strategy, with the verifier and the poison on.
BuildStrategy checked_strategy();

/// A test that builds into programs of its own, and runs them in a scope of its own.
class InProgram : public ::testing::Test {
 protected:
  InProgram() { seed(1); }

  Program main;
  Program startup;
  ProgramGuard program_guard{main, startup};
  Scope scope;
  ScopeGuard scope_guard{scope};
  Executor executor;
};

}  // namespace oarlock::checks
