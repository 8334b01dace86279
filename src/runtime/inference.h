#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "ir/graph.h"
#include "oarlock/report.h"
#include "oarlock/scope.h"

namespace oarlock::runtime {

/// What has been computed from a model's weights, for all its plans on all threads.
class DerivedWeights {
 public:
  using Tensors = std::vector<Tensor>;

  /// A key may hold the addresses of `sources`, which are therefore kept alive.
  Tensors find_or_make(const std::string& key, const Tensors& sources,
                       FunctionRef<Tensors()> make) {
    const std::lock_guard lock(mutex_);
    const auto known = entries_.find(key);
    if (known != entries_.end()) return known->second.results;
    return entries_.emplace(key, Entry{sources, make()}).first->second.results;
  }

 private:
  struct Entry {
    Tensors sources;
    Tensors results;
  };
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

/// How a program is compiled whose weights no longer change. A predictor's clones share one.
class Inference {
 public:
  virtual ~Inference() = default;

  /// Says which scope the weights are to be taken from, before each run.
  virtual void enter(const Scope& scope) = 0;
  /// Turns the weights into constants, and runs the passes that come before the usual ones.
  virtual std::vector<PassReport> prepare(ir::Graph& graph) = 0;

  /// 0 leaves it to the place.
  int threads = 0;
  bool folds_constants = true;
  bool packs_weights = true;
  DerivedWeights derived;
};

}  // namespace oarlock::runtime
