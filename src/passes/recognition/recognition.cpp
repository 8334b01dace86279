#include "passes/recognition/recognition.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "autodiff/backpropagate.h"
#include "ir/builder.h"
#include "ir/substitute.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/precision.h"

namespace oarlock::passes {
namespace {

using ir::GradientRecord;
using ir::Graph;
using ir::kNone;
using ir::Node;
using ir::NodeId;
using ir::ValueId;
using ir::ValueIds;

// Bounds the search through the sum that autodiff made of a value's contributions.
constexpr std::size_t kMostForeignTerms = 64;

// The records of one backward pass through a region, in the order they were made.
using Visit = std::vector<std::pair<NodeId, const GradientRecord*>>;

const GradientRecord* record_of(const Visit& visit, NodeId member) {
  const auto found = std::ranges::find(visit, member, &Visit::value_type::first);
  return found == visit.end() ? nullptr : found->second;
}

// A value that is the sum of some given terms and of `foreign`.
struct Sum {
  ValueId total = kNone;
  ValueIds foreign;
  std::vector<NodeId> adds;
};

// Autodiff sums from the left: ((a + b) + c) + d.
std::optional<Sum> as_sum(const Graph& graph, ValueId total, ValueIds terms) {
  Sum sum{.total = total};
  ValueId rest = total;
  while (!terms.empty()) {
    if (terms.size() == 1 && terms.front() == rest) return sum;
    const Node* add = graph.producer(rest);
    if (add == nullptr || !add->is(ops::kAdd) || sum.foreign.size() > kMostForeignTerms)
      return std::nullopt;
    if (add->inputs[1] == terms.back()) {
      terms.pop_back();
    } else {
      sum.foreign.push_back(add->inputs[1]);
    }
    sum.adds.push_back(graph.values[rest].producer);
    rest = add->inputs[0];
  }
  sum.foreign.push_back(rest);
  return sum;
}

// One backward pass to derive again: the result's gradient, and where each input's goes.
struct Derivation {
  ValueId seed = kNone;
  std::map<ValueId, Sum> sums;
};

struct Replacement {
  Region region;
  std::vector<Derivation> derivations;
};

// What is looked up for each region.
struct Index {
  explicit Index(const Graph& graph) : readers(graph), superseded(ir::superseded_values(graph)) {
    for (const GradientRecord& record : graph.gradient_records)
      records[record.forward].push_back(&record);
    for (const Node& node : graph.nodes) {
      if (records.contains(node.serial)) differentiated_twice.insert(node.origin);
    }
  }

  ir::Readers readers;
  autodiff::ValueSet superseded;
  std::unordered_map<std::uint64_t, std::vector<const GradientRecord*>> records;
  std::unordered_set<std::uint64_t> differentiated_twice;
};

// Decides whether one region can be replaced.
class Inspection {
 public:
  Inspection(const Graph& graph, const Index& index, const Region& region)
      : graph_(graph), index_(index), region_(region), root_(region.members.back()) {
    for (const NodeId id : region.members) {
      serials_.insert(graph.nodes[id].serial);
      own_nodes_.insert(id);
      if (id != root_) inner_values_.push_back(graph.nodes[id].output());
    }
    replaced_.insert(graph.nodes[root_].output());
  }

  /// The reason not to replace it, or null.
  const char* objection() {
    if (!has_plain_operands()) return "one value plays two parts in it";
    const bool whole = std::ranges::all_of(visits(), [&](const Visit& at) { return trace(at); });
    if (whole && dies()) return nullptr;
    if (std::ranges::any_of(serials_, [&](std::uint64_t serial) {
          return index_.differentiated_twice.contains(serial);
        })) {
      return "its gradient is differentiated again";
    }
    if (!whole) return "a gradient starts, stops or is already fused inside it";
    return learns_more_ ? "a mask or a constant in it needs a gradient"
                        : "an intermediate value or its gradient is needed outside";
  }

  std::vector<Derivation> take_derivations() { return std::move(derivations_); }

 private:
  bool is_inner(ValueId value) const {
    return std::ranges::binary_search(region_.members, graph_.values[value].producer);
  }

  bool is_input(ValueId value) const {
    return std::ranges::find(region_.inputs, value) != region_.inputs.end();
  }

