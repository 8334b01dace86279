#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "runtime/compilation.h"
#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// Takes the kernels whose results are the same in every step out of the step, and makes them the
/// draft's derivations. It works during lowering, when sizes are numbers, so it also catches
/// positions, masks and 1 / batch.
///
/// What depends on weights alone is shared by all plans, and may be about as large as those
/// weights. Each plan has its own copy of everything else, so little of that is kept. The weights
/// are a predictor's constants, or else the frozen parameters that the step does not write.
class ConstantFolder {
 public:
  ConstantFolder(const Compilation& compilation, const BuildStrategy& strategy, Draft& draft,
                 const Backend& backend);

  /// Call it for each node before that is lowered. `bound` is the node with its sizes as numbers.
  void visit(const ir::Node& symbolic, const ir::Node& bound);

  /// Whether the backend may pack this input of the node.
  bool may_pack(const ir::Node& node, ir::ValueId input, const View& view) const;
  /// Whether the kernel's packed inputs would take more memory than they are worth.
  bool packs_too_much(const ir::Node& node, const Kernel& kernel,
                      const std::vector<TensorDesc>& inputs) const;
  /// Gives the step's kernel the packed forms of its inputs in their place.
  void pack(Step& step);

  // Each of these moves the step among the derivations and returns true, or else leaves it alone.
  bool fold(const ir::Node& node, Step& step);
  /// For a copy of `value` into another layout.
  bool fold_copy(ir::ValueId value, Step& step);
  bool fold_stored_cast(Step& step);

  void report() const;

 private:
  struct Dependence {
    /// On a feed, or on state that is no frozen weight.
    bool on_step = false;
    bool on_sizes = false;
    bool on_weights = false;

    bool on_weights_alone() const { return on_weights && !on_step && !on_sizes; }
  };

  bool is_unchanging(const View& view) const;
  bool fits_beside(std::int64_t bytes, std::int64_t source_bytes) const;
  bool can_rearrange(ir::ValueId value, const View& view) const;
  bool is_worth_keeping(const Step& step, bool of_weights);
  void derive(Step& step, std::string meaning);
  std::string with_layouts(const std::string& meaning, const Step& step) const;

  const ir::Graph& graph_;
  Draft& draft_;
  const Backend& backend_;
  bool for_inference_;
  int replicas_;
  std::vector<Dependence> dependence_;
  /// For each value, whether it is to be computed straight into a fetch, a slot or a bucket.
  std::vector<bool> has_destination_;
  std::vector<bool> frozen_slots_;
  std::unordered_set<const ir::Slot*> frozen_;
  /// The indices whose check stays in the step. Their readers must not run before it.
  std::unordered_set<ir::ValueId> checked_in_step_;
  /// What is left for values that the plans do not share.
  std::int64_t budget_;
  /// The first result of each derivation, by its meaning and its sources.
  std::unordered_map<std::string, std::size_t> derived_;
  std::int64_t derived_bytes_ = 0;
  bool keeps_more_ = true;
  PassReport folding_{.name = "constant_folding_pass"};
  PassReport packing_{.name = "prepack_weights_pass"};
};

}  // namespace oarlock::runtime
