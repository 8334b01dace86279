#include "module.h"
#include "oarlock/checkpoint.h"
#include "oarlock/lazy.h"
#include "oarlock/optimizer/gradient_merge.h"
#include "without_gil.h"

namespace oarlock::python {

using optimizer::GradientMerge;
using optimizer::Optimizer;

static GradientMerge from_python(nb::handle object, As<GradientMerge>) {
  return unwrap<GradientMerge>(object, "a GradientMerge");
}

static WeightLayout from_python(nb::handle object, As<WeightLayout>) {
  return parse_weight_layout(from<std::string>(object));
}

namespace {

const LazyGuard& lazy_guard(nb::handle guard) {
  return *unwrap<std::shared_ptr<LazyGuard>>(guard, "a LazyGuard");
}

void bind_lazy(const Module& m) {
  m.def("enter_lazy", [] { return std::make_shared<LazyGuard>(); });
  m.def("lazy_close", [](nb::handle guard) { lazy_guard(guard).close(); });
  m.def("lazy_startup_program",
        [](nb::handle guard) { return lazy_guard(guard).startup_program(); });
  m.def("parameter_initialize", &Parameter::initialize);
  m.def("parameter_is_initialized", &Parameter::is_initialized);
}

void bind_files(const Module& m) {
  m.def("save", [](nb::handle arrays, const std::string& path, const Metadata& metadata) {
    std::vector<std::shared_ptr<void>> keep;
    StateDict tensors;
    for (const auto& [name, array] : from<std::map<std::string, nb::handle>>(arrays)) {
      tensors[name] = view_array(array, keep);
    }
    const WithoutGil released;
    save(tensors, path, metadata);
  });
  m.def("load", [](const std::string& path, const std::optional<WeightLayout>& layout) {
    const WithoutGil released;
    return load(path, layout);
  });
  m.def("read_checkpoint", [](const std::string& path) {
    const Checkpoint checkpoint = read_checkpoint(path);
    return to_tuple(to_python(checkpoint.tensors), to_python(checkpoint.metadata));
  });
  m.def("load_weights", [](nb::handle layer, const std::string& path, nb::handle given) {
    LoadWeightsOptions options;
    const Fields read(given);
    read("layout", options.layout)("rename", options.rename)("skip_mismatch",
                                                             options.skip_mismatch);
    const UnmatchedKeys keys = load_weights(*unwrap<nn::AnyLayer>(layer, "a Layer"), path, options);
    return to_tuple(keys.missing, keys.unexpected);
  });
}

void bind_gradient_merge(const Module& m) {
  m.def("gradient_merge", [](nb::handle inner, std::int64_t k_steps) {
    return GradientMerge(unwrap<Optimizer>(inner, "an optimizer"), k_steps);
  });
  m.def("merge_as_optimizer",
        [](const GradientMerge& merge) { return static_cast<const Optimizer&>(merge); });
  m.def("merge_set_k_steps", &GradientMerge::set_k_steps);
  m.def("merge_pending", &GradientMerge::pending);
  m.def("merge_flush_program", &GradientMerge::flush_program);
}

}  // namespace

void bind_state(const Module& m) {
  bind_lazy(m);
  bind_files(m);
  bind_gradient_merge(m);
}

}  // namespace oarlock::python
