#pragma once

#include <string_view>

#include "data/jinja/syntax.h"

/// The part of Jinja that chat templates use, with the settings of Transformers. docs/chat-data.md
/// lists it. A template gives the text that Python's jinja2 gives, or an error that names its line.
namespace oarlock::io::jinja {

/// Any number of threads may render one at once.
class Template {
 public:
  explicit Template(std::string_view source);
  Text render(const Dict& variables) const;

 private:
  Block body_;
};

}  // namespace oarlock::io::jinja
