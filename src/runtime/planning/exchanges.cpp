#include "runtime/planning/exchanges.h"

#include <fmt/core.h>

#include "ops/exchange.h"

namespace oarlock::runtime {

std::vector<View> add_exchange(Draft& draft, const ir::Node& node,
                               const std::vector<View>& inputs) {
  const std::size_t members = node.outputs.size();
  Step step{.inputs = inputs, .role = node.role, .is_exchange = true};
  for (std::size_t i = 0; i < members; ++i) {
    const Buffer place = draft.buffers[inputs[i].buffer];
    step.outputs.push_back({draft.add_buffer(place), 0, inputs[i].desc});
  }
  // The gaps between the members travel too, and nothing reads them.
  const Buffer& last = draft.buffers[inputs[members - 1].buffer];
  const DType dtype = inputs.front().desc.dtype;
  Collectives::Exchange exchange{
      .count = (last.offset + last.bytes) / static_cast<std::int64_t>(size_of(dtype)),
      .dtype = dtype};
  if (exchange.count == 0) return step.outputs;
  if (node.attrs.has("root")) {
    exchange.kind = Communicator::Exchange::Kind::reduce;
    exchange.root = static_cast<int>(node.attrs.integer("root"));
  }

  const bool starts = node.is(ops::kStartExchange);
  const bool conditional = inputs.size() > members;
  step.kernel.name = fmt::format("{}.{}", node.attrs.has("root") ? "reduce" : "all_reduce",
                                 starts ? "start" : "finish");
  step.transfer = {.exchange = exchange, .starts = starts, .is_conditional = conditional};
  step.label = fmt::format("bucket of {}{}: {}[{}]", members, conditional ? ", at an update" : "",
                           to_string(dtype), exchange.count);
  return draft.steps.emplace_back(std::move(step)).outputs;
}

}  // namespace oarlock::runtime
