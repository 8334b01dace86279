#include "oarlock/optimizer.h"

#include <cmath>
#include <map>
#include <set>

#include "autodiff/backpropagate.h"
#include "base/error.h"
#include "base/joined.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "nn/state.h"
#include "oarlock/ops.h"
#include "optim/rate.h"
#include "optim/ready_clip.h"
#include "optim/recipe.h"
#include "optim/wrapper.h"

namespace oarlock::optimizer {
namespace {

constexpr const char* kEpochKey = "last_epoch";
constexpr const char* kRateKey = "learning_rate";

/// What a parameter's group gives it.
struct Settings {
  double rate_scale = 1;
  Regularizer weight_decay;
};

void check_decay(const Regularizer& decay, bool decoupled = false) {
  for (const double coefficient : {decay.l1, decay.l2}) {
    if (!(coefficient >= 0) || std::isinf(coefficient)) {
      fail("weight decay must be finite and not negative, but it is {}", coefficient);
    }
  }
  if (decoupled && decay.l1 != 0) fail("AdamW's weight decay is a number, and cannot be L1Decay");
}

[[noreturn]] void refuse_gradient(const Parameter& parameter, const Variable& gradient) {
  ir::refuse("apply_gradients", {gradient}, "this is no gradient of '{}', which is {}",
             parameter.name(), ir::describe({parameter.dtype(), ir::to_shape(parameter.shape())}));
}

/// The weights that are not frozen, after checking all that could stop an update halfway.
std::vector<ParameterGradient> trainable(const std::vector<ParameterGradient>& gradients) {
  std::vector<ParameterGradient> kept;
  std::set<std::string> seen;
  for (const ParameterGradient& entry : gradients) {
    const Parameter& parameter = entry.parameter;
    if (!parameter.is_weight()) fail("'{}' is state, which no optimizer trains", parameter.name());
    if (!entry.gradient.defined() || !parameter.attr().trainable) continue;
    if (!seen.insert(parameter.name()).second) fail("'{}' has two gradients", parameter.name());
    if (!is_floating(entry.gradient.dtype()) ||
        entry.gradient.shape() != ir::to_shape(parameter.shape())) {
      refuse_gradient(parameter, entry.gradient);
    }
    checked_rate(parameter.attr().learning_rate);
    check_decay(parameter.attr().regularizer.value_or(Regularizer{}));
    kept.push_back(entry);
  }
  if (kept.empty()) fail("there is nothing to optimize: no trainable parameter has a gradient");
  return kept;
}

ir::BuildContext context_in(ir::Graph& main, const std::optional<Program>& startup, Role role) {
  ir::BuildContext context = ir::build_context();
  context.main = main.shared_from_this();
  context.startup =
      ir::Access::graph(startup.value_or(default_startup_program())).shared_from_this();
  context.role = role;
  return context;
}

void clip_gradients(const nn::GradientClip& clip, std::vector<ParameterGradient>& gradients) {
  Variables chosen;
  for (const auto& [parameter, gradient] : gradients) {
    if (parameter.attr().need_clip) chosen.push_back(gradient);
  }
  const Variables clipped = clip(chosen);
  if (clipped.size() != chosen.size()) {
    fail("grad_clip was given {} gradients, but returned {}", chosen.size(), clipped.size());
  }
  auto next = clipped.begin();
  for (auto& [parameter, gradient] : gradients) {
    if (parameter.attr().need_clip) gradient = *next++;
  }
}

/// The learning rate in one program. Parameters with equal rates get the same variable, which is
/// what lets the compiler update them together.
class Rates {
 public:
  explicit Rates(Parameter slot) : slot_(std::move(slot)) {}

  Variable scaled(double scale, DType dtype) {
    Variable& rate = rates_[{scale, dtype}];
    if (rate.defined()) return rate;
    ir::BuildContext context = ir::build_context();
    context.role = Role::schedule;
    const ir::BuildScope scope(context);
    rate = cast(slot_, dtype);
    if (scale != 1) rate = rate * scale;
    return rate;
  }

 private:
  Parameter slot_;
  std::map<std::pair<double, DType>, Variable> rates_;
};

}  // namespace

struct Optimizer::State {
  Recipe recipe;
  /// Without a schedule, which has its own.
  double rate = 0;
  Parameter rate_slot;
  /// The parameters that it was given, if any, each once.
  std::optional<std::vector<Parameter>> parameters;
  // By the parameter's name, which is its identity in a program.
  std::map<std::string, Settings> settings;
  StateByOwner moments;

