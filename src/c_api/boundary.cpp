#include "c_api/boundary.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/ints.h"
#include "oarlock/out_of_memory.h"
#include "oarlock/usage_error.h"
#include "oarlock/version.h"

struct oarlock_status {  // NOLINT(readability-identifier-naming)
  std::int32_t code;
  std::string message;
};

namespace oarlock::c_api {
namespace {

constexpr std::array<std::pair<std::int32_t, DType>, 8> kDTypes = {{
    {OARLOCK_FLOAT32, float32},
    {OARLOCK_UINT8, uint8},
    {OARLOCK_INT32, int32},
    {OARLOCK_INT64, int64},
    {OARLOCK_BOOL, dtype_of<bool>()},
    {OARLOCK_FLOAT16, float16},
    {OARLOCK_FLOAT64, float64},
    {OARLOCK_BFLOAT16, bfloat16},
}};

/// No struct of options will ever be longer, so a greater size was never set.
constexpr std::uint64_t kLongestOptions = 4096;

/// It needs no memory of its own, and is never freed.
oarlock_status* out_of_memory() {
  static oarlock_status status{OARLOCK_OUT_OF_MEMORY, "out of memory"};
  return &status;
}

oarlock_status* new_status(std::int32_t code, const char* message) noexcept {
  try {
    return new oarlock_status{code, message};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

}  // namespace

oarlock_status* guarded(FunctionRef<void()> work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Refusal& error) {
    return new_status(error.code, error.what());
  } catch (const UsageError& error) {
    return new_status(OARLOCK_INVALID_ARGUMENT, error.what());
  } catch (const InternalError& error) {
    return new_status(OARLOCK_INTERNAL, error.what());
  } catch (const OutOfMemory& error) {
    return new_status(OARLOCK_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::exception& error) {
    return new_status(OARLOCK_FAILED, error.what());
  } catch (...) {
    return new_status(OARLOCK_INTERNAL, "an exception of an unknown type");
  }
}

void require(bool holds, const std::string& problem) {
  if (!holds) throw Refusal(OARLOCK_INVALID_ARGUMENT, problem);
}

std::int64_t count_or(std::int64_t count, std::int64_t usual, const char* name) {
  require(count >= 0, fmt::format("{} cannot be {}", name, count));
  return count > 0 ? count : usual;
}

void copy_options(const void* options, void* copy, std::size_t size) {
  std::uint64_t theirs = 0;
  std::memcpy(&theirs, options, sizeof theirs);
  require(theirs >= sizeof theirs && theirs % 4 == 0 && theirs <= kLongestOptions,
          "the field `size` of the options must be the size of their struct");
  const auto* bytes = static_cast<const char*>(options);
  const std::size_t shared = std::min<std::size_t>(theirs, size);
  require(std::all_of(bytes + shared, bytes + theirs, [](char byte) { return byte == 0; }),
          "the options use a field that this version of Oarlock does not have");
  std::memcpy(copy, options, shared);
}

Tensor copy_of(const oarlock_tensor& tensor) {
  const auto type =
      std::ranges::find(kDTypes, tensor.dtype, [](auto entry) { return entry.first; });
  require(type != kDTypes.end(), fmt::format("{} is no dtype", tensor.dtype));
  require(tensor.rank >= 1 && tensor.rank <= kMaxRank,
          fmt::format("a tensor needs 1 to {} axes, not {}", kMaxRank, tensor.rank));
  const std::int64_t* sizes = given(tensor.shape, "a tensor's shape");
  const Ints shape(sizes, sizes + tensor.rank);
  require(std::ranges::min(shape) >= 0, "a tensor cannot be " + to_string(shape));
  Tensor copy = Tensor::uninitialized(shape, type->second);
  if (copy.size() == 0) return copy;
  std::memcpy(copy.data(), given(tensor.data, "a tensor's data"), copy.bytes());
  if (tensor.dtype == OARLOCK_BOOL) {
    auto* bytes = static_cast<std::uint8_t*>(copy.data());
    std::replace_if(bytes, bytes + copy.size(), [](std::uint8_t byte) { return byte > 1; }, 1);
  }
  return copy;
}

oarlock_tensor view_of(const Tensor& tensor) {
  const auto type =
      std::ranges::find(kDTypes, tensor.dtype(), [](auto entry) { return entry.second; });
  if (type == kDTypes.end()) fail("the C API has no number for {}", to_string(tensor.dtype()));
  return {type->first, static_cast<std::int32_t>(tensor.shape().size()), tensor.shape().data(),
          tensor.data()};
}

}  // namespace oarlock::c_api

const char* oarlock_version() { return oarlock::version(); }

int32_t oarlock_status_code(const oarlock_status* status) {
  return status == nullptr ? OARLOCK_OK : status->code;
}

const char* oarlock_status_message(const oarlock_status* status) {
  return status == nullptr ? "" : status->message.c_str();
}

void oarlock_status_free(oarlock_status* status) {
  if (status != oarlock::c_api::out_of_memory()) delete status;
}
