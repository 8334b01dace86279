#include "fine_tune/scores.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <random>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/ints.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "oarlock/executor.h"
#include "oarlock/ops.h"
#include "oarlock/out_of_memory.h"
#include "ops/activation.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/softmax.h"

namespace oarlock::fine_tune {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// How far rounding may take a probability beyond 0 or 1.
constexpr double kRounding = 1e-4;
/// How far a sum may be from 1. Clipping each of many classes away from 0 adds up.
constexpr double kClipping = 0.02;

/// The ops between a graph's last layers and one of its values.
class Tail {
 public:
  explicit Tail(const Variable& output)
      : graph_(ir::Access::graph(output)), output_(ir::Access::id(output)) {
    for (const ir::Node& node : graph_.nodes) {
      for (const ir::ValueId id : node.outputs) origins_[id] = origin_of(node);
    }
    std::vector<bool> needed(graph_.values.size());
    needed[output_] = true;
    for (const ir::Node& node : std::views::reverse(graph_.nodes)) {
      if (std::ranges::none_of(node.outputs, [&](ir::ValueId id) { return needed[id]; })) continue;
      nodes_.push_back(&node);
      if (is_layer(node)) continue;
      for (const ir::ValueId id : node.inputs) needed[id] = true;
    }
    std::ranges::reverse(nodes_);
  }

  /// Whether it only rearranges and shifts a layer's result. That takes no trial to judge.
  bool is_linear() const {
    return std::ranges::all_of(nodes_, [&](const ir::Node* node) {
      if (is_layer(*node) || !origins_[node->output()].input) return true;
      return node->op->has(ir::kView) || node->is(ir::kIdentity) || node->is(ops::kAdd);
    });
  }

  /// Whether an op squeezes numbers into a range. Unit vectors lie within one without that.
  bool squashes() const {
    return std::ranges::any_of(nodes_, [](const ir::Node* node) {
      if (node->is(ops::kClip)) return std::isfinite(node->attrs.number("high"));
      return node->is(ops::kSigmoid) || node->is(ops::kSoftmax) || node->is(ops::kExp) ||
             node->is(ops::kTanh) || node->is(ops::kErf) || node->is(ops::kMinimum);
    });
  }

  /// Adds it to the current program, with a feed in place of each layer. The batch size is 2, and
  /// each other free size is `length`. Undefined if that is too short.
  Variable build(std::int64_t length, Variables& feeds) const {
    const std::set<std::string> batch = batch_symbols();
    const auto fixed = [&](const Dim& size) {
      return size.substitute(
          [&](const std::string& name) { return batch.contains(name) ? 2 : length; });
    };
    std::map<ir::ValueId, Variable> built;
    for (const ir::Node* node : nodes_) {
      Variables results;
      if (is_layer(*node)) {
        for (const ir::ValueId id : node->outputs) {
          Shape shape = graph_.type(id).shape;
          for (Dim& size : shape) {
            if (!size.is_known() && fixed(size).value() < 2) return {};
            size = fixed(size);
          }
          results.push_back(data(fmt::format("layer_{}", id), shape, graph_.type(id).dtype));
          feeds.push_back(results.back());
        }
      } else if (node->is(ir::kRead)) {
        results = {ir::read_slot(node->slot)};
      } else {
        Variables operands;
        for (const ir::ValueId id : node->inputs) operands.push_back(built.at(id));
        results = ir::emit_all(*node->op, operands, node->attrs.map_dims(fixed));
      }
      for (std::size_t i = 0; i < results.size(); ++i) built[node->outputs[i]] = results[i];
    }
    return built.at(output_);
  }

 private:
  /// What a value depends on.
  struct Origin {
    bool input = false;
    bool weight = false;
    /// Its elements are those of softmaxes.
    bool softmax = false;
  };

  Origin origin_of(const ir::Node& node) const {
    Origin origin{.input = node.is(ir::kInput), .weight = node.is(ir::kRead)};
    for (const ir::ValueId id : node.inputs) {
      origin.input |= origins_[id].input;
      origin.weight |= origins_[id].weight;
    }
    const auto is_softmax = [&](ir::ValueId id) { return origins_[id].softmax; };
    const bool moves = node.op->has(ir::kView) || node.is(ir::kIdentity) || node.is(ops::kCast) ||
                       node.is(ops::kConcat);
    origin.softmax =
        node.is(ops::kSoftmax) || (moves && std::ranges::all_of(node.inputs, is_softmax));
    return origin;
  }

  /// An input, or an op such as a product or a convolution that combines data with a weight. One
  /// that takes a softmax may only mix or regroup its probabilities, so the trial runs it.
  bool is_layer(const ir::Node& node) const {
    const auto is_weight = [&](ir::ValueId id) {
      return origins_[id].weight && !origins_[id].input;
    };
    const auto is_features = [&](ir::ValueId id) {
      return origins_[id].input && !origins_[id].softmax;
    };
    return node.is(ir::kInput) ||
           (!node.op->has(ir::kElementwise) && std::ranges::any_of(node.inputs, is_features) &&
            std::ranges::any_of(node.inputs, is_weight));
  }

  std::set<std::string> batch_symbols() const {
    std::set<std::string> names;
    for (const ir::Node& node : graph_.nodes) {
      if (!node.is(ir::kInput)) continue;
      const Shape& shape = graph_.type(node.output()).shape;
      if (!shape.empty()) names.insert(shape.front().symbol_name());
    }
    return names;
  }

