#pragma once

#include <set>
#include <string>

#include "oarlock/state_dict.h"

namespace oarlock {

/// State that lives where `owner` does: with a value of its own, in each scope, or lazily. It
/// starts as zeros unless there is an initializer, which may read `owner`.
Parameter create_state_beside(const Parameter& owner, const std::string& name, const Ints& shape,
                              DType dtype, const Initializer& initializer = {});

/// `Parameter::set_value` without the copy: nothing else may use the tensor's storage.
void adopt_value(const Parameter& parameter, const Tensor& value);

/// The value on the host as it is stored, which may be narrow. It is no copy, so do not write to
/// it.
Tensor stored_value(const Parameter& parameter);

/// Whether a loaded value of this dtype is stored as it is, although the parameter is float32.
bool stays_narrow(const Parameter& parameter, DType loaded);

/// `adopt_value` for a loaded value, which has the parameter's dtype unless it `stays_narrow`.
void adopt_loaded_value(const Parameter& parameter, const Tensor& value);

/// Copies of the values.
StateDict read_state(const NamedParameters& state);

/// Sets each of `state` to the value of its name. A wrong shape or dtype is an error, and with
/// `strict` so is an unmatched name. After an error nothing has changed. The matrices named in
/// `transposes` are transposed first.
///
/// It copies one tensor at a time, and then releases that tensor's pages if they are a file's. So
/// loading needs room for the state and its largest tensor, not for the file too.
UnmatchedKeys write_state(const NamedParameters& state, const StateDict& values, bool strict = true,
                          const std::set<std::string>& transposes = {});

/// Whether `write_state` can give the parameter this value.
bool fits(const Tensor& value, const Parameter& parameter, bool is_transposed = false);

}  // namespace oarlock
