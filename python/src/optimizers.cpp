#include "optimizers.h"

#include "module.h"
#include "oarlock/optimizer/gradient_merge.h"

namespace oarlock::python {

using optimizer::GradientMerge;
using optimizer::LearningRate;
using optimizer::Optimizer;
using optimizer::lr::LRScheduler;

Optimizer from_python(nb::handle object, As<Optimizer>) {
  return unwrap<Optimizer>(object, "an optimizer");
}

static GradientMerge from_python(nb::handle object, As<GradientMerge>) {
  return unwrap<GradientMerge>(object, "a GradientMerge");
}

static LRScheduler from_python(nb::handle object, As<LRScheduler>) {
  return unwrap<LRScheduler>(object, "a schedule");
}

static LearningRate from_python(nb::handle object, As<LearningRate>) {
  if (const auto* schedule = held<LRScheduler>(object)) return *schedule;
  return from<double>(object);
}

static optimizer::WeightDecay from_python(nb::handle object, As<optimizer::WeightDecay>) {
  return object.is_none() ? Regularizer{} : from<Regularizer>(object);
}

static optimizer::ParameterGroup from_python(nb::handle object, As<optimizer::ParameterGroup>) {
  optimizer::ParameterGroup group;
  const Fields read(object);
  read("params", group.params)("learning_rate", group.learning_rate);
  read("weight_decay", group.weight_decay);
  return group;
}

static ParameterGradient from_python(nb::handle object, As<ParameterGradient>) {
  const nb::tuple pair = items_of(object);
  if (pair.size() != 2) throw WrongType("a pair of a parameter and its gradient", object);
  return {from<Parameter>(pair[0]), from<Variable>(pair[1])};
}

namespace {

using ParameterList = std::optional<std::vector<Parameter>>;

nb::object pairs(const std::vector<ParameterGradient>& gradients) {
  nb::list list;
  for (const auto& [parameter, gradient] : gradients) list.append(to_tuple(parameter, gradient));
  return list;
}

template <class Options>
Options common_options(const Fields& read) {
  Options options;
  read("groups", options.parameters.groups)("weight_decay", options.weight_decay);
  read("grad_clip", options.grad_clip);
  nb::handle ready_clip;
  read("ready_clip", ready_clip);
  if (!ready_clip.is_none()) options.grad_clip = unwrap<nn::GradientClip>(ready_clip, "a clip");
  return options;
}

template <class Options>
Options adam_options(const Fields& read) {
  auto options = common_options<Options>(read);
  read("beta1", options.beta1)("beta2", options.beta2)("epsilon", options.epsilon);
  return options;
}

void bind_recipes(const Module& m) {
  m.def("sgd", [](const LearningRate& rate, nb::handle given) {
    return optimizer::SGD(rate, common_options<optimizer::SGDOptions>(Fields(given)));
  });
  m.def("momentum", [](const LearningRate& rate, nb::handle given) {
    const Fields read(given);
    auto options = common_options<optimizer::MomentumOptions>(read);
    read("momentum", options.momentum)("use_nesterov", options.use_nesterov);
    return optimizer::Momentum(rate, options);
  });
  m.def("adam", [](const LearningRate& rate, nb::handle given) {
    return optimizer::Adam(rate, adam_options<optimizer::AdamOptions>(Fields(given)));
  });
  m.def("adamw", [](const LearningRate& rate, nb::handle given) {
    const Fields read(given);
    auto options = adam_options<optimizer::AdamWOptions>(read);
    read("apply_decay_param_fun", options.apply_decay_param_fun);
    return optimizer::AdamW(rate, options);
  });
  m.def("clip_by_value", nn::ClipGradByValue);
  m.def("clip_by_norm", nn::ClipGradByNorm);
  m.def("clip_by_global_norm", nn::ClipGradByGlobalNorm);
  m.def("clip_gradients", [](nb::handle clip, const Variables& given) {
    return unwrap<nn::GradientClip>(clip, "a gradient clip")(given);
  });
}

void bind_schedules(const Module& m) {
  namespace lr = optimizer::lr;
  m.def("new_schedule", [](const LRScheduler::Formula& formula) { return LRScheduler(formula); });
  m.def("step_decay", lr::StepDecay);
  m.def("multi_step_decay", lr::MultiStepDecay);
  m.def("piecewise_decay", lr::PiecewiseDecay);
  m.def("exponential_decay", lr::ExponentialDecay);
  m.def("cosine_annealing_decay", lr::CosineAnnealingDecay);
  m.def("linear_warmup", lr::LinearWarmup);
  m.def("polynomial_decay", lr::PolynomialDecay);
  m.def("lambda_decay", lr::LambdaDecay);
  m.def("schedule_rate_at", &LRScheduler::rate_at);
  m.def("schedule_step", &LRScheduler::step);
  m.def("schedule_last_epoch", &LRScheduler::last_epoch);
  m.def("schedule_last_lr", &LRScheduler::last_lr);
}

void bind_gradient_merge(const Module& m) {
  m.def("gradient_merge",
        [](const Optimizer& inner, std::int64_t k_steps) { return GradientMerge(inner, k_steps); });
  m.def("merge_as_optimizer",
        [](const GradientMerge& merge) { return static_cast<const Optimizer&>(merge); });
  m.def("merge_set_k_steps", &GradientMerge::set_k_steps);
  m.def("merge_pending", &GradientMerge::pending);
  m.def("merge_flush_program", &GradientMerge::flush_program);
}

}  // namespace

void bind_optimizers(const Module& m) {
  bind_recipes(m);
  bind_schedules(m);
  bind_gradient_merge(m);
  m.def("gradients", gradients);
  m.def("append_backward",
        [](const Variable& loss, const ParameterList& parameters, const Variables& no_grad) {
          return pairs(append_backward(loss, parameters, no_grad));
        });
  m.def("optimizer_backward", [](const Optimizer& self, const Variable& loss,
                                 const ParameterList& parameters, const Variables& no_grad) {
    return pairs(self.backward(loss, {.parameters = parameters, .no_grad_set = no_grad}));
  });
  m.def("optimizer_apply_gradients", &Optimizer::apply_gradients);
  m.def("optimizer_get_lr", &Optimizer::get_lr);
  m.def("optimizer_set_lr", &Optimizer::set_lr);
  m.def("optimizer_state_of", &Optimizer::state_of);
  m.def("optimizer_state_dict", &Optimizer::state_dict);
  m.def("optimizer_set_state_dict", &Optimizer::set_state_dict);
}

}  // namespace oarlock::python
