#include "oarlock/checkpoint.h"
#include "layers.h"
#include "module.h"
#include "without_gil.h"

namespace oarlock::python {

static WeightLayout from_python(nb::handle object, As<WeightLayout>) {
  return parse_weight_layout(from<std::string>(object));
}

void bind_checkpoint(const Module& m) {
  m.def("save", [](nb::handle arrays, const std::string& path, const Metadata& metadata) {
    std::vector<std::shared_ptr<void>> keep;
    StateDict tensors;
    for (const auto& [name, array] : from<std::map<std::string, nb::handle>>(arrays)) {
      tensors[name] = view_array(array, keep);
    }
    const WithoutGil unlocked;
    save(tensors, path, metadata);
  });
  m.def("load", [](const std::string& path, const std::optional<WeightLayout>& layout) {
    const WithoutGil unlocked;
    return load(path, layout);
  });
  m.def("read_checkpoint", [](const std::string& path) {
    const Checkpoint checkpoint = read_checkpoint(path);
    return to_tuple(to_python(checkpoint.tensors), to_python(checkpoint.metadata));
  });
  m.def("load_weights", [](const nn::AnyLayer& layer, const std::string& path, nb::handle given) {
    LoadWeightsOptions options;
    const Fields read(given);
    read("layout", options.layout)("rename", options.rename)("skip_mismatch",
                                                             options.skip_mismatch);
    const UnmatchedKeys keys = load_weights(*layer, path, options);
    return to_tuple(keys.missing, keys.unexpected);
  });
}

}  // namespace oarlock::python
