#pragma once

#include <string>
#include <utility>
#include <vector>

#include "oarlock/tensor.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// NumPy's files, in either byte order and either axis order. An integer type that no DType holds
/// widens to int32 or int64. Pickled objects, text and complex numbers are refused.
namespace oarlock::io {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// A large file that needs no conversion is mapped, so it must not be cut short while in use.
/// Writing to the tensor never changes the file.
Tensor read_npy(const std::string& path);

std::vector<std::string> npz_names(const std::string& path);
/// The arrays called `names`, in that order; by default, all of them.
NamedTensors read_npz(const std::string& path, std::vector<std::string> names = {});

/// Both replace `path` only once the new file is whole. bfloat16 is written as float32.
void write_npy(const std::string& path, const Tensor& tensor);
void write_npz(const std::string& path, const NamedTensors& arrays);

}  // namespace oarlock::io

OARLOCK_API_END