  void add_group(const ParameterGroup& group, std::vector<Parameter>& list);
  Settings settings_of(const Parameter& parameter) const;
  /// What joins the gradient, and what shrinks the weight directly.
  Regularizer penalty_of(const Parameter& parameter) const;
  double decay_of(const Parameter& parameter) const;
  const NamedParameters& moments_of(const Parameter& parameter);
  void update(const ParameterGradient& entry, const Variable& condition, Rates& rates);
};

void Optimizer::State::add_group(const ParameterGroup& group, std::vector<Parameter>& list) {
  const Settings shared{
      .rate_scale = checked_rate(group.learning_rate),
      .weight_decay = group.weight_decay.value_or(recipe.weight_decay).regularizer};
  check_decay(shared.weight_decay, recipe.decoupled);
  std::set<std::string> seen;
  for (const Parameter& parameter : group.params) {
    if (!seen.insert(parameter.name()).second) continue;
    if (!settings.emplace(parameter.name(), shared).second) {
      fail("the parameter '{}' is in two groups", parameter.name());
    }
    list.push_back(parameter);
  }
}

Settings Optimizer::State::settings_of(const Parameter& parameter) const {
  const auto found = settings.find(parameter.name());
  return found == settings.end() ? Settings{.weight_decay = recipe.weight_decay} : found->second;
}

Regularizer Optimizer::State::penalty_of(const Parameter& parameter) const {
  return parameter.attr().regularizer.value_or(
      recipe.decoupled ? Regularizer{} : settings_of(parameter).weight_decay);
}

double Optimizer::State::decay_of(const Parameter& parameter) const {
  const bool decays = recipe.decoupled && (!recipe.decays || recipe.decays(parameter.name()));
  return decays ? settings_of(parameter).weight_decay.l2 : 0;
}

const NamedParameters& Optimizer::State::moments_of(const Parameter& parameter) {
  const DType dtype = parameter.dtype();
  const auto found = moments.find(parameter.name());
  if (found != moments.end()) return found->second;

  NamedParameters made;
  for (const std::string& name : recipe.moments) {
    made.emplace_back(name, create_state_beside(parameter, name, parameter.shape(), dtype));
  }
  if (recipe.counts_steps)
    made.emplace_back("step", create_state_beside(parameter, "step", {}, int64));
  return moments.emplace(parameter.name(), std::move(made)).first->second;
}

void Optimizer::State::update(const ParameterGradient& entry, const Variable& condition,
                              Rates& rates) {
  const Parameter& parameter = entry.parameter;
  const Settings own = settings_of(parameter);
  const Regularizer penalty = penalty_of(parameter);
  ir::Attrs attrs = recipe.attrs.with({"l2", penalty.l2});
  if (recipe.decoupled) attrs.set({"decay", decay_of(parameter)});

  Variables inputs = {
      rates.scaled(own.rate_scale * parameter.attr().learning_rate, parameter.dtype()),
      parameter.variable(),
      penalty.l1 == 0 ? entry.gradient : entry.gradient + sign(parameter) * penalty.l1};
  std::vector<Parameter> targets = {parameter};
  for (const auto& named : moments_of(parameter)) {
    inputs.push_back(named.second.variable());
    targets.push_back(named.second);
  }
  if (condition.defined()) inputs.push_back(condition);
  const Variables outputs = ir::emit_all(*recipe.op, inputs, attrs);
  for (std::size_t i = 0; i < targets.size(); ++i) assign(outputs[i], targets[i]);
}

std::map<std::string, std::string> Recipe::describe(const Optimizer& optimizer,
                                                    const std::vector<Parameter>& weights) {
  const Optimizer::State& state = optimizer.state();
  std::map<std::string, int> decays;
  std::map<std::string, int> scales;
  for (const Parameter& weight : weights) {
    if (state.parameters && !state.settings.contains(weight.name())) continue;
    const Regularizer penalty = state.penalty_of(weight);
    ++decays[fmt::format("{}{}", penalty.l2 + state.decay_of(weight),
                         penalty.l1 == 0 ? "" : fmt::format(" and L1 {}", penalty.l1))];
    ++scales[fmt::format("{}", state.settings_of(weight).rate_scale * weight.attr().learning_rate)];
  }
  const auto listed = [](const std::map<std::string, int>& counts) {
    return joined(counts, [&](const auto& entry) {
      return counts.size() == 1 ? entry.first
                                : fmt::format("{} for {} weights", entry.first, entry.second);
    });
  };
  const nn::GradientClip& clip = state.recipe.clip;
  const auto* ready = clip.target<nn::ReadyClip>();
  return {{"optimizer", state.recipe.description},
          {"weight decay", listed(decays)},
          {"rate multiplier", listed(scales)},
          {"clipping", ready != nullptr ? ready->description
                       : clip           ? "a function"
                                        : "none"}};
}

NamedParameters Optimizer::named_state() const {
  NamedParameters all = shared_state();
  const auto add = [&](const StateByOwner& table) {
    for (const auto& [owner, kept] : table) {
      for (const auto& [name, value] : kept)
        all.emplace_back(fmt::format("{}.{}", owner, name), value);
    }
  };
  add(state().moments);
  for (const auto& wrapper : wrappers_) add(wrapper->parameter_state);
  return all;
}

Optimizer::Optimizer(const Recipe& recipe) : state_(std::make_shared<State>(State{recipe})) {
  check_decay(recipe.weight_decay);
  if (const auto& scheduler = recipe.learning_rate.schedule()) {
    state_->rate_slot = scheduler->slot();
  } else {
    state_->rate = recipe.learning_rate.at(0);
    state_->rate_slot = make_rate_slot(state_->rate);
  }
  if (recipe.parameters.groups) {
    std::vector<Parameter>& list = state_->parameters.emplace();
    for (const ParameterGroup& group : *recipe.parameters.groups) state_->add_group(group, list);
    if (list.empty()) fail("the optimizer's list of parameters is empty");
  }
}

Optimizer Wrapper::around(Optimizer inner, std::shared_ptr<Wrapper> wrapper) {
  inner.state();
  inner.wrappers_.insert(inner.wrappers_.begin(), std::move(wrapper));
  return inner;
}

Optimizer::State& Optimizer::state() const {
  if (!defined()) fail("the optimizer is undefined: make one with SGD, Momentum, Adam or AdamW");
  return *state_;
}

std::vector<ParameterGradient> Optimizer::backward(const Variable& loss,
                                                   const MinimizeOptions& options, CallSite) const {
  const auto& own = state().parameters;
  Variable objective = loss;
  for (const auto& wrapper : wrappers_) {
    const ir::BuildScope scope(
        context_in(autodiff::program_to_extend(loss), options.startup_program, Role::backward));
    objective = wrapper->objective(objective);
  }
  return append_backward(objective, options.parameters ? options.parameters : own,
                         options.no_grad_set);
}

std::vector<ParameterGradient> Optimizer::minimize(const Variable& loss,
                                                   const MinimizeOptions& options, CallSite) const {
  std::vector<ParameterGradient> gradients = backward(loss, options);
  apply_gradients(gradients, options.startup_program);
  return gradients;
}

void Optimizer::apply_gradients(const std::vector<ParameterGradient>& gradients,
                                const std::optional<Program>& startup_program, CallSite) const {
  state();
  const Update update{.gradients = trainable(gradients)};
  const ir::BuildScope scope(context_in(ir::Access::graph(update.gradients.front().gradient),
                                        startup_program, Role::optimize));
  apply(update, 0);
}

void Optimizer::apply(const Update& update, std::size_t first) const {
  if (first < wrappers_.size()) {
    wrappers_[first]->apply(update, [&](const Update& changed) { apply(changed, first + 1); });
    return;
  }
  for (const auto& [parameter, gradient] : update.gradients) {
    if (gradient.dtype() != parameter.dtype()) refuse_gradient(parameter, gradient);
  }
  State& self = state();
  std::vector<ParameterGradient> gradients = update.gradients;
  if (self.recipe.clip) clip_gradients(self.recipe.clip, gradients);
  Rates rates(self.rate_slot);
  for (const ParameterGradient& entry : gradients) {
    self.update(entry, update.condition, rates);
  }
}

std::shared_ptr<lr::LRScheduler> Optimizer::schedule() const {
  return state().recipe.learning_rate.schedule();
}

double Optimizer::get_lr() const { return schedule() ? schedule()->last_lr() : state().rate; }

void Optimizer::set_lr(double rate) const {
  if (schedule()) fail("set_lr: a schedule sets this optimizer's rate");
  write_rate(state().rate_slot, rate);
  state().rate = rate;
}

NamedParameters Optimizer::state_of(const Parameter& parameter) const {
  NamedParameters all;
  const auto add = [&](const StateByOwner& table) {
    const auto found = table.find(parameter.name());
    if (found != table.end()) all.insert(all.end(), found->second.begin(), found->second.end());
  };
  add(state().moments);
  for (const auto& wrapper : wrappers_) add(wrapper->parameter_state);
  return all;
}

NamedParameters Optimizer::shared_state() const {
  NamedParameters all;
  for (const auto& wrapper : wrappers_) {
    all.insert(all.end(), wrapper->shared_state.begin(), wrapper->shared_state.end());
  }
  return all;
}

StateDict Optimizer::state_dict() const {
  const NamedParameters kept = named_state();
  for (const auto& entry : kept) entry.second.initialize();
  StateDict values = read_state(kept);
  if (schedule()) {
    values[kEpochKey] = Tensor({}, Ints{schedule()->last_epoch()});
  } else {
    values[kRateKey] = Tensor::full({}, state().rate, float64);
  }
  return values;
}

void Optimizer::set_state_dict(const StateDict& values) const {
  // A change between a number and a schedule does not block a load: the other's key is ignored.
  StateDict moments = values;
  const auto epoch = moments.extract(kEpochKey);
  const auto rate = moments.extract(kRateKey);
  const bool resumes = epoch && schedule();
  const std::int64_t count =
      resumes ? static_cast<std::int64_t>(epoch.mapped().converted(int64).item()) : 0;
  if (count < 0) fail("the state dict's {} cannot be {}", kEpochKey, count);
  if (resumes) checked_rate(schedule()->rate_at(count));
  if (rate) checked_rate(rate.mapped().item());

  write_state(named_state(), moments);
  if (resumes) schedule()->step(count);
  if (rate && !schedule()) set_lr(rate.mapped().item());
}

}  // namespace oarlock::optimizer
