#include "runtime/planning/constant_folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "base/ints.h"
#include "ir/op.h"
#include "ir/text.h"
#include "ops/fused.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/quantized.h"
#include "ops/source.h"
#include "passes/sharding/sharding.h"
#include "runtime/inference.h"

namespace oarlock::runtime {
namespace {

using Home = Buffer::Home;

constexpr std::int64_t kSmallBytes = std::int64_t{64} << 10;
constexpr std::int64_t kMostBytesForPlan = std::int64_t{1} << 20;
// A sum over a broadcast may take any time, and its result may never be needed.
constexpr std::int64_t kMostBroadcastBytes = std::int64_t{16} << 20;
// A predictor may keep a float for each byte of a weight. Training needs its memory for
// activations, and leaves a narrow weight narrow.
constexpr std::int64_t kMostGrowthForInference = 4;
// This leaves room for padding, but not for Winograd's filters, which are four times as large.
constexpr std::int64_t kMostPackingGrowthForTraining = 2;
// Packing saves a few per cent of a training step, which is not worth tripling a large model.
// Replicas share this, since each packs its own copies.
constexpr std::int64_t kMostDerivedBytesForTraining = std::int64_t{512} << 20;

// Up to the first number of rows, a product streams its matrix as it lies. From the second on,
// packing it anew in each step costs a few per cent. A narrow matrix is narrow to save memory.
bool repays_packing(const TensorDesc& matrix, const Kernel& product) {
  constexpr double kFewRows = 8;
  constexpr double kManyRows = 256;
  const double rows = product.flops / 2 / static_cast<double>(matrix.size());
  return matrix.dtype == float32 && rows > kFewRows && rows < kManyRows;
}

std::vector<bool> values_with_destination(const ir::Graph& graph) {
  std::vector<bool> marked(graph.values.size());
  const auto is_marked = [&](ir::ValueId value) { return marked[value]; };
  for (const ir::Node& node : std::views::reverse(graph.nodes)) {
    if (node.is(ir::kWrite) || node.is(ir::kFetch) || node.is(ops::kCoalesce) ||
        (node.op->has(ir::kView) && std::ranges::any_of(node.outputs, is_marked))) {
      for (const ir::ValueId input : node.inputs) marked[input] = true;
    }
  }
  return marked;
}

std::string layout_text(const View& view) {
  return fmt::format(" {}{}{}+{}", to_string(view.desc.dtype), to_string(view.desc.shape),
                     to_string(view.desc.strides), view.offset);
}

}  // namespace

ConstantFolder::ConstantFolder(const Compilation& compilation, const BuildStrategy& strategy,
                               Draft& draft, const Backend& backend)
    : graph_(*compilation.graph),
      draft_(draft),
      backend_(backend),
      for_inference_(compilation.inference != nullptr),
      replicas_(compilation.sharding ? compilation.sharding->replicas : 1),
      dependence_(graph_.values.size()),
      has_destination_(values_with_destination(graph_)),
      budget_(kMostBytesForPlan) {
  folding_.enabled = !for_inference_ || compilation.inference->switches.fold_constants;
  packing_.enabled = strategy.prepack_weights;
  for (const SlotSpec& spec : compilation.slots) {
    const bool is_frozen = strategy.prepack_weights && !spec.written &&
                           spec.slot->kind == ir::Slot::Kind::weight && !spec.slot->attr.trainable;
    frozen_slots_.push_back(is_frozen);
    if (is_frozen) frozen_.insert(spec.slot.get());
  }
}

void ConstantFolder::visit(const ir::Node& symbolic, const ir::Node& bound) {
  // It is decided once for a node, since an input that is to be packed must get its layout too.
  keeps_more_ = for_inference_ || derived_bytes_ < kMostDerivedBytesForTraining / replicas_;
  const bool is_frozen = frozen_.contains(symbolic.slot.get());
  Dependence result{.on_step = symbolic.is(ir::kInput) || (symbolic.slot && !is_frozen),
                    .on_weights = is_frozen || (for_inference_ && symbolic.inputs.empty())};
  for (const ir::ValueId input : symbolic.inputs) {
    result.on_step |= dependence_[input].on_step;
    result.on_sizes |= dependence_[input].on_sizes;
    result.on_weights |= dependence_[input].on_weights;
  }
  if (!result.on_step && !result.on_sizes) {
    const auto is_known = [&](ir::ValueId id) { return ir::is_known(graph_.type(id).shape); };
    result.on_sizes =
        !std::ranges::all_of(symbolic.outputs, is_known) || symbolic.attrs != bound.attrs ||
        !std::ranges::equal(symbolic.body, bound.body, {}, &ir::Node::attrs, &ir::Node::attrs);
  }
  for (const ir::ValueId output : symbolic.outputs) dependence_[output] = result;
}

bool ConstantFolder::may_pack(const ir::Node& node, ir::ValueId input, const View& view) const {
  // A kernel that runs once gains nothing.
  const bool runs_once = node.outputs.empty() || dependence_[node.output()].on_weights_alone();
  return packing_.enabled && !runs_once && view.desc.size() > 0 && can_rearrange(input, view);
}

bool ConstantFolder::packs_too_much(const ir::Node& node, const Kernel& kernel,
                                    const std::vector<TensorDesc>& inputs) const {
  if (for_inference_) return false;
  const bool is_matmul = ops::ops_of(node).front().is(ops::kMatmul);
  return std::ranges::any_of(kernel.packings, [&](const Kernel::Packing& packing) {
    const TensorDesc& weight = inputs[packing.input];
    if (packing.bytes <= kSmallBytes) return false;
    return packing.bytes > kMostPackingGrowthForTraining * weight.bytes() ||
           (is_matmul && !repays_packing(weight, kernel));
  });
}

void ConstantFolder::pack(Step& step) {
  for (const Kernel::Packing& packing : step.kernel.packings) {
    const View packed{draft_.add_buffer({.bytes = packing.bytes}), 0,
                      TensorDesc::row_major(uint8, {packing.bytes})};
    Step packer{.kernel = {.name = "pack", .run = packing.run},
                .inputs = {step.inputs[packing.input]},
                .outputs = {packed}};
    derive(packer, with_layouts(packing.key, packer));
    step.inputs[packing.input] = packed;
    ++packing_.rewrites;
  }
}

bool ConstantFolder::fold(const ir::Node& node, Step& step) {
  const auto is_fixed = [&](const View& view) { return is_unchanging(view); };
  const auto is_placed = [&](ir::ValueId value) { return has_destination_[value]; };
  const auto is_checked_later = [&](ir::ValueId value) { return checked_in_step_.contains(value); };
  const bool can_fold = folding_.enabled && !step.is_exchange && !node.is(ops::kDequantize) &&
                        std::ranges::all_of(step.inputs, is_fixed) &&
                        std::ranges::none_of(node.outputs, is_placed) &&
                        !(step.is_checked && std::ranges::any_of(node.inputs, is_checked_later));
  const bool of_weights = !node.outputs.empty() && dependence_[node.output()].on_weights_alone();
  if (!can_fold || !is_worth_keeping(step, of_weights)) {
    if (step.is_check) checked_in_step_.insert(node.inputs.front());
    return false;
  }
  // A kernel need not write a result that nothing reads, and another fetch list may read it.
  std::string meaning = ir::print(graph_, node);
  for (const bool used : step.used) meaning += used ? " used" : " unused";
  derive(step, with_layouts(meaning, step));
  ++folding_.rewrites;
  return true;
}

bool ConstantFolder::fold_copy(ir::ValueId value, Step& step) {
  if (!can_rearrange(value, step.inputs.front())) {
    if (!folding_.enabled || !is_unchanging(step.inputs.front()) || !is_worth_keeping(step, false))
      return false;
    ++folding_.rewrites;
  }
  derive(step, with_layouts("copy", step));
  return true;
}

bool ConstantFolder::fold_stored_cast(Step& step) {
  const View& weight = step.inputs.front();
  const TensorDesc& result = step.outputs.front().desc;
  const Buffer& buffer = draft_.buffers[weight.buffer];
  if (buffer.home != Home::slot || !weight.desc.is_row_major() || !result.is_row_major() ||
      weight.desc.bytes() != buffer.bytes) {
    return false;
  }
  derive(step, stored_cast_meaning(result.dtype));
  return true;
}

void ConstantFolder::report() const {
  draft_.passes.push_back(packing_);
  draft_.passes.push_back(folding_);
}

bool ConstantFolder::is_unchanging(const View& view) const {
  const Buffer& buffer = draft_.buffers[view.buffer];
  return buffer.home == Home::slot ? frozen_slots_[buffer.index] : buffer.is_unchanging;
}

bool ConstantFolder::fits_beside(std::int64_t bytes, std::int64_t source_bytes) const {
  return bytes <=
         std::max(kSmallBytes, (for_inference_ ? kMostGrowthForInference : 1) * source_bytes);
}

bool ConstantFolder::can_rearrange(ir::ValueId value, const View& view) const {
  return keeps_more_ && dependence_[value].on_weights_alone() &&
         (folding_.enabled || packing_.enabled) && is_unchanging(view) &&
         fits_beside(view.desc.bytes(), draft_.buffers[view.buffer].bytes);
}

bool ConstantFolder::is_worth_keeping(const Step& step, bool of_weights) {
  std::int64_t source_bytes = 0;
  std::int64_t bytes = 0;
  for (const View& input : step.inputs) {
    const std::int64_t stored = draft_.buffers[input.buffer].bytes;
    if (input.desc.bytes() > std::max(stored, kMostBroadcastBytes)) return false;
    source_bytes += stored;
  }
  for (const View& output : step.outputs) bytes += output.desc.bytes();
  if (keeps_more_ && of_weights && fits_beside(bytes, source_bytes)) return true;
  if (bytes > std::min(kSmallBytes, budget_)) {
    ++folding_.declined["the result is too large to keep"];
    return false;
  }
  budget_ -= bytes;
  return true;
}

void ConstantFolder::derive(Step& step, std::string meaning) {
  // The stored cast of a weight that trains is made anew for each step.
  const bool lasts =
      std::ranges::all_of(step.inputs, [&](const View& view) { return is_unchanging(view); });
  // A weight that several kernels read is packed once.
  std::string key = meaning;
  for (const View& input : step.inputs) {
    const Buffer& source = draft_.buffers[input.buffer];
    key += fmt::format(" {}.{}", static_cast<int>(source.home), source.index);
  }
  const auto [first_output, is_new] = derived_.try_emplace(std::move(key), draft_.derived_count);
  std::size_t index = first_output->second;
  for (const View& output : step.outputs) {
    Buffer& buffer = draft_.buffers[output.buffer];
    buffer.home = Home::derived;
    buffer.index = index++;
    buffer.is_unchanging = lasts;
    if (lasts && is_new) derived_bytes_ += buffer.bytes;
  }
  if (!is_new) return;
  draft_.derived_count = index;
  draft_.derivations.push_back({std::move(step), std::move(meaning)});
}

std::string ConstantFolder::with_layouts(const std::string& meaning, const Step& step) const {
  std::string text = fmt::format("{} on {}:", meaning, backend_.name());
  for (const View& input : step.inputs) text += layout_text(input);
  for (const View& output : step.outputs) text += layout_text(output);
  return text;
}

}  // namespace oarlock::runtime