  const ir::Graph& graph_;
  ir::ValueId output_;
  std::vector<Origin> origins_{graph_.values.size()};
  std::vector<const ir::Node*> nodes_;
};

/// The least and the greatest of some numbers. NaN, which an overflow leaves, does not count.
struct Range {
  double low = kInfinity;
  double high = -kInfinity;

  void add(double x) {
    low = std::fmin(low, x);
    high = std::fmax(high, x);
  }
  /// Any sum of many normalised features is nearly fixed, so only one near 1 may vary at all.
  bool is_fixed() const {
    if (low > high || !std::isfinite(high)) return false;
    return high - low <= kRounding * low || (low >= 1 - kClipping && high <= 1 + kClipping);
  }
};

/// What the trials have shown of a value.
class Tally {
 public:
  /// Adds the ops that `add` needs the results of.
  Tally(const Variable& x, FetchList& fetches) : first_(fetches.size()), shape_(x.shape()) {
    fetches.emplace_back(x);
    fetches.emplace_back(sum(x));
    for (std::int64_t axis = 1; axis < x.rank(); ++axis) fetches.emplace_back(sum(x, {axis}));
    sums_.resize(fetches.size() - first_ - 1);
  }

  void add(const std::vector<Tensor>& results) {
    for (const float x : results[first_].span<const float>()) elements_.add(x);
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      // A row that is masked, or whose exponentials all underflow, is zero.
      for (const float x : results[first_ + 1 + i].span<const float>()) {
        if (x != 0) sums_[i].add(x);
      }
    }
  }

  /// None if they are no probabilities.
  std::optional<Scores> verdict(Scores::Scale scale) const {
    if (elements_.low < -kRounding || elements_.low >= elements_.high) return {};
    Scores scores{.scale = scale};
    for (std::int64_t axis = 0; axis < std::ssize(sums_); ++axis) {
      if (!sums_[axis].is_fixed() || (axis > 0 && shape_[axis] == 1)) continue;
      scores.exclusive = true;
      if (axis > 0) scores.class_axis = axis;
    }
    // Only the shares of a row, such as percentages, may exceed 1.
    const bool are_shares = scale == Scores::Scale::probabilities && scores.class_axis;
    if (!are_shares && elements_.high > 1 + kRounding) return {};
    return scores;
  }

 private:
  std::size_t first_;
  Shape shape_;
  Range elements_;
  /// Of all elements, and then along each axis but the first.
  std::vector<Range> sums_;
};

/// Floats around `centre`. Ids and masks are ones.
Feed random_feed(const Variables& feeds, float centre, std::minstd_rand& engine) {
  std::uniform_real_distribution<float> spread(-1, 3);
  Feed feed;
  for (const Variable& input : feeds) {
    Tensor value = Tensor::full(ir::to_ints(input.shape()), 1);
    if (is_floating(input.dtype())) {
      for (float& x : value.span<float>()) x = centre * spread(engine);
    }
    feed[input.name()] = value.converted(input.dtype());
  }
  return feed;
}

/// None if the tail does not run at this length.
std::optional<Scores> try_out(const Tail& tail, std::int64_t length) {
  const Program program;
  const ProgramGuard guard(program, Program());
  Variables feeds;
  const Variable built = tail.build(length, feeds);
  if (!built.defined()) return {};
  const Variable output = cast(built, float32);
  FetchList fetches;
  Tally plain(output, fetches);
  Tally exponential(exp(output), fetches);

  const Executor executor(CPUPlace(1));
  std::minstd_rand engine;
  // A small output needs many trials, so that none stays within bounds by chance.
  const std::int64_t size = std::max<std::int64_t>(element_count(output.shape()).value(), 1);
  for (std::int64_t seen = 0; seen < 64; seen += size) {
    for (const float centre : {2.0F, -2.0F, 1e6F, -1e6F}) {
      const std::vector<Tensor> results =
          executor.run(program, random_feed(feeds, centre, engine), fetches, Scope());
      plain.add(results);
      exponential.add(results);
    }
  }
  if (const auto scores = plain.verdict(Scores::Scale::probabilities)) return scores;
  return exponential.verdict(Scores::Scale::log_probabilities).value_or(Scores{});
}

/// For a tail that takes no trial values, such as one that needs real indices: by its last op.
Scores named_scores(const Variable& output) {
  const ir::Graph& graph = ir::Access::graph(output);
  const ir::Node* node = graph.producer(ir::Access::id(output));
  while (node->op->has(ir::kView) || node->is(ir::kIdentity))
    node = graph.producer(node->inputs[0]);
  const bool exclusive = node->is(ops::kSoftmax) && !node->attrs.flag("log");
  if (!exclusive && !node->is(ops::kSigmoid)) return {};
  return {.scale = Scores::Scale::probabilities, .exclusive = exclusive};
}

}  // namespace

std::string Scores::activation() const {
  if (scale == Scale::logits) return "";
  return std::string(scale == Scale::log_probabilities ? "Log" : "") +
         (exclusive ? "Softmax" : "Sigmoid");
}

Scores scores_of(const Variable& output) {
  if (!is_floating(output.dtype())) return {};
  const Tail tail(output);
  if (tail.is_linear()) return {};
  // Convolutions and poolings may need a certain length.
  for (const std::int64_t length : {2, 32, 224, 512}) {
    try {
      const std::optional<Scores> scores = try_out(tail, length);
      if (scores) return scores->exclusive || tail.squashes() ? *scores : Scores{};
    } catch (const InternalError&) {
      throw;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      continue;
    }
  }
  return named_scores(output);
}

}  // namespace oarlock::fine_tune
