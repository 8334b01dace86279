#pragma once

#include "convert.h"
#include "oarlock/io/data.h"

namespace oarlock::python {

inline io::Tokenizer from_python(nb::handle object, As<io::Tokenizer>) {
  return unwrap<io::Tokenizer>(object, "a Tokenizer");
}

/// Both from the keywords of `open_data`.
io::TextOptions text_options(nb::handle dict);
io::DataOptions data_options(nb::handle dict);

/// The arguments of Python's `Data`, and then the notes.
nb::object fields_of(const io::Data& data);

}  // namespace oarlock::python
