// Packs the operands of all-reduces into buckets. A bucket's exchange starts when it is full, and
// is waited for when one of its results is first read. The sizes of shards play no part in this, so
// all replicas exchange in the same order.

#include <algorithm>
#include <compare>
#include <map>

#include "base/ints.h"
#include "ir/builder.h"
#include "ir/edit.h"
#include "ops/exchange.h"
#include "ops/movement.h"
#include "passes/sharding/sharding.h"

namespace oarlock::passes {
namespace {

using ir::kNone;
using ir::Node;
using ir::NodeId;
using ir::ValueId;

// Large enough that a network's latency does not count, and small enough to start early.
constexpr std::int64_t kBucketBytes = std::int64_t{4} << 20;
constexpr std::int64_t kNoRoot = -1;

class Buckets {
 public:
  explicit Buckets(const Context& pass)
      : pass_(pass),
        graph_(pass.graph),
        readers_(pass.graph),
        defined_(graph_.values.size()),
        waiting_for_(graph_.values.size()),
        bucket_of_(graph_.values.size(), kNone) {
    for (const Node& node : graph_.nodes) {
      if (!node.is(ops::kAllReduce)) continue;
      for (const ValueId input : node.inputs) waiting_for_[input].push_back(sums_.size());
      sums_.push_back({node, is_disposable(node.inputs[0]), is_urgent(node.output())});
    }
  }

  void run() {
    if (sums_.empty()) return;
    // The planner carries out writes and fetches last, so they need not hold anything up.
    std::vector<Node> last;
    const NodeId count = graph_.node_count();
    for (NodeId id = 0; id < count; ++id) {
      Node node = graph_.nodes[id];
      ir::erase(graph_, id);
      if (node.is(ir::kWrite) || node.is(ir::kFetch)) {
        last.push_back(std::move(node));
      } else if (!node.is(ops::kAllReduce)) {
        append(std::move(node));
      }
    }
    for (Node& node : last) append(std::move(node));
    ir::normalize(graph_);
  }

 private:
  struct Sum {
    Node node;
    /// Whether its operand may be summed where it lies.
    bool in_place = false;
    /// Whether forward or backward waits for it.
    bool urgent = false;
    bool enqueued = false;
  };

  /// What the sums in one bucket share.
  struct Kind {
    DType dtype = float32;
    std::int64_t root = kNoRoot;
    ValueId condition = kNone;
    bool urgent = false;

    auto operator<=>(const Kind&) const = default;
  };

  struct Bucket {
    Kind kind;
    std::int64_t bytes = 0;
    Variables terms;
    ir::ValueIds results;
    Variables in_flight;
  };

  bool is_disposable(ValueId value) const {
    for (; readers_.only(value) != kNone; value = graph_.producer(value)->inputs[0]) {
      if (!graph_.producer(value)->op->has(ir::kView)) return true;
      if (graph_.producer(value)->outputs.size() > 1) return false;
    }
    return false;
  }

  bool is_urgent(ValueId value) const {
    return std::ranges::any_of(readers_.of(value), [&](NodeId id) {
      const Node& reader = graph_.nodes[id];
      return reader.role != Role::optimize && !reader.op->has(ir::kEffect);
    });
  }

  void append(Node node) {
    for (const ValueId input : node.inputs) {
      if (!defined_[input]) finish(buckets_[bucket_of_[input]]);
    }
    const ir::ValueIds outputs = node.outputs;
    graph_.append(std::move(node));
    note_defined(outputs);
  }

  void note_defined(const ir::ValueIds& values) {
    for (const ValueId value : values) defined_[value] = true;
    for (const ValueId value : values) {
      for (const std::size_t index : waiting_for_[value]) enqueue_if_ready(sums_[index]);
    }
  }

  void enqueue_if_ready(Sum& sum) {
    const Node& node = sum.node;
    if (sum.enqueued || !std::ranges::all_of(node.inputs, [&](ValueId v) { return defined_[v]; }))
      return;
    sum.enqueued = true;
    const ir::Type type = graph_.type(node.output());
    const Kind kind{type.dtype, node.attrs.has("root") ? node.attrs.integer("root") : kNoRoot,
                    node.inputs.size() > 1 ? node.inputs[1] : kNone, sum.urgent};
    const auto [open, is_new] = open_.emplace(kind, std::ssize(buckets_));
    if (is_new) buckets_.push_back({kind});
    Bucket& bucket = buckets_[bucket_of_[node.output()] = open->second];

    const ir::BuildScope scope(graph_, node);
    const Variable term = ir::Access::variable(graph_, node.inputs[0]);
    bucket.terms.push_back(sum.in_place ? term : ir::emit(ops::kCopy, {term}));
    bucket.results.push_back(node.output());
    if (ir::is_known(type.shape)) {
      bucket.bytes +=
          element_count(ir::to_ints(type.shape)) * static_cast<std::int64_t>(size_of(type.dtype));
    }
    if (bucket.bytes >= kBucketBytes || !pass_.strategy.fuse_all_reduce_ops) start(bucket);
  }

  Variables with_condition(Variables operands, const Bucket& bucket) const {
    const ValueId condition = bucket.kind.condition;
    if (condition != kNone) operands.push_back(ir::Access::variable(graph_, condition));
    return operands;
  }

  static ir::Attrs attrs_of(const Bucket& bucket) {
    ir::Attrs attrs = {{"conditional", bucket.kind.condition != kNone}};
    if (bucket.kind.root != kNoRoot) attrs.set({"root", bucket.kind.root});
    return attrs;
  }

  void start(Bucket& bucket) {
    open_.erase(bucket.kind);
    const ir::BuildScope scope(graph_, Role::backward);
    const Variables block = ir::emit_all(ops::kCoalesce, bucket.terms);
    bucket.in_flight =
        ir::emit_all(ops::kStartExchange, with_condition(block, bucket), attrs_of(bucket));
    if (block.size() > 1) pass_.rewrote(std::ssize(block));
  }

  void finish(Bucket& bucket) {
    // The other open buckets start first, so that they are in flight during this wait.
    while (!open_.empty() && !bucket.kind.urgent) start(buckets_[open_.begin()->second]);
    if (bucket.in_flight.empty()) start(bucket);
    Node node;
    node.op = &ops::kFinishExchange;
    for (const Variable& input : with_condition(bucket.in_flight, bucket))
      node.inputs.push_back(ir::Access::id(input));
    node.outputs = bucket.results;
    node.attrs = attrs_of(bucket);
    node.role = Role::backward;
    graph_.append(std::move(node));
    note_defined(bucket.results);
  }

  const Context& pass_;
  ir::Graph& graph_;
  ir::Readers readers_;
  std::vector<Sum> sums_;
  std::deque<Bucket> buckets_;
  std::map<Kind, std::int64_t> open_;
  // For each value.
  std::vector<bool> defined_;
  std::vector<std::vector<std::size_t>> waiting_for_;
  Ints bucket_of_;
};

}  // namespace

void fuse_all_reduce(const Context& pass, Sharding& /*sharding*/) {
  pass.report.enabled = pass.strategy.fuse_all_reduce_ops;
  Buckets(pass).run();
}

}  // namespace oarlock::passes
