#pragma once

#include <map>
#include <string>

#include "onnx/import/graph.h"

namespace oarlock::onnx {

/// What the nodes use a value for, looking through those that only rearrange it. A value has a set
/// of these, which is empty if no gradient reaches it.
namespace role {
enum : unsigned {
  /// The weight or the bias of a product, a convolution, a norm or a recurrent layer.
  layer = 1U << 0U,
  /// A batch norm's mean or variance.
  statistic = 1U << 1U,
  /// It shifts or scales an input on its way to the first layer.
  input_scaling = 1U << 2U,
  /// An exponent, a bound, or the frequencies that positions are multiplied by.
  setting = 1U << 3U,
  first_state = 1U << 4U,
  /// Under a sine or a cosine.
  angle = 1U << 5U,
  /// Anything else.
  operand = 1U << 6U,

  // These tell more about a use of the above.
  /// Added to a product or a convolution, as a bias is, but also a mask.
  after_product = 1U << 7U,
  /// The scale or the shift of a norm that is written out.
  after_norm = 1U << 8U,
  /// Multiplied with the result of a softmax.
  after_softmax = 1U << 9U,
  /// Its rows are looked up.
  table = 1U << 10U,
  /// One choice of a Where whose other is a mere number, as in the making of a mask.
  beside_number = 1U << 11U,
  /// An Expand repeats it.
  repeated = 1U << 12U,
  /// The second operand of a MatMul.
  right_factor = 1U << 13U,
  /// It shifts or scales the result of a last layer that has a bias of its own.
  output_scaling = 1U << 14U,
  /// The weight or the bias of a convolution that only scales and shifts each colour.
  colour_scaling = 1U << 15U,
};
}  // namespace role

class Roles {
 public:
  explicit Roles(const Graph& graph);

  unsigned of(const std::string& name) const;

 private:
  void follow(const Node& node);
  void follow_inputs(const Node& node);
  void follow_outputs(const Node& node);
  void assign_roles(const Node& node);
  bool is_number(const std::string& name) const;
  bool scales_input(const Node& node, std::size_t i) const;
  bool is_frequency(const Node& node, std::size_t i) const;
  unsigned onward(const Node& node) const;
  unsigned details(const Node& node, std::size_t i) const;
  unsigned role_at(const Node& node, std::size_t i) const;

  std::map<std::string, unsigned> roles_;
  /// The results of nodes other than Constant.
  NameSet computed_;
  /// What depends on the numbers in an input.
  NameSet data_;
  /// What follows from float inputs or stored arrays, and not just from ids, shapes and numbers.
  NameSet signals_;
  /// The inputs, as long as they are only rearranged, and changed number by number.
  NameSet samples_;
  /// Those of them that have been shifted.
  NameSet shifted_;
  /// Those that have then been divided by an array, after which a product is a learnt gain.
  NameSet standardised_;
  /// The results of a product and its bias, as long as they are only shifted and scaled.
  NameSet biased_;
  /// What is only shifted and scaled on its way to an output.
  NameSet before_output_;
  /// The kernels that only scale each of three channels.
  NameSet diagonals_;
  NameSet scalars_;
  NameSet products_;
  NameSet norms_;
  NameSet scaled_norms_;
  NameSet probabilities_;
  /// What a layer with weights depends on.
  NameSet before_layer_;
};

}  // namespace oarlock::onnx
