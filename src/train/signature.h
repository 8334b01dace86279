#pragma once

#include <string>
#include <vector>

#include "oarlock/model.h"

namespace oarlock::train {

struct Batch {
  std::vector<Tensor> inputs;
  std::vector<Tensor> labels;
  /// This rank has no samples in this step, and the tensors only show the other sizes.
  bool idle = false;

  std::int64_t samples() const;
};

/// Whether a size in a spec is left open.
bool is_free(const Dim& size);

/// The specs of a model's inputs, or of its labels. They are declared, or inferred from the
/// batches.
class Signature {
 public:
  /// `noun` names the fields that have no name, and all of them in messages.
  Signature(std::string noun, std::vector<InputSpec> specs);

  bool declared() const { return declared_; }
  /// Whether the specs were declared, or a batch has been seen.
  bool known() const { return known_; }
  const std::vector<InputSpec>& specs() const { return specs_; }

  /// Widens inferred specs to fit these fields too, and returns whether that changed them. A stray
  /// float64 array must not promote a whole network, so it is taken as `precision`.
  bool infer_from(const std::vector<Tensor>& fields, DType precision = float32);
  /// Returns float64 if any spec has that dtype, and otherwise float32.
  DType precision() const;
  /// Widens inferred specs to fit what any rank has seen. All ranks must call it.
  void merge_across_ranks();
  /// Adds the feeds to the current program.
  Variables declare() const;
  /// Adds the fields to `feed`, in the dtypes of the specs. If `idle`, they are fed with no rows.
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
