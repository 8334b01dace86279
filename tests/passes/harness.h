#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "oarlock/executor.h"

namespace oarlock::pass_test {

using Names = std::vector<std::string>;

struct Pass {
  const char* name;
  bool BuildStrategy::* enabled;
};

/// Floats between -1 and 1, and integers up to 200.
Feed random_feed(const ir::Graph& graph);

/// Relative to the largest expected value, if that is above 1.
void expect_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                  const Names& names);

/// What the last of the passes did, and the kernels that ran, apart from copies.
struct Outcome : PassReport {
  Names kernels;
};

/// Runs the program with only these passes on, and compares it with the unfused reference.
Outcome fuse(const std::vector<Pass>& passes, const Program& program, const Names& names);
Outcome fuse(const std::vector<Pass>& passes, const std::string& text, const Names& names);

}  // namespace oarlock::pass_test
