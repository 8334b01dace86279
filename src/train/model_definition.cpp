#include "train/model_definition.h"

#include <algorithm>

#include "base/error.h"
#include "ir/graph.h"
#include "train/ranks.h"
#include "train/state_parts.h"

namespace oarlock::train {

std::int64_t RunCounter::get() const {
  return cell_->has_value() ? static_cast<std::int64_t>(cell_->get().item()) : 0;
}

void RunCounter::set(std::int64_t runs) const { cell_->set(integer_tensor(runs)); }

void RunCounter::attach_to(const Program& program) const {
  if (const ir::SlotPtr& counter = ir::Access::graph(program).run_counter) counter->cell = cell_;
}

const optimizer::Optimizer& ModelDefinition::optimizer() const {
  if (!has_optimizer()) fail("the model has no optimizer: give one to prepare, with a loss");
  return options.optimizer;
}

NamedParameters ModelDefinition::named_state() const {
  NamedParameters state = network->named_state();
  for (std::size_t i = 0; i < options.loss.layers.size(); ++i) {
    for (const auto& [name, parameter] : options.loss.layers[i]->named_state()) {
      state.emplace_back(fmt::format("@loss.{}.{}", i, name), parameter);
    }
  }
  return state;
}

Batch to_batch(const ModelDefinition& model, const RankBatch& data, bool labelled) {
  const io::Fields& fields = data.fields;
  const Signature& inputs = model.inputs;
  const Signature& labels = model.labels;
  std::size_t count = inputs.specs().size();
  if (!inputs.declared() && (labelled || count == 0)) {
    const std::size_t last = labels.declared() ? labels.specs().size() : 1;
    count = fields.size() > last ? fields.size() - last : 1;
  }
  const auto middle = fields.begin() + static_cast<std::ptrdiff_t>(std::min(count, fields.size()));
  return {{fields.begin(), middle}, {middle, labelled ? fields.end() : middle}, data.idle};
}

std::int64_t tokens_over_ranks(const ModelDefinition& model, const Batch& batch) {
  const PackedLoss* packed = model.packed_loss();
  return packed == nullptr ? 0 : sum_over_ranks(packed->tokens(batch));
}

}  // namespace oarlock::train
