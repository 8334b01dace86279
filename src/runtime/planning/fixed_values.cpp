#include "runtime/planning/fixed_values.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/ints.h"
#include "ir/op.h"
#include "runtime/planning/constants.h"

namespace oarlock::runtime {
namespace {

// A result may be as much larger than its sources as a float is than a byte.
bool is_worth_keeping(std::int64_t bytes, std::int64_t source_bytes) {
  return bytes <= std::max(std::int64_t{64} << 10, 4 * source_bytes);
}

std::string layout_text(const TensorDesc& desc) {
  return fmt::format("{}{}{}", to_string(desc.dtype), to_string(desc.shape),
                     to_string(desc.strides));
}

}  // namespace

FixedValues::FixedValues(Inference* inference, const ir::Graph& graph, Draft& draft,
                         const Backend& backend)
    : inference_(inference),
      draft_(draft),
      backend_(backend),
      graph_(graph),
      fixed_(graph.values.size()) {
  folding_.enabled = inference != nullptr && inference->folds_constants;
  packing_.enabled = inference != nullptr && inference->packs_weights;
}

bool FixedValues::determine(const ir::Node& symbolic, const ir::Node& bound) const {
  if (inference_ == nullptr || symbolic.slot || symbolic.is(ir::kInput)) return false;
  const auto has_known_shape = [&](ir::ValueId id) { return ir::is_known(graph_.type(id).shape); };
  // A check gives no value, so it may depend on sizes.
  const bool is_sizeless =
      symbolic.outputs.empty() ||
      (symbolic.attrs == bound.attrs &&
       std::ranges::equal(symbolic.body, bound.body, {}, &ir::Node::attrs, &ir::Node::attrs));
  return is_sizeless && std::ranges::all_of(symbolic.outputs, has_known_shape) &&
         std::ranges::all_of(symbolic.inputs, [&](ir::ValueId id) { return fixed_[id]; });
}

void FixedValues::add(const ir::Node& node, const std::vector<View>& views) {
  for (const ir::ValueId output : node.outputs) fixed_[output] = is_constant(draft_, views[output]);
}

bool FixedValues::can_rearrange(ir::ValueId value, const View& view) const {
  return fixed_[value] && (folding_.enabled || packing_.enabled) &&
         is_worth_keeping(view.desc.bytes(), draft_.buffers[view.buffer].bytes);
}

bool FixedValues::can_pack(ir::ValueId value, const View& view) const {
  return packing_.enabled && view.desc.size() > 0 && can_rearrange(value, view);
}

bool FixedValues::should_fold(const std::vector<View>& inputs,
                              const std::vector<TensorDesc>& outputs) {
  std::int64_t source_bytes = 0;
  std::int64_t bytes = 0;
  for (const View& input : inputs) {
    // It has been copied to another layout, at run time.
    if (!is_constant(draft_, input)) return false;
    source_bytes += draft_.buffers[input.buffer].bytes;
  }
  for (const TensorDesc& output : outputs) bytes += output.bytes();
  if (!folding_.enabled || !is_worth_keeping(bytes, source_bytes)) return false;
  ++folding_.rewrites;
  return true;
}

Tensor FixedValues::intern(const Tensor& scalar) {
  const std::string bytes(static_cast<const char*>(scalar.data()), scalar.bytes());
  return inference_->derived
      .find_or_make(std::string(to_string(scalar.dtype())) + bytes, {},
                    [&] { return std::vector{scalar}; })
      .front();
}

void FixedValues::compute(const Step& step, const std::string& meaning) {
  std::string key = meaning;
  std::vector<Tensor> sources;
  for (const View& input : step.inputs) {
    key += key_of(input);
    sources.push_back(constant_of(draft_, input));
  }
  for (const View& output : step.outputs) key += layout_text(output.desc);
  const auto make = [&] { return evaluate(draft_, step, backend_); };
  set_results(draft_, step, inference_->derived.find_or_make(key, sources, make));
}

void FixedValues::pack(Step& step) {
  for (const Kernel::Packing& packing : step.kernel.packings) {
    View& input = step.inputs[packing.input];
    const auto make = [&] {
      const Tensor packed = allocate_bytes(backend_, packing.bytes);
      backend_.execute([&] { packing.pack(address_of(draft_, input), packed.data()); });
      return std::vector{packed};
    };
    const Tensor packed = inference_->derived.find_or_make(packing.key + key_of(input),
                                                           {constant_of(draft_, input)}, make)[0];
    const BufferId buffer = draft_.add_buffer(
        {.home = Buffer::Home::constant, .bytes = packing.bytes, .index = draft_.constants.size()});
    draft_.constants.push_back(packed);
    input = {buffer, 0, TensorDesc::row_major(uint8, {packing.bytes})};
    ++packing_.rewrites;
  }
}

void FixedValues::report() const {
  if (inference_ == nullptr) return;
  draft_.passes.push_back(packing_);
  draft_.passes.push_back(folding_);
}

std::string FixedValues::key_of(const View& view) const {
  return fmt::format(" {} {}", address_of(draft_, view), layout_text(view.desc));
}

}  // namespace oarlock::runtime
