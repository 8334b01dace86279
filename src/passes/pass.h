#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "ir/graph.h"
#include "oarlock/build_strategy.h"
#include "oarlock/report.h"

namespace oarlock::passes {

/// Whether the backend has a kernel for a node of the graph.
using Supports = FunctionRef<bool(const ir::Graph&, const ir::Node&)>;

/// What a pass works with. The graph comes normalised, and is normalised again after a rewrite.
/// Fetches are `fetch` nodes, so a pass meets them as readers like any other.
struct Context {
  ir::Graph& graph;
  const BuildStrategy& strategy;
  Supports backend_supports;
  PassReport& report;

  bool supports(const ir::Node& node) const { return backend_supports(graph, node); }
  void rewrote(std::int64_t count = 1) const { report.rewrites += count; }
  /// Says why a candidate was left alone. Equal reasons are counted together, so name no value.
  void decline(std::string_view reason) const { ++report.declined[std::string(reason)]; }
};

// Each pass is in the file of its name.
void advance_run_counters(const Context& pass);
void check_indices(const Context& pass);
void coalesce_grad_tensor(const Context& pass);
void common_subexpressions(const Context& pass);
void dead_code(const Context& pass);
void decompose(const Context& pass);
void fuse_bn_act(const Context& pass);
void fuse_bn_add_act(const Context& pass);
void fuse_dot_product_attention(const Context& pass);
void fuse_elewise_add_act(const Context& pass);
void fuse_gemm_epilogue(const Context& pass);
void fuse_relu_depthwise_conv(const Context& pass);
void fuse_resunit(const Context& pass);
void fusion_group(const Context& pass);
void join_pads(const Context& pass);
void narrow_kept_values(const Context& pass);
void recognize_composites(const Context& pass);
void recompute_cheap_activations(const Context& pass);
void simplify(const Context& pass);
void unify_sizes(const Context& pass);
void widen_halves(const Context& pass);

/// The part of `simplify` that may come before recognition, since it leaves each gradient as
/// autodiff wrote it: it removes the identities that only give a forward value a second variable.
void drop_aliases(const Context& pass);

// For inference alone.
void delete_dropout(const Context& pass);
void fold_batch_norm(const Context& pass);
void fuse_conv_epilogue(const Context& pass);

// In fuse_optimizer_ops.cpp.
void fuse_adam_op(const Context& pass);
void fuse_momentum_op(const Context& pass);
void fuse_sgd_op(const Context& pass);

}  // namespace oarlock::passes
