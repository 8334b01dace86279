#include "runtime/planning/constants.h"

namespace oarlock::runtime {

bool is_constant(const Draft& draft, const View& view) {
  return draft.buffers[view.buffer].home == Buffer::Home::constant;
}

const Tensor& constant_of(const Draft& draft, const View& view) {
  return draft.constants[draft.buffers[view.buffer].index];
}

void* address_of(const Draft& draft, const View& view) {
  return static_cast<std::byte*>(constant_of(draft, view).data()) + view.offset;
}

Tensor allocate_bytes(const Backend& backend, std::int64_t bytes) {
  const auto memory = backend.allocate(bytes);
  return Tensor::borrow(memory.get(), {bytes}, uint8, memory);
}

std::vector<Tensor> evaluate(const Draft& draft, const Step& step, const Backend& backend) {
  std::vector<void*> inputs;
  for (const View& input : step.inputs) inputs.push_back(address_of(draft, input));
  std::vector<Tensor> results;
  std::vector<void*> outputs;
  for (const View& output : step.outputs)
    outputs.push_back(results.emplace_back(allocate_bytes(backend, output.desc.bytes())).data());
  const auto scratch = backend.allocate(step.kernel.scratch_bytes);
  backend.execute([&] { step.kernel.run({inputs.data(), outputs.data(), scratch.get()}); });
  return results;
}

void set_results(Draft& draft, const Step& step, const std::vector<Tensor>& results) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    Buffer& buffer = draft.buffers[step.outputs[i].buffer];
    buffer.home = Buffer::Home::constant;
    buffer.index = draft.constants.size();
    draft.constants.push_back(results[i]);
  }
}

}  // namespace oarlock::runtime
