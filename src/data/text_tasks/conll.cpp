// CoNLL files, and CoNLL-U by its ending.

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "data/lines.h"
#include "data/text_tasks/sentence.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

constexpr const char* kAdvice =
    "A CoNLL file has a word and its tag on each line; whole texts belong in a .csv, .tsv or "
    ".jsonl file";

using Cells = std::vector<std::string_view>;

/// Between tabs a word may have spaces in it.
Cells cells_of(std::string_view line) {
  line = line.substr(0, line.find_last_not_of(" \t") + 1);
  const char separator = line.find('\t') == std::string_view::npos ? ' ' : '\t';
  Cells cells;
  for (std::size_t at = 0; at <= line.size();) {
    const std::size_t end = std::min(line.find(separator, at), line.size());
    if (end > at || separator == '\t') cells.push_back(line.substr(at, end - at));
    at = end + 1;
  }
  return cells;
}

/// `#` is also a word, so a comment must be in a file with tabs, or of the form `# key = value`.
bool is_comment(std::string_view line, bool file_has_tabs) {
  if (!line.starts_with('#') || line.find('\t') != std::string_view::npos) return false;
  return file_has_tabs || line.find(" = ") != std::string_view::npos;
}

std::optional<std::size_t> column_named(const std::string& name, const char* flag) {
  if (name.empty()) return std::nullopt;
  std::size_t number = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data(), end, number).ptr != end || number == 0) {
    fail("the columns of a CoNLL file have numbers from 1, so {} cannot be {}", flag,
         excerpt(name));
  }
  return number - 1;
}

class ConllReader {
 public:
  ConllReader(const std::string& path, const DataOptions& options)
      : path_(path),
        labelled_(options.labels != Labels::none),
        universal_(path.ends_with(".conllu") || path.ends_with(".conllu.gz")),
        word_(column_named(options.inputs.empty() ? "" : options.inputs.front(), "--columns")),
        tag_(column_named(options.label, "--label")) {
    if (options.inputs.size() > 1) fail("a CoNLL file has one column of words (--columns)");
    // FORM and UPOS.
    if (universal_) word_ = word_.value_or(1);
    if (universal_) tag_ = tag_.value_or(3);
  }

  std::vector<Sentence> read(std::string_view text) {
    const bool has_tabs = text.find('\t') != std::string_view::npos;
    bool starts_sentence = true;
    for_each_line(text, [&](std::string_view line, std::int64_t number) {
      if (is_blank(line) || line.starts_with("-DOCSTART-")) {
        starts_sentence = true;
      } else if (!is_comment(line, has_tabs)) {
        if (starts_sentence) sentences_.push_back({.line = number});
        starts_sentence = false;
        add(cells_of(line), number);
      }
    });
    if (!word_ && width_ > 1 && counts_words_) {
      fail(
          "{}: the first column only numbers the words: name theirs (--columns 2), and that of "
          "the tags (--label)",
          path_);
    }
    // Words are mostly without spaces, and one line has no others to be compared with.
    if (2 * words_with_spaces_ > words_ || (words_ == 1 && !has_tabs && width_ > 2)) {
      fail("{} has whole texts on its lines, and not words. {}", path_, kAdvice);
    }
    return std::move(sentences_);
  }

 private:
  void add(const Cells& cells, std::int64_t line) {
    if (width_ == 0) width_ = cells.size();
    if (cells.size() != width_) {
      fail("{}, line {}: it has {} columns, but the first word has {}. {}", path_, line,
           cells.size(), width_, kAdvice);
    }
    // The lines of contractions (1-2) and of empty nodes (1.1) have no tags.
    if (universal_ && cells.front().find_first_of("-.") != std::string_view::npos) return;
    const std::size_t word = word_.value_or(0);
    const std::size_t tag = tag_.value_or(width_ - 1);
    if (word >= width_) fail("{} has no column {} (--columns)", path_, word + 1);
    if (labelled_ && (tag >= width_ || tag == word || cells[tag].empty())) {
      fail("{}, line {}: the word {} has no tag (--label)", path_, line, excerpt(cells[word]));
    }
    Sentence& sentence = sentences_.back();
    sentence.add_word(cells[word], labelled_ ? std::string(cells[tag]) : "");
    ++words_;
    if (cells[word].find(' ') != std::string_view::npos) ++words_with_spaces_;
    counts_words_ = counts_words_ && cells.front() == std::to_string(sentence.words.size());
  }

  const std::string& path_;
  bool labelled_;
  bool universal_;
  std::optional<std::size_t> word_;
  std::optional<std::size_t> tag_;
  std::size_t width_ = 0;
  std::int64_t words_ = 0;
  std::int64_t words_with_spaces_ = 0;
  bool counts_words_ = true;
  std::vector<Sentence> sentences_;
};

}  // namespace

std::vector<Sentence> read_conll(std::string_view text, const std::string& path,
                                 const DataOptions& options) {
  return ConllReader(path, options).read(text);
}

}  // namespace oarlock::io
