#pragma once

#include <string>
#include <vector>

#include "oarlock/model.h"

namespace oarlock::train {

struct Batch {
  std::vector<Tensor> inputs;
  std::vector<Tensor> labels;
  /// It has no samples: the tensors only show the other sizes.
  bool idle = false;

  std::int64_t samples() const;
};

/// Of a size in a spec.
bool is_free(const Dim& size);

/// The specs of a model's inputs, or of its labels: declared, or else following the batches.
class Signature {
 public:
  /// `noun` names the fields that have no name, and all of them in messages.
  Signature(std::string noun, std::vector<InputSpec> specs);

  bool declared() const { return declared_; }
  /// Declared, or seen in a batch.
  bool known() const { return known_; }
  const std::vector<InputSpec>& specs() const { return specs_; }

  /// Makes undeclared specs fit these fields too, and says whether that changed them. A stray
  /// float64 array must not promote a whole network, so it counts as `precision`.
  bool follow(const std::vector<Tensor>& fields, DType precision = float32);
  /// float64 if a spec is, and otherwise float32.
  DType precision() const;
  /// Makes undeclared specs fit what any rank has seen. All ranks must call it.
  void follow_ranks();
  /// Adds the feeds to the current program.
  Variables declare() const;
  /// Adds the fields to `feed`, in the dtypes of the specs; if `idle`, without their samples.
  void bind(const std::vector<Tensor>& fields, Feed& feed, bool idle) const;

 private:
  void name_specs();
  bool widen(std::vector<InputSpec> seen);

  std::string noun_;
  std::vector<InputSpec> specs_;
  bool declared_;
  bool known_;
};

}  // namespace oarlock::train
