#pragma once

#include <cstdint>
#include <mutex>

#include "ir/graph.h"
#include "oarlock/scope.h"
#include "passes/pipeline.h"
#include "runtime/constant_pool.h"

namespace oarlock::runtime {

/// How a program is compiled whose weights no longer change. A predictor's clones share one.
class Inference {
 public:
  virtual ~Inference() = default;

  /// Says which scope the weights are to be taken from, before each run.
  virtual void enter(const Scope& scope) = 0;
  /// Turns the weights into constants.
  virtual void freeze(ir::Graph& graph) = 0;

  /// 0 leaves it to the place.
  int threads = 0;
  /// The nodes that were dropped in making the eval program.
  std::int64_t pruned = 0;
  passes::InferenceSwitches switches;
  ConstantPool constants;
  /// Held by a run that has values to derive, so that clones which start together do not each pack
  /// the whole model.
  std::mutex deriving;
};

}  // namespace oarlock::runtime
