#pragma once

#include <string>

#include "base/function_ref.h"
#include "oarlock/c_api.h"
#include "oarlock/error.h"
#include "oarlock/tensor.h"

/// Checks and converts what crosses between C and C++.
namespace oarlock::c_api {

/// An error with a status code other than OARLOCK_FAILED.
class Refusal : public Error {
 public:
  Refusal(std::int32_t status, const std::string& message) : Error(message), code(status) {}
  std::int32_t code;
};

/// Turns whatever `work` throws into a status.
oarlock_status* guarded(FunctionRef<void()> work) noexcept;

void require(bool holds, const std::string& problem);

template <class T>
T* given(T* pointer, const char* name) {
  require(pointer != nullptr, std::string(name) + " is null");
  return pointer;
}

/// A result that is a pointer stays null unless the call succeeds.
template <class T>
T*& cleared(T** result, const char* name) {
  return *given(result, name) = nullptr;
}

/// `usual` for 0. A negative count is refused.
std::int64_t count_or(std::int64_t count, std::int64_t usual, const char* name);

inline std::string text_of(const char* text) { return text == nullptr ? "" : text; }

/// The caller's struct, which a later version of the header may have made longer.
void copy_options(const void* options, void* copy, std::size_t size);

template <class Options>
Options options_of(const Options* options) {
  Options copy{};
  if (options != nullptr) copy_options(options, &copy, sizeof copy);
  return copy;
}

Tensor copy_of(const oarlock_tensor& tensor);
oarlock_tensor view_of(const Tensor& tensor);

}  // namespace oarlock::c_api
