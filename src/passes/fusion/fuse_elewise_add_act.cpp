// An addition next to an activation is the commonest pair of elementwise ops: a bias or a residual.
// This pass makes one loop of act(x + y) and of x + act(y), and of the activation's gradient with
// the addition or the bias gradient's sum next to it. Each saves a sweep through memory.
#include "ops/activation.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "passes/fusion/grouping.h"

namespace oarlock::passes {
namespace {

bool is_activation(const ir::Node& node) {
  return node.is(ops::kClip) || node.is(ops::kGelu) || node.is(ops::kTanh) ||
         node.is(ops::kSigmoid);
}

bool is_activation_gradient(const ir::Node& node) {
  return node.is(ops::kClipGrad) || node.is(ops::kGeluGrad);
}

bool links(const ir::Node& producer, const ir::Node& reader) {
  if (producer.is(ops::kAdd)) return is_activation(reader) || is_activation_gradient(reader);
  if (is_activation_gradient(producer)) return reader.is(ops::kAdd) || reader.is(ops::kSum);
  return is_activation(producer) && reader.is(ops::kAdd);
}

}  // namespace

void fuse_elewise_add_act(const Context& pass) { fuse_groups(pass, {.links = links}); }

}  // namespace oarlock::passes
