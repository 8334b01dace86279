#include "training.h"

#include <chrono>

#include "oarlock/html_report.h"
#include "options.h"
#include "train/attachment.h"

namespace oarlock::python {

using callbacks::Event;
using MetricPtr = std::shared_ptr<metric::Metric>;
using CallbackPtr = std::shared_ptr<callbacks::Callback>;

static MetricPtr from_python(nb::handle object, As<MetricPtr>) {
  return unwrap<MetricPtr>(object, "a metric");
}

static CallbackPtr from_python(nb::handle object, As<CallbackPtr>) {
  return unwrap<CallbackPtr>(object, "a callback");
}

static callbacks::Mode from_python(nb::handle object, As<callbacks::Mode>) {
  return choice<callbacks::Mode>(object, "the mode", {"auto", "min", "max"});
}

namespace {

/// Calls methods of a Python object from a thread that may not hold the GIL.
class Methods {
 public:
  explicit Methods(nb::handle object) : object_(object) {}

  template <class Result = void, class... Args>
  Result call(const char* method, const Args&... args) const {
    const nb::gil_scoped_acquire gil;
    [[maybe_unused]] const nb::object result = object_().attr(method)(to_python(args)...);
    if constexpr (!std::is_void_v<Result>) return from<Result>(result);
  }

 private:
  /// Made and dropped with the GIL held: in `prepare`, around a run, or with the Python Model.
  nb::weakref object_;
};

/// The state methods of a metric or a callback.
template <class Base>
class InPython : public Base {
 public:
  explicit InPython(nb::handle object) : methods_(object) {}

  StateDict state_dict() const override { return methods_.call<StateDict>("state_dict"); }
  void set_state_dict(const StateDict& values) override { methods_.call("set_state_dict", values); }

 protected:
  const Methods& methods() const { return methods_; }

 private:
  Methods methods_;
};

class PythonMetric : public InPython<metric::Metric> {
 public:
  using InPython::InPython;

  std::vector<std::string> names() const override {
    return methods().call<std::vector<std::string>>("name");
  }
  Variables compute(const Variables& outputs, const Variables& labels) const override {
    return methods().call<Variables>("_compute", outputs, labels);
  }
  void update(const std::vector<Tensor>& computed) override { methods().call("_update", computed); }
  std::vector<double> accumulate() const override {
    return methods().call<std::vector<double>>("accumulate");
  }
  void reset() override { methods().call("reset"); }
};

/// A subclass of a ready callback has a `native` part, which its hooks may call.
class PythonCallback : public InPython<callbacks::Callback> {
 public:
  PythonCallback(nb::handle object, CallbackPtr native)
      : InPython(object),
        native_(std::move(native)),
        kind_(native_ ? native_->kind() : from<std::string>(object.type().attr("__name__"))) {}

  void on(Event event, std::int64_t index, const Logs& logs) override {
    const auto attach = [this](callbacks::Run* to) {
      return native_ ? callbacks::Attachment::exchange(*native_, to) : nullptr;
    };
    const std::shared_ptr<callbacks::Run> put_back(attach(&run()), attach);
    methods().call("_on", static_cast<std::int64_t>(event), index, logs, params());
  }
  std::string kind() const override { return kind_; }

 private:
  std::map<std::string, std::int64_t> params() const {
    const callbacks::Run& now = run();
    return {{"epochs", now.epochs},        {"steps", now.epochs > 0 ? now.steps : now.eval_steps},
            {"verbose", now.verbose},      {"log_freq", now.log_freq},
            {"epoch", now.epoch},          {"updates", now.updates},
            {"batch_size", now.batch_size}};
  }

