#pragma once

#include "runtime/inference.h"
#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// The values of an inference plan that depend on neither feeds nor sizes. They are computed and
/// packed while planning, once for all the model's plans.
class FixedValues {
 public:
  /// Without `inference` no value is fixed.
  FixedValues(Inference* inference, const ir::Graph& graph, Draft& draft, const Backend& backend);

  /// Whether the node, with its sizes `bound`, reads only fixed values and no symbolic size.
  bool determine(const ir::Node& symbolic, const ir::Node& bound) const;
  /// Takes note of the outputs of such a node, if they lie in constants.
  void add(const ir::Node& node, const std::vector<View>& views);
  /// Whether the value is fixed, and small enough to keep in another layout.
  bool can_rearrange(ir::ValueId value, const View& view) const;
  bool can_pack(ir::ValueId value, const View& view) const;
  /// For a node that fixed values `determine`.
  bool should_fold(const std::vector<View>& inputs, const std::vector<TensorDesc>& outputs);

  /// The one tensor that all plans use for this scalar.
  Tensor intern(const Tensor& scalar);
  /// Runs the step, unless a plan has already run one of this `meaning` on the same inputs. Its
  /// outputs become constants.
  void compute(const Step& step, const std::string& meaning);
  /// Gives the kernel the packed forms of its inputs in their place.
  void pack(Step& step);

  void report() const;

 private:
  std::string key_of(const View& view) const;

  Inference* inference_;
  Draft& draft_;
  const Backend& backend_;
  const ir::Graph& graph_;
  std::vector<bool> fixed_;
  PassReport folding_{.name = "constant_folding_pass"};
  PassReport packing_{.name = "prepack_weights_pass"};
};

}  // namespace oarlock::runtime
