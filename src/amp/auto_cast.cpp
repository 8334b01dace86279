// Chooses the 16-bit ops and gives them their precision, which their gradients inherit. Only their
// weights get casts: the compiler decides which activations are rounded, since that depends on what
// it keeps for backward. So every variable keeps its dtype, its gradient and its stop_gradient.

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "amp/config.h"
#include "ir/edit.h"
#include "ops/cross_entropy.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/precision.h"

namespace oarlock::amp {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

/// Where a float32 value comes from. A node's inputs count as the last of these among them.
enum class Origin : std::uint8_t {
  /// A feed, a weight or a constant, or an op that had no reason to be 16-bit.
  neutral,
  half,
  /// An op that needs float32's range or precision, which what follows it must not lose.
  precise,
};

struct Lists {
  explicit Lists(const Config& config)
      : white(ops_named(config.custom_white_list)), black(ops_named(config.custom_black_list)) {}

  OpSet white;
  OpSet black;
  OpSet products = ops_named({"matmul", "conv", "conv_grad_input", "attention", "lstm", "gru"});
  OpSet precise = ops_named({"sum", "max", "min", "cumsum", "exp", "log", "log1p", "pow", "sqrt",
                             "rsqrt", "cross_entropy", "linear_cross_entropy"});
  /// They are float32 whatever the lists say, and hand on the origin of their first input.
  OpSet norms = ops_named({"batch_norm", "layer_norm"});
  /// The same, unless the white list has them. A gather would convert a table to read a few rows.
  OpSet transparent = ops_named({"softmax", "gather"});
};

class AutoCast {
 public:
  AutoCast(Graph& graph, const Config& config)
      : graph_(graph),
        config_(config),
        lists_(config),
        origins_(graph.values.size()),
        feeds_product_(graph.values.size()),
        is_logit_(graph.values.size()) {}

  void run() {
    find_what_feeds_products();
    if (config_.level == Level::O1 && config_.dtype == bfloat16) find_logits();
    std::vector<bool> chosen;
    for (const Node& node : graph_.nodes) {
      chosen.push_back(is_convertible(node) && should_convert(node));
      const bool half = chosen.back() || ops::precision_of(node) != float32;
      for (const ValueId output : node.outputs)
        origins_[output] = half ? Origin::half : origin_of_float32(node);
    }
    ops::rebuild(graph_, [&](Node node, ir::NodeId id) {
      if (chosen[id]) convert(node);
      graph_.append(std::move(node));
    });
  }

 private:
  // What follows the last product is the output and the loss.
  void find_what_feeds_products() {
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      if (node->role != Role::forward) continue;
      if (!lists_.products.contains(node->op) && !feeds_product(*node)) continue;
      for (const ValueId input : node->inputs) feeds_product_[input] = true;
    }
  }

  // Cross-entropy takes the exponential of its logits, which turns their absolute error into a
  // relative one. A language model's head would cause most of the gradient's error. Only O1
  // in bfloat16 rounds no weight, so only there does a program without the loss still agree.
  void find_logits() {
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (node.role != Role::forward || node.outputs.empty()) continue;
      if (node.is(ops::kCrossEntropy)) is_logit_[node.inputs[0]] = true;
      if (!is_logit_[node.output()] || lists_.products.contains(node.op)) continue;
      for (const ValueId input : node.inputs) is_logit_[input] = !feeds_product_[input];
    }
  }

  bool feeds_product(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](ValueId value) { return feeds_product_[value]; });
  }

  bool is_float32(ValueId value) const { return graph_.type(value).dtype == float32; }

  bool is_convertible(const Node& node) const {
    if (node.role != Role::forward || node.slot || node.outputs.empty() ||
        node.op->has(ir::kView) || node.is(ops::kCast) || node.is(ops::kWeightCast) ||
        ops::precision_of(node) != float32 || lists_.norms.contains(node.op)) {
      return false;
    }
    return std::ranges::any_of(node.inputs, [&](ValueId value) { return is_float32(value); });
  }

  bool is_black(const Node& node) const {
    const auto is_named = [&](ValueId value) {
      return std::ranges::count(config_.custom_black_varnames, graph_.values[value].name) > 0;
    };
    return lists_.black.contains(node.op) || std::ranges::any_of(node.inputs, is_named) ||
           std::ranges::any_of(node.outputs, is_named);
  }

  Origin origin_of_inputs(const Node& node) const {
    Origin origin = Origin::neutral;
    for (const ValueId input : node.inputs) {
      if (is_float32(input)) origin = std::max(origin, origins_[input]);
    }
    return origin;
  }

  bool should_convert(const Node& node) const {
    if (is_black(node)) return false;
    if (lists_.white.contains(node.op)) return true;
    if (node.is(ops::kMatmul) && is_logit_[node.output()]) return false;
    if (lists_.products.contains(node.op)) return true;
    if (lists_.precise.contains(node.op) || lists_.transparent.contains(node.op)) return false;
    const Origin origin = origin_of_inputs(node);
    // Arithmetic on feeds alone, such as a mask of -1e9 or a table of positions, is left as it is.
    return feeds_product(node) &&
           (origin == Origin::half || (origin == Origin::neutral && is_from_weights(node)));
  }

  bool is_from_weights(const Node& node) const {
    return config_.level == Level::O2 && std::ranges::any_of(node.inputs, [&](ValueId input) {
             return ops::is_weight(graph_, input);
           });
  }

  Origin origin_of_float32(const Node& node) const {
    if (node.inputs.empty()) return Origin::neutral;
    if (is_black(node) || lists_.precise.contains(node.op)) return Origin::precise;
    if (!lists_.norms.contains(node.op) && !lists_.transparent.contains(node.op)) {
      return origin_of_inputs(node);
    }
    return config_.level == Level::O2 ? Origin::half : Origin::precise;
  }

  void convert(Node& node) {
    ops::set_precision(node, config_.dtype);
    if (config_.level == Level::O2) node.attrs.set({ops::kNarrowsAll, true});
    for (ValueId& input : node.inputs) {
      if (is_float32(input) && ops::is_weight(graph_, input)) input = rounded(input, node);
    }
  }

  ValueId rounded(ValueId weight, const Node& reader) {
    const auto [entry, is_new] = rounded_.try_emplace(weight);
    if (!is_new) return entry->second;
    const ValueId narrow = append_cast(weight, config_.dtype, reader);
    return entry->second = append_cast(narrow, float32, reader);
  }

  ValueId append_cast(ValueId value, DType to, const Node& reader) {
    const ValueId result = ops::add_twin(graph_, value, to);
    Node cast = ops::cast_node(value, result, to, reader);
    cast.op = &ops::kWeightCast;
    if (is_half(to) && config_.level == Level::O2) cast.attrs.set({"stored", true});
    graph_.append(std::move(cast));
    return result;
  }

  Graph& graph_;
  const Config& config_;
  Lists lists_;
  std::vector<Origin> origins_;
  std::vector<bool> feeds_product_;
  std::vector<bool> is_logit_;
  std::unordered_map<ValueId, ValueId> rounded_;
};

}  // namespace

void auto_cast(const Program& program, const Config& config) {
  check(config);
  if (config.level == Level::O0) return;
  Graph& graph = ir::Access::graph(program);
  const std::lock_guard lock(graph.mutex);
  ir::unfuse_all(graph);
  AutoCast(graph, config).run();
}

}  // namespace oarlock::amp
