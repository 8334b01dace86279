#include "report/entities.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>

namespace oarlock::report {
namespace {

const std::vector<std::string> kTags = {"O", "B-A", "I-A", "E-A", "S-A", "B-Z", "I-Z"};

Ints numbers(const std::string& sentence) {
  Ints found;
  std::istringstream words(sentence);
  for (std::string tag; words >> tag;)
    found.push_back(std::ranges::find(kTags, tag) - kTags.begin());
  return found;
}

/// How many entities are labelled, answered and right.
Ints counts(const std::string& labels, const std::string& answers) {
  std::map<std::string, Tally> types;
  tally_entities(kTags, numbers(labels), numbers(answers), types);
  Tally all;
  for (const auto& [type, tally] : types) all += tally;
  return {all.labelled, all.answered, all.right};
}

TEST(Entities, AreRightOnlyWithTheirTypeAndBothEnds) {
  EXPECT_EQ(counts("B-A I-A O B-Z", "B-A I-A O B-Z"), (Ints{2, 2, 2}));
  EXPECT_EQ(counts("B-A I-A O B-Z", "B-A O O B-A"), (Ints{2, 2, 0}));
  EXPECT_EQ(counts("B-A I-A", "B-A B-A"), (Ints{1, 2, 0}));
  EXPECT_EQ(counts("B-A I-A", "B-A I-Z"), (Ints{1, 2, 0}));
}

TEST(Entities, BeginAndEndAsConllevalSays) {
  EXPECT_EQ(counts("O B-A I-A", "O I-A I-A"), (Ints{1, 1, 1}));
  EXPECT_EQ(counts("B-A E-A S-A S-A", "B-A E-A I-A B-A"), (Ints{3, 3, 3}));
}

TEST(Entities, OtherClassesAreNoTags) {
  EXPECT_TRUE(are_entity_tags(kTags));
  EXPECT_FALSE(are_entity_tags({"O"}));
  EXPECT_FALSE(are_entity_tags({"B-movie", "NOUN"}));
}

TEST(Entities, AreScoredOverTheLabelledTokensOnly) {
  const auto scorer = class_scorer(kTags, {});
  const Tensor logs({2, 4}, float32);
  // The skipped token inside the first entity has another answer.
  scorer->update({Tensor({2, 4}, Ints{1, -100, 2, 0, 5, 0, 0, 0}),
                  Tensor({2, 4}, Ints{1, 0, 2, 0, 5, 6, 0, 1}), logs, logs});
  const Scorecard card = scorer->assessment().card;
  ASSERT_EQ(card.scores.size(), 2);
  EXPECT_EQ(card.scores[0].name, "entity_f1");
  EXPECT_DOUBLE_EQ(card.scores[0].value, 2.0 * 1 / (2 + 3));
  EXPECT_EQ(card.scores[0].baseline, 0);
  EXPECT_DOUBLE_EQ(card.scores[1].value, 5.0 / 7);
  EXPECT_DOUBLE_EQ(card.scores[1].baseline, 4.0 / 7);
  EXPECT_EQ(card.classes.at(0).name, "A");
  EXPECT_DOUBLE_EQ(card.classes.at(0).precision, 0.5);
}

}  // namespace
}  // namespace oarlock::report