  bool has_plain_operands() const {
    return std::ranges::none_of(region_.inputs, [&](ValueId value) { return is_inner(value); }) &&
           std::ranges::none_of(region_.constants,
                                [&](ValueId value) { return is_inner(value) || is_input(value); });
  }

  // A wrong split between two passes cannot get through `trace`, which checks each sum.
  std::vector<Visit> visits() const {
    std::map<const GradientRecord*, NodeId> in_order;
    for (const NodeId id : region_.members) {
      const auto found = index_.records.find(graph_.nodes[id].serial);
      if (found == index_.records.end()) continue;
      for (const GradientRecord* record : found->second) in_order[record] = id;
    }
    std::vector<Visit> result;
    for (const auto& [record, id] : in_order) {
      if (result.empty() || id == root_ || record_of(result.back(), id) != nullptr)
        result.emplace_back();
      result.back().emplace_back(id, record);
    }
    return result;
  }

  bool exists(ValueId value) const { return value != kNone && graph_.producer(value) != nullptr; }

  std::map<ValueId, ValueIds> contributions(const Visit& visit) const {
    std::map<ValueId, ValueIds> terms;
    for (const auto& [id, record] : visit) {
      for (std::size_t i = 0; i < record->input_gradients.size(); ++i) {
        if (record->input_gradients[i] != kNone)
          terms[graph_.nodes[id].inputs[i]].push_back(record->input_gradients[i]);
      }
    }
    return terms;
  }

  // Adds the pass's derivation. False if the composite's gradient might differ from it.
  bool trace(const Visit& visit) {
    const GradientRecord* last = record_of(visit, root_);
    Derivation derivation{.seed = last == nullptr ? kNone : last->output_gradients.front()};
    const std::map<ValueId, ValueIds> terms = contributions(visit);
    std::set<ValueId> active;
    for (const auto& [value, parts] : terms) {
      if (std::ranges::none_of(parts, [&](ValueId part) { return exists(part); })) continue;
      if (is_inner(value)) {
        std::ranges::remove_copy(parts, std::back_inserter(inner_values_), derivation.seed);
      } else if (!is_input(value)) {
        learns_more_ = true;
      } else if (parts != ValueIds{derivation.seed}) {
        const std::optional<Sum> sum = find_sum(parts);
        if (!sum) return false;
        own_nodes_.insert(sum->adds.begin(), sum->adds.end());
        replaced_.insert(sum->total);
        derivation.sums[value] = *sum;
        active.insert(value);
      }
    }
    if (active.empty()) return true;
    derivations_.push_back(derivation);
    return exists(derivation.seed) && flows_whole(visit, terms, active);
  }

  // The first value that holds all the terms.
  std::optional<Sum> find_sum(const ValueIds& terms) const {
    if (terms.size() == 1) {
      if (!graph_.producer(terms.front())->body.empty()) return std::nullopt;
      return Sum{.total = terms.front()};
    }
    for (const NodeId id : index_.readers.of(terms.back())) {
      const Node& node = graph_.nodes[id];
      if (!node.is(ops::kAdd) || node.inputs[1] != terms.back()) continue;
      if (std::optional<Sum> sum = as_sum(graph_, node.output(), terms)) return sum;
    }
    return std::nullopt;
  }

  // Whether the gradient took every path from the result to the active inputs, and no other.
  bool flows_whole(const Visit& visit, const std::map<ValueId, ValueIds>& terms,
                   std::set<ValueId> active) {
    for (const NodeId id : region_.members) {
      const Node& node = graph_.nodes[id];
      if (!is_floating(graph_.type(node.output()).dtype)) continue;
      const GradientRecord* record = record_of(visit, id);
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (!active.contains(node.inputs[i])) continue;
        if (record == nullptr || record->input_gradients[i] == kNone) return false;
        active.insert(node.output());
      }
      if (id == root_ || !active.contains(node.output())) continue;
      if (!terms.contains(node.output())) return false;
      const auto sum = as_sum(graph_, record->output_gradients.front(), terms.at(node.output()));
      if (!sum || !sum->foreign.empty()) return false;
      own_nodes_.insert(sum->adds.begin(), sum->adds.end());
    }
    return true;
  }

