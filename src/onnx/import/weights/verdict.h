#pragma once

#include <string>

namespace oarlock::onnx {

/// The flag that freezes the value of this name if it is trained, and otherwise trains it.
std::string flag_for(const std::string& name, bool trained);

}  // namespace oarlock::onnx
