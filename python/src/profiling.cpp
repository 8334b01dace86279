#include "oarlock/profiling.h"

#include "job.h"
#include "module.h"
#include "runtime.h"
#include "training.h"
#include "without_gil.h"

namespace oarlock::python {
namespace {

profiling::StepOptions step_options(nb::handle dict) {
  profiling::StepOptions step;
  nb::handle amp;
  const Fields read(dict);
  read("length", step.length)("freeze", step.freeze)("amp", amp);
  read("build_strategy", step.build_strategy);
  if (amp.is_valid()) step.amp = unwrap<amp::Config>(amp, "a config");
  return step;
}

/// It passes on the notes, and lets Ctrl-C end a benchmark.
profiling::Observer observer_in(nb::handle dict) {
  return {.on_note = note_taker(dict), .on_step = [watcher = signal_watcher()] {
            watcher->on(callbacks::Event::train_batch_begin, 0, {});
          }};
}

nb::object bench(nb::handle dict) {
  const job::ModelOptions model = model_options(dict);
  const profiling::StepOptions step = step_options(dict);
  const profiling::Observer observer = observer_in(dict);
  profiling::BenchOptions options;
  const Fields read(dict);
  read("seconds", options.seconds)("profile", options.profile)("trace", options.trace);
  const profiling::Benchmark found =
      without_gil([&] { return profiling::bench(model, step, options, observer); });
  return to_tuple(fields_of(found.plan), to_string(found), to_json(found), found.step_ms,
                  found.steps, found.first_step_s, found.peak_mib, found.loss,
                  to_python(found.kernel_ms));
}

nb::object inspect(nb::handle dict) {
  const job::ModelOptions model = model_options(dict);
  const profiling::StepOptions step = step_options(dict);
  const profiling::Observer observer = observer_in(dict);
  profiling::InspectOptions options;
  const Fields read(dict);
  read("train", options.train)("dot", options.dot);
  const profiling::Inspection found =
      without_gil([&] { return profiling::inspect(model, step, options, observer); });
  return to_tuple(fields_of(found.plan), to_string(found), to_json(found), found.batch_size,
                  found.weights, found.contents);
}

std::string inspect_data(nb::handle dict, std::int64_t sample) {
  const job::ModelOptions model = model_options(dict);
  const job::DataOptions data = job_data_options(dict);
  const profiling::Observer observer = observer_in(dict);
  return without_gil([&] { return profiling::inspect_data(model, data, sample, observer); });
}

}  // namespace

void bind_profiling(const Module& m) {
  m.def("profiling_bench", bench);
  m.def("profiling_inspect", inspect);
  m.def("profiling_inspect_data", inspect_data);
}

}  // namespace oarlock::python
