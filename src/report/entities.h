#pragma once

#include <map>
#include <string>
#include <vector>

#include "report/scorer.h"

namespace oarlock::report {

/// Whether each name is O or a tag such as B-PER, in the IOB, IOBES or BILOU scheme.
bool are_entity_tags(const std::vector<std::string>& names);

/// Counts the entities of one sentence by type, as conlleval does: an answer is right only if its
/// type and both its ends are. `labels` and `answers` are positions among `tags`.
void tally_entities(const std::vector<std::string>& tags, const Ints& labels, const Ints& answers,
                    std::map<std::string, Tally>& types);

}  // namespace oarlock::report
