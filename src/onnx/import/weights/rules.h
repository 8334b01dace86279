#pragma once

#include <string>

#include "oarlock/onnx/load.h"
#include "onnx/import/weights/evidence.h"

namespace oarlock::onnx {

/// All that the rules know of one float value.
struct Candidate {
  std::string name;
  Tensor value;
  Exporter exporter = Exporter::unknown;
  Evidence evidence;
  /// A set of `role`s.
  unsigned roles = 0;
  bool decides_shape = false;
};

struct Ruling {
  Verdict::Kind kind = Verdict::Kind::constant;
  std::string reason;
  bool doubtful = false;
  /// The exporter's word went against the graph and the numbers.
  bool overrules_graph = false;
};

/// Applies the rules of docs/onnx-weights.md.
Ruling judge(const Candidate& candidate);

}  // namespace oarlock::onnx
