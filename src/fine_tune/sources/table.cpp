#include "fine_tune/source.h"

// clang-format off
/// The first that knows a name opens it. An ONNX file may have any name, so it comes last.
#define OARLOCK_SOURCES(SOURCE) \
  SOURCE(open_ready_network)    \
  SOURCE(open_language_model)   \
  SOURCE(open_model_folder)     \
  SOURCE(open_onnx_file)
// clang-format on

#define OARLOCK_DECLARE(opener) SourceOpener opener;
#define OARLOCK_LIST(opener) opener,

namespace oarlock::fine_tune {

OARLOCK_SOURCES(OARLOCK_DECLARE)

std::vector<SourceOpener*>& source_openers() {
  static std::vector<SourceOpener*> openers = {OARLOCK_SOURCES(OARLOCK_LIST)};
  return openers;
}

}  // namespace oarlock::fine_tune
