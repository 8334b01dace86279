#include "fine_tune/longest_input.h"

#include <algorithm>
#include <set>
#include <string>

#include "base/error.h"
#include "fine_tune/inputs.h"
#include "fine_tune/value_ranges.h"
#include "ir/graph.h"
#include "ir/op.h"
#include "oarlock/program.h"

namespace oarlock::fine_tune {
namespace {

std::string unmet_requirement(const ir::Node& node, const SizeOf& size) {
  for (const ir::Requirement& requirement : node.requirements) {
    const std::int64_t left = size(requirement.left);
    const std::int64_t right = size(requirement.right);
    const bool equal = requirement.relation == ir::Requirement::Relation::equal;
    if (equal ? left == right : left >= right) continue;
    return fmt::format("{}: {} must be {}, but are {} and {}", node.op->name, requirement.what,
                       equal ? "equal" : "in order", left, right);
  }
  return "";
}

std::string index_out_of_range(const ir::Graph& graph, const ir::Node& node,
                               const ValueRanges& ranges, const SizeOf& size) {
  if (node.op->indices == nullptr) return "";
  const ir::IndexUse use = node.op->indices(graph.types(node.inputs), node.attrs);
  if (use.input >= node.inputs.size()) return "";
  const std::optional<Extremes> range = ranges.of(node.inputs[use.input]);
  const std::int64_t bound = size(use.bound);
  if (!range || range->high < static_cast<double>(bound)) return "";
  return fmt::format("{}: the index {} is not below {}", node.op->name, range->high, bound);
}

/// A network's graph, which says whether it takes inputs of a length.
class LengthCheck {
 public:
  LengthCheck(const nn::Layer& network, const std::vector<InputSpec>& inputs,
              const DataSpec& spec) {
    const ProgramGuard guard(program_, Program());
    const Variables feeds = declare(inputs);
    network.call(feeds);
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      fed_[ir::Access::id(feeds[i])] = example_value(inputs[i], spec);
      if (spec.tokenizer && field_of(inputs[i].name) == io::TokenField::position_ids)
        positions_.push_back(ir::Access::id(feeds[i]));
      if (feeds[i].rank() > 0) batch_symbols_.insert(feeds[i].dim(0).symbol_name());
    }
  }

  /// Why it does not, or "".
  std::string objection_to(std::int64_t length) const {
    const SizeOf size = [&](const Dim& dim) {
      const auto of = [&](const std::string& name) {
        return batch_symbols_.contains(name) ? 1 : length;
      };
      return dim.substitute(of).value();
    };
    const ir::Graph& graph = ir::Access::graph(program_);
    // The last position is the one that may be out of range.
    std::map<ir::ValueId, double> fed = fed_;
    for (const ir::ValueId feed : positions_) fed[feed] = static_cast<double>(length - 1);
    ValueRanges ranges(graph, size, fed);
    for (const ir::Node& node : graph.nodes) {
      std::string objection = unmet_requirement(node, size);
      if (objection.empty()) objection = index_out_of_range(graph, node, ranges, size);
      if (!objection.empty()) return objection;
      ranges.add(node);
    }
    return "";
  }

 private:
  Program program_;
  std::map<ir::ValueId, double> fed_;
  ir::ValueIds positions_;
  std::set<std::string> batch_symbols_;
};

}  // namespace

double example_value(const InputSpec& input, const DataSpec& spec) {
  const io::TokenField field = field_of(input.name);
  if (field == io::TokenField::attention_mask) return 1;
  // Some models give padding no position, so it would show nothing of their limit.
  const bool pads_with_zero = spec.tokenizer && spec.tokenizer->pad_id() == 0;
  return field == io::TokenField::input_ids && pads_with_zero ? 1 : 0;
}

std::int64_t longest_input(const nn::Layer& network, const std::vector<InputSpec>& inputs,
                           const DataSpec& spec, std::int64_t wanted) {
  const LengthCheck check(network, inputs, spec);
  const auto fits = [&](std::int64_t length) { return check.objection_to(length).empty(); };
  // Very short inputs may be refused too, so the search comes from above.
  std::int64_t good = wanted;
  std::int64_t bad = wanted + 1;
  for (; good > 0 && !fits(good); good /= 2) bad = good;
  if (good == 0 && wanted > 0) {
    fail("the model does not run with free sizes of up to {}: {}", wanted,
         check.objection_to(wanted));
  }
  while (bad - good > 1) {
    const std::int64_t middle = good + (bad - good) / 2;
    (fits(middle) ? good : bad) = middle;
  }
  return good;
}

}  // namespace oarlock::fine_tune
