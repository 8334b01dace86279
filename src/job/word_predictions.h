#pragma once

#include "data/text_tasks/tagged_texts.h"
#include "oarlock/job.h"

/// A tagger scores tokens, and its predictions have one row for each word.
namespace oarlock::job {

/// The trained output at each word's first token, [words, classes]. A word without one has NaN.
/// `inputs` are `texts` as the model takes them.
Tensor predict_words(const fine_tune::Tuner& tuner, const io::Dataset& inputs,
                     const io::TaggedTexts& texts, std::int64_t batch_size);

/// The columns `line`, where the word's sentence begins, `word`, and its `start` and `end` in
/// characters of the sentence. The ids of the sentences' rows follow.
std::vector<io::Data::Ids> word_columns(const io::TaggedTexts& texts);

/// Why a sentence could not be read, by its row in the predictions.
std::map<std::int64_t, std::string> word_problems(const io::TaggedTexts& texts);

/// A word that shares its token with the one before it goes on with that word's entity.
void continue_entities(const io::TaggedTexts& texts, std::vector<std::string>& tags);

}  // namespace oarlock::job
