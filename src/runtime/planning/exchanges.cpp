#include "runtime/planning/exchanges.h"

#include "base/error.h"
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
  Communicator::Exchange exchange{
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
  step.kernel.run = [=](const KernelArgs& args) {
    if (conditional && !*args.in<bool>(members)) return;
    if (!starts) return args.communicator->finish(args.inputs[0]);
    Communicator::Exchange placed = exchange;
    placed.data = args.inputs[0];
    args.communicator->start(placed);
  };
  step.label = fmt::format("bucket of {}{}: {}[{}]", members, conditional ? ", at an update" : "",
                           to_string(dtype), exchange.count);
  return draft.steps.emplace_back(std::move(step)).outputs;
}

void agree_on(Step& check) {
  check.is_exchange = true;
  check.kernel.run = [run = std::move(check.kernel.run)](const KernelArgs& args) {
    std::string problem;
    try {
      run(args);
    } catch (const Error& error) {
      problem = error.what();
    }
    std::int32_t refusals = problem.empty() ? 0 : 1;
    args.communicator->run({.data = &refusals, .count = 1, .dtype = int32});
    if (refusals == 0) return;
    for (const auto& text : args.communicator->all_gather(std::as_bytes(std::span(problem)))) {
      if (!text.empty())
        throw AgreedRefusal(std::string(reinterpret_cast<const char*>(text.data()), text.size()));
    }
  };
}

void TrackedCommunicator::start(const Exchange& exchange) {
  inner_->start(exchange);
  under_way_.push_back(exchange.data);
}

void TrackedCommunicator::finish(const void* data) {
  std::erase(under_way_, data);
  inner_->finish(data);
}

void TrackedCommunicator::progress() {
  if (!under_way_.empty()) inner_->progress();
}

void TrackedCommunicator::finish_all() {
  while (!under_way_.empty()) finish(under_way_.front());
}

}  // namespace oarlock::runtime