  // Whether the old nodes lose all their readers. If not, the composite would only add work.
  bool dies() const {
    ValueIds pending = inner_values_;
    std::set<NodeId> seen;
    while (!pending.empty()) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (replaced_.contains(value)) continue;
      for (const NodeId id : index_.readers.of(value)) {
        const Node& node = graph_.nodes[id];
        const bool names_a_gradient = node.is(ir::kIdentity) && node.role == Role::backward;
        const bool own = own_nodes_.contains(id) || serials_.contains(node.origin);
        if (node.op->has(ir::kEffect) || !(own || names_a_gradient)) return false;
        if (seen.insert(id).second)
          pending.insert(pending.end(), node.outputs.begin(), node.outputs.end());
      }
    }
    return true;
  }

  const Graph& graph_;
  const Index& index_;
  const Region& region_;
  NodeId root_;
  std::set<std::uint64_t> serials_;
  std::set<NodeId> own_nodes_;
  ValueIds inner_values_;
  std::set<ValueId> replaced_;
  std::vector<Derivation> derivations_;
  bool learns_more_ = false;
};

std::optional<Replacement> choose(const Context& pass, const Index& index, Alternatives regions) {
  const char* objection = nullptr;
  for (Region& region : regions) {
    const std::set<NodeId> members(region.members.begin(), region.members.end());
    region.members.assign(members.begin(), members.end());
    if (index.superseded.contains(pass.graph.nodes[region.members.back()].output())) return {};
    Inspection inspection(pass.graph, index, region);
    objection = inspection.objection();
    if (objection == nullptr) return Replacement{region, inspection.take_derivations()};
  }
  if (objection != nullptr) pass.decline(objection);
  return {};
}

void derive(Graph& graph, const std::vector<NodeId>& composite, ValueId result,
            const Derivation& derivation) {
  autodiff::Problem problem{.nodes = composite,
                            .seeds = {{result, ir::Access::variable(graph, derivation.seed)}}};
  for (const auto& [input, sum] : derivation.sums) problem.sources.insert(input);
  const autodiff::Gradients gradients = autodiff::backpropagate(graph, problem);
  for (const auto& [input, sum] : derivation.sums) {
    const ir::BuildScope scope(graph, *graph.producer(sum.total));
    Variables terms = ir::Access::variables(graph, {sum.foreign.rbegin(), sum.foreign.rend()});
    terms.push_back(gradients.at(input));
    ir::substitute(graph, sum.total, ir::Access::id(add_n(terms)));
  }
}

// What the region's products agree on, or else float32.
DType precision_of(const Graph& graph, const Region& region) {
  std::set<DType> found;
  for (const NodeId id : region.members) {
    if (ops::is_product(graph.nodes[id])) found.insert(ops::precision_of(graph.nodes[id]));
  }
  return found.size() == 1 ? *found.begin() : float32;
}

void replace(Graph& graph, const Replacement& replacement) {
  const Node& root = graph.nodes[replacement.region.members.back()];
  const ir::BuildScope scope(graph, root);
  const NodeId first = graph.node_count();
  const ValueId result = ir::Access::id(replacement.region.build());
  ops::set_product_precisions(graph, first, precision_of(graph, replacement.region));
  const std::vector<NodeId> composite = autodiff::nodes_from(graph, first);
  for (const Derivation& derivation : replacement.derivations)
    derive(graph, composite, result, derivation);
  ir::substitute(graph, root.output(), result);
}

// All are chosen before any is made, while the index is true.
std::vector<Replacement> choose_all(const Context& pass,
                                    FunctionRef<Alternatives(const ir::Readers&, NodeId)> match) {
  const Index index(pass.graph);
  std::vector<Replacement> replacements;
  for (NodeId id = 0; id < pass.graph.node_count(); ++id) {
    if (pass.graph.nodes[id].role != Role::forward) continue;
    if (auto chosen = choose(pass, index, match(index.readers, id)))
      replacements.push_back(*std::move(chosen));
  }
  return replacements;
}

}  // namespace

void recognize(const Context& pass, FunctionRef<Alternatives(const ir::Readers&, NodeId)> match) {
  for (const Replacement& replacement : choose_all(pass, match)) {
    replace(pass.graph, replacement);
    pass.rewrote();
  }
}

const Node* written_as(const Graph& graph, ValueId value, const ir::OpDef& op) {
  const Node* node = graph.producer(value);
  return node->is(op) && node->role == Role::forward ? node : nullptr;
}

}  // namespace oarlock::passes
