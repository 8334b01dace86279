#pragma once

#include <string>

#include "data/model_needs.h"

/// Keeps the pixels of later data in the range that the training pixels had.
namespace oarlock::io {

/// For image files and uint8 pixels, which come as 0 to 1: the scaling that gives the model what it
/// expects. It refuses if that is unknown, and enters the range into the schema of training data.
Normalization scaling_of_plain_pixels(const std::string& path, const DataOptions& options,
                                      const ModelNeeds& needs, Schema& schema);

/// For arrays of other numbers, which are fed as they are. It enters their range into the schema of
/// training data, and refuses later data that is off by a factor of 255.
void follow_pixel_range(const Tensor& values, const DataOptions& options, const ModelNeeds& needs,
                        Schema& schema);

/// The same refusal for a table whose rows are the pixels of images.
void expect_pixel_range(const Dataset& table, const Schema& trained);

}  // namespace oarlock::io
