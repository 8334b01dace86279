#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "oarlock/job.h"

namespace oarlock::job {

/// As `fine_tune::predict`, but a sample that cannot be read or run does not cost the others. Its
/// outputs are NaN, or -1 for integers, and `problems` gets the reason. It is an error if no sample
/// is left.
std::vector<Tensor> predict_good_samples(const fine_tune::Tuner& tuner, const io::Data& data,
                                         std::int64_t batch_size,
                                         std::map<std::int64_t, std::string>& problems);

}  // namespace oarlock::job
