#pragma once

#include "folders/decoder_folder.h"
#include "oarlock/executor.h"
#include "oarlock/ops.h"
#include "oarlock/program.h"

namespace oarlock::decoder_runs {

/// Builds one value in a program of its own, and computes it.
inline Tensor computed(const std::function<Variable()>& build) {
  const Program program;
  const ProgramGuard guard(program, Program{});
  const Variable result = build();
  return Executor().run(program, {}, {result}).front();
}

inline Variable row(const Ints& values) {
  return constant(Tensor({1, std::ssize(values)}, values));
}

/// Twelve tokens, which is more than two windows.
inline const Ints& sample_ids() {
  static const Ints ids = {256, 72, 105, 261, 0, 33, 257, 10, 258, 97, 265, 46};
  return ids;
}

inline Tensor logits_of(const folders::DecoderFolder& folder) {
  folder.load();
  folder.decoder()->eval();
  return computed([&] { return (*folder.decoder())(row(sample_ids())); });
}

inline Tensor logits_of(const std::string& path) { return logits_of(folders::DecoderFolder(path)); }

}  // namespace oarlock::decoder_runs