  CallbackPtr native_;
  std::string kind_;
};

class SignalWatcher : public callbacks::Callback {
 public:
  void on(Event /*event*/, std::int64_t /*index*/, const Logs& /*logs*/) override {
    // Not at every step: a busy Python thread would make each wait for the GIL.
    const Clock::time_point now = Clock::now();
    if (now < due_) return;
    due_ = now + std::chrono::milliseconds(50);
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  std::string kind() const override { return "SignalWatcher"; }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point due_;
};

bool is_ready_made(nb::handle object) {
  return from<std::string>(object.type().attr("__module__")).starts_with("oarlock.") &&
         nb::hasattr(object, "_handle") && !nb::hasattr(object, "_has_own_hooks");
}

template <class Options>
Options monitor_options(const Fields& read) {
  Options options;
  read("monitor", options.monitor)("mode", options.mode)("patience", options.patience);
  read("verbose", options.verbose)("min_delta", options.min_delta);
  return options;
}

template <class Made, class... Args>
MetricPtr new_metric(Args... args) {
  return std::make_shared<Made>(std::move(args)...);
}

template <class Made, class... Args>
CallbackPtr new_callback(Args... args) {
  return std::make_shared<Made>(std::move(args)...);
}

void bind_metrics(const Module& m) {
  m.def("new_accuracy", new_metric<metric::Accuracy, Ints, std::string>);
  m.def("new_precision", new_metric<metric::Precision, std::string>);
  m.def("new_recall", new_metric<metric::Recall, std::string>);
  m.def("new_auc", new_metric<metric::Auc, std::int64_t, std::string>);
  m.def("metric_names", [](const MetricPtr& self) { return self->names(); });
  m.def("metric_compute", [](const MetricPtr& self, const Variables& outputs,
                             const Variables& labels) { return self->compute(outputs, labels); });
  m.def("metric_update",
        [](const MetricPtr& self, const std::vector<Tensor>& computed) { self->update(computed); });
  m.def("metric_accumulate", [](const MetricPtr& self) { return self->accumulate(); });
  m.def("metric_reset", [](const MetricPtr& self) { self->reset(); });
  m.def("metric_state", [](const MetricPtr& self) { return self->state_dict(); });
  m.def("metric_set_state",
        [](const MetricPtr& self, const StateDict& values) { self->set_state_dict(values); });
}

void bind_callbacks(const Module& m) {
  using namespace callbacks;
  m.def("new_progress", new_callback<ProgBarLogger, std::int64_t, int>);
  m.def("new_model_checkpoint", new_callback<ModelCheckpoint, std::int64_t, std::string>);
  m.def("new_json_log", new_callback<JsonLog, std::string>);
  m.def("new_tensorboard", new_callback<TensorBoard, std::string>);
  m.def("new_html_report", new_callback<HtmlReport, std::string, std::string>);
  m.def("new_schedule_callback", [](nb::handle unit) {
    return new_callback<LRScheduler>(
        choice<ScheduleUnit>(unit, "the unit", {"update", "epoch", "never"}));
  });
  m.def("new_early_stopping", [](nb::handle given) {
    const Fields read(given);
    auto options = monitor_options<EarlyStoppingOptions>(read);
    read("baseline", options.baseline)("save_best_model", options.save_best_model);
    read("restore_best_weights", options.restore_best_weights);
    return new_callback<EarlyStopping>(options);
  });
  m.def("new_plateau", [](nb::handle given) {
    const Fields read(given);
    auto options = monitor_options<ReduceLROnPlateauOptions>(read);
    read("factor", options.factor)("cooldown", options.cooldown)("min_lr", options.min_lr);
    return new_callback<ReduceLROnPlateau>(options);
  });
  m.def("early_stopping_outcome", [](const CallbackPtr& self) {
    const auto& stopping = dynamic_cast<const EarlyStopping&>(*self);
    return to_tuple(stopping.best(), stopping.stopped_epoch().value_or(-1));
  });
  m.def("callback_on", [](const CallbackPtr& self, int event, std::int64_t index,
                          const Logs& logs) { self->on(static_cast<Event>(event), index, logs); });
  m.def("callback_state", [](const CallbackPtr& self) { return self->state_dict(); });
  m.def("callback_set_state",
        [](const CallbackPtr& self, const StateDict& values) { self->set_state_dict(values); });
}

}  // namespace

Shared<metric::Metric> from_python(nb::handle object, As<Shared<metric::Metric>>) {
  if (is_ready_made(object)) return from<MetricPtr>(object);
  return PythonMetric(object);
}

Shared<callbacks::Callback> from_python(nb::handle object, As<Shared<callbacks::Callback>>) {
  if (is_ready_made(object)) return from<CallbackPtr>(object);
  const auto* native = held<CallbackPtr>(object);
  return PythonCallback(object, native != nullptr ? *native : nullptr);
}

Shared<callbacks::Callback> signal_watcher() { return SignalWatcher(); }

void bind_training(const Module& m) {
  bind_metrics(m);
  bind_callbacks(m);
}

}  // namespace oarlock::python
