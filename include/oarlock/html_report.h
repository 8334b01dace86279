#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "oarlock/callbacks.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::callbacks {

/// When `fit` ends, writes one page with the curves, the memory plan and the passes. The page needs
/// no other file, and a resumed run has whole curves.
///
/// A path that cannot be written, or a file there that is not HTML, is refused before training. An
/// unfinished run replaces no finished page: for `r.html`, it writes `r.unfinished.html`.
class HtmlReport : public Callback {
 public:
  /// The title is by default the kind of the network.
  explicit HtmlReport(std::string path, std::string title = "");
  void on(Event event, std::int64_t index, const Logs& logs) override;
  StateDict state_dict() const override;
  void set_state_dict(const StateDict& values) override;
  std::string kind() const override { return "HtmlReport"; }

 private:
  struct OARLOCK_HIDDEN Record;
  void write(const Logs& train_logs) const;

  std::string path_;
  std::string title_;
  std::shared_ptr<Record> record_;
};

}  // namespace oarlock::callbacks

OARLOCK_API_END
