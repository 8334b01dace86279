#pragma once

#include <initializer_list>
#include <string_view>

#include "base/error.h"
#include "convert.h"
#include "oarlock/nn/resample.h"

namespace oarlock::python {

/// The enumerator at the position of the object among `names`.
template <class Enum>
Enum choice(nb::handle object, const char* what, std::initializer_list<std::string_view> names) {
  const auto given = from<std::string>(object);
  std::string listed;
  for (const std::string_view& name : names) {
    if (name == given) return static_cast<Enum>(&name - names.begin());
    listed += fmt::format("{}'{}'", listed.empty() ? "" : ", ", name);
  }
  fail("{} must be one of {}, not '{}'", what, listed, given);
}

inline nn::PadMode from_python(nb::handle object, As<nn::PadMode>) {
  return choice<nn::PadMode>(object, "the padding mode",
                             {"constant", "reflect", "replicate", "circular"});
}

/// The fields that a convolution layer and the function have in common.
template <class Options>
Options conv_options(const Fields& read) {
  Options options;
  read("stride", options.stride)("padding", options.padding)("dilation", options.dilation);
  read("groups", options.groups)("same_padding", options.same_padding);
  read("output_padding", options.output_padding);
  return options;
}

}  // namespace oarlock::python
