#pragma once

#include <vector>

#include "runtime/planning/draft.h"

/// The buffers of a draft that get their contents while it is planned.
namespace oarlock::runtime {

bool is_constant(const Draft& draft, const View& view);
/// For a view that lies in a constant: that tensor, and the view's first element.
const Tensor& constant_of(const Draft& draft, const View& view);
void* address_of(const Draft& draft, const View& view);

/// Uninitialised memory for a constant.
Tensor allocate_bytes(const Backend& backend, std::int64_t bytes);

/// Runs a step whose inputs are all constants, now, and returns its outputs.
std::vector<Tensor> evaluate(const Draft& draft, const Step& step, const Backend& backend);
/// Makes the step's outputs constants with these contents.
void set_results(Draft& draft, const Step& step, const std::vector<Tensor>& results);

}  // namespace oarlock::runtime
