#include "oarlock/amp.h"

#include "amp/config.h"
#include "module.h"
#include "optimizers.h"

namespace oarlock::python {

static amp::Setting from_python(nb::handle object, As<amp::Setting>) {
  if (nb::isinstance<nb::bool_>(object)) return from<bool>(object);
  if (nb::isinstance<nb::str>(object)) return from<std::string>(object);
  if (nb::isinstance<nb::list>(object)) return from<std::vector<std::string>>(object);
  return from<double>(object);
}

namespace {

amp::DecoratedOptimizer decorated(nb::handle object) {
  return unwrap<amp::DecoratedOptimizer>(object, "a decorated optimizer");
}

}  // namespace

void bind_amp(const Module& m) {
  m.def("amp_config", amp::parse_config);
  m.def("amp_decorate", [](const optimizer::Optimizer& inner, nb::handle config) {
    return amp::decorate(inner, unwrap<amp::Config>(config, "a config"));
  });
  m.def("amp_optimizer", [](nb::handle self) {
    const optimizer::Optimizer& plain = decorated(self);
    return plain;
  });
  m.def("amp_init", [](nb::handle self, nb::handle scope, const std::optional<Program>& test) {
    decorated(self).amp_init(unwrap<Scope>(scope, "a Scope"), test);
  });
  m.def("amp_loss_scaling", [](nb::handle self) {
    const Parameter scale = decorated(self).loss_scaling();
    return scale.defined() ? to_python(scale) : nb::none();
  });
}

}  // namespace oarlock::python
