#include "backends/cpu/kernels/update.h"

#include <cstring>
#include <memory>

#include "backends/cpu/registry.h"
#include "ops/update.h"

namespace oarlock::cpu {
namespace {

// The places in a group of inputs.
enum Place : std::uint8_t { kParameter, kGradient, kFirst, kSecond, kStep };

/// Where the operands of one parameter lie among those of the node.
struct Group {
  int input;
  int output;
  int places;
  std::int64_t size;

  int output_of(int place) const { return output + (place == kParameter ? 0 : place - 1); }

  /// Advances the step counter too.
  ParameterUpdate bind(const KernelArgs& args) const {
    const auto updated = [&](int place) {
      return place < places ? Updated{args.in(input + place), args.out(output_of(place))}
                            : Updated{};
    };
    ParameterUpdate update{size, args.in(input + kGradient), updated(kParameter), updated(kFirst),
                           updated(kSecond)};
    if (places > kStep) {
      update.step = *args.in<std::int64_t>(input + kStep) + 1;
      *args.out<std::int64_t>(output_of(kStep)) = update.step;
    }
    return update;
  }

  /// Skips the update. There is nothing to do for state that is updated in place.
  void keep(const KernelArgs& args) const {
    for (int place = 0; place < places; ++place) {
      if (place == kGradient) continue;
      const auto* before = args.in<std::byte>(input + place);
      auto* after = args.out<std::byte>(output_of(place));
      const std::size_t bytes = place == kStep ? sizeof(std::int64_t) : size * sizeof(float);
      if (before != after && bytes > 0) std::memcpy(after, before, bytes);
    }
  }
};

UpdateRule rule_of(const ir::Node& node) {
  using Kind = UpdateRule::Kind;
  const ir::Attrs& attrs = node.attrs;
  UpdateRule rule{.l2 = attrs.number("l2")};
  if (node.is(ops::kMomentumUpdate)) {
    rule.kind = attrs.flag("nesterov") ? Kind::nesterov : Kind::momentum;
    rule.beta1 = attrs.number("momentum");
  } else if (node.is(ops::kAdamUpdate)) {
    rule.kind = Kind::adam;
    rule.beta1 = attrs.number("beta1");
    rule.beta2 = attrs.number("beta2");
    rule.epsilon = attrs.number("epsilon");
    rule.decay = attrs.number("decay");
  }
  return rule;
}

/// Asks for the parameter's layout throughout its group, and lets each state update in place.
void settle_operands(const Group& group, KernelRequest& request, Kernel& kernel) {
  const Ints order = request.inputs[group.input].axis_order();
  for (int place = 0; place < group.places; ++place) {
    if (place != kStep) request.inputs[group.input + place].set_order(order);
    if (place == kGradient) continue;
    if (place != kStep) request.outputs[group.output_of(place)].set_order(order);
    kernel.in_place.push_back({group.input + place, group.output_of(place)});
  }
}

Kernel prepare_update(KernelRequest& request) {
  const auto places = static_cast<int>(ops::update_group_size(*request.node.op));
  Kernel kernel{.name = std::string(request.node.op->name)};
  std::vector<Group> groups;
  for (int input = 1, output = 0; input + places <= std::ssize(request.inputs);
       input += places, output += places - 1) {
    groups.push_back({input, output, places, request.inputs[input].size()});
    settle_operands(groups.back(), request, kernel);
  }
  kernel.scratch_bytes = std::ssize(groups) * std::int64_t{sizeof(ParameterUpdate)};
  const int last = static_cast<int>(request.inputs.size()) - 1;
  const bool conditional = ops::is_conditional_update(*request.node.op, request.inputs.size());
  kernel.run = [groups, last, conditional, settings = rule_of(request.node),
                threads = request.options.threads](const KernelArgs& args) {
    if (conditional && !*args.in<bool>(last)) {
      for (const Group& group : groups) group.keep(args);
      return;
    }
    UpdateRule rule = settings;
    rule.rate = *args.in(0);
    auto* updates = static_cast<ParameterUpdate*>(args.scratch);
    for (std::size_t i = 0; i < groups.size(); ++i) {
      std::construct_at(updates + i, groups[i].bind(args));
    }
    update_parameters(rule, {updates, groups.size()}, threads);
  };
  return kernel;
}

}  // namespace

KernelRows update_kernels() {
  return {{&ops::kSgdUpdate, prepare_update},
          {&ops::kMomentumUpdate, prepare_update},
          {&ops::kAdamUpdate, prepare_update}};
}

}  // namespace oarlock::cpu
