#pragma once

#include <vector>

#include "oarlock/input_spec.h"
#include "oarlock/io/data.h"

namespace oarlock::io {
class TaggedTexts;
}

namespace oarlock::fine_tune {

/// The data in the shapes and dtypes of a model's inputs. With a schema of `images`, its first
/// field is float32 [N, C, H, W], and takes the first input's layout.
io::DatasetPtr fitted_to(const std::vector<InputSpec>& inputs, io::DatasetPtr data,
                         const io::Schema* images = nullptr);

/// The words that `fitted_to` was given, or null if the data is of another kind.
const io::TaggedTexts* tagged_texts_in(const io::Dataset& fitted);

/// With a field [N, 1] for each column of a table's first field.
io::DatasetPtr split_into_columns(io::DatasetPtr table);

}  // namespace oarlock::fine_tune
