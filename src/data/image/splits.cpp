#include "data/image/splits.h"

#include <algorithm>
#include <filesystem>
#include <regex>

#include "base/error.h"
#include "base/printable.h"
#include "data/image/image_folder.h"
#include "data/input_file.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using Paths = std::vector<fs::path>;

std::string name_of(const fs::path& path) { return composed(as_utf8(path.filename().string())); }

Paths folders_with_images(const fs::path& folder) {
  Paths found = visible_entries(folder);
  std::erase_if(found,
                [](const fs::path& entry) { return !is_folder(entry) || !holds_images(entry); });
  return found;
}

Names names_of(const Paths& paths) {
  Names names;
  for (const fs::path& path : paths) names.push_back(name_of(path));
  return names;
}

/// Looks through folders that hold nothing but one folder of folders, as an unpacked archive does.
fs::path unwrapped(fs::path folder, const Names& classes) {
  for (Paths inner = folders_with_images(folder); inner.size() == 1;) {
    if (std::ranges::count(classes, name_of(inner.front())) > 0) break;
    Paths below = folders_with_images(inner.front());
    if (below.empty()) break;
    // Listing all of it refuses a link that leads back up.
    if (fs::is_symlink(inner.front())) image_files(inner.front());
    folder = inner.front();
    inner = std::move(below);
  }
  return folder;
}

/// Whether the name has one of the words, as `seg_train`, `Training Set` and `val2017` do.
bool has_word(const fs::path& folder, const std::string& words) {
  const std::regex pattern("(^|[^a-z])(" + words + ")(set|data|images|imgs)?([^a-z]|$)");
  return std::regex_search(folded(name_of(folder)), pattern);
}

struct Splits {
  /// Each is empty if there is none. With no training split there are no others.
  fs::path train;
  fs::path labelled_test;
  fs::path unlabelled_test;
  /// The other folders of images beside them.
  Paths unused;
  /// Whether those could as well be classes, and `train` one of them.
  bool is_doubtful = false;
};

Splits find_splits(const fs::path& folder, const Names& classes) {
  Paths folders = folders_with_images(folder);
  // Of `train` and `train_extra`, the plain name is the split.
  std::ranges::stable_sort(folders, {}, [](const fs::path& path) { return name_of(path).size(); });
  // A split has folders of classes in it, which a class of trains has not.
  const auto train = std::ranges::find_if(folders, [&](const fs::path& path) {
    return std::ranges::count(classes, name_of(path)) == 0 && !folders_with_images(path).empty() &&
           has_word(path, "train|training");
  });
  if (train == folders.end()) return {};
  Splits splits{.train = unwrapped(*train, classes)};
  const Names known = names_of(folders_with_images(splits.train));
  splits.unused = folders;
  std::erase(splits.unused, *train);
  for (const char* words : {"val|valid|validation|dev|eval", "test|testing"}) {
    for (const fs::path& path : folders) {
      if (path == *train || !has_word(path, words)) continue;
      std::erase(splits.unused, path);
      const fs::path inner = unwrapped(path, known);
      const Names names = names_of(folders_with_images(inner));
      const bool has_classes =
          names.size() > 1 || std::ranges::find_first_of(names, known) != names.end();
      fs::path& split = has_classes ? splits.labelled_test : splits.unlabelled_test;
      if (split.empty()) split = inner;
    }
  }
  if (!splits.labelled_test.empty() || !splits.unlabelled_test.empty()) return splits;
  // With no test split, `train` or `train station` may be one class that has folders of its own.
  const std::string name = folded(name_of(*train));
  if (name != "train" && name != "training") return {};
  const auto has_no_known_class = [&](const fs::path& path) {
    const Names names = names_of(folders_with_images(unwrapped(path, known)));
    return std::ranges::find_first_of(names, known) == names.end();
  };
  if (known.size() == 1 && !splits.unused.empty()) return {};
  splits.is_doubtful = std::ranges::any_of(splits.unused, has_no_known_class) &&
                       std::ranges::find_first_of(known, classes) == known.end();
  return splits;
}

/// `a/cat`, `a/dog`, `b/cat` and `b/dog` may be two splits of animals, or two classes.
void expect_classes_and_not_splits(const fs::path& folder, const Names& classes) {
  const Paths outer = folders_with_images(folder);
  if (outer.size() < 2 || std::ranges::count(classes, name_of(outer.front())) > 0) return;
  const auto inner_names = [&](const fs::path& path) {
    return names_of(folders_with_images(unwrapped(path, classes)));
  };
  const Names inner = inner_names(outer.front());
  if (inner.size() < 2) return;
  if (!std::ranges::all_of(outer, [&](const fs::path& path) { return inner_names(path) == inner; }))
    return;
  fail(
      "each of {} in {} holds the folders {}, so either could be the classes. If the inner ones "
      "are, name one outer folder as the data (--data) and another to evaluate on (--eval-data). "
      "Otherwise move each class's images directly into its folder",
      listed(names_of(outer)), folder.string(), listed(inner));
}

}  // namespace

bool has_image_test_split(const std::string& path) {
  return !find_splits(unwrapped(path, {}), {}).labelled_test.empty();
}

std::string image_folder_for(const std::string& path, Split split, bool labelled,
                             const Names& classes, Names& notes) {
  if (!is_folder(path)) return path;
  const fs::path root = unwrapped(path, classes);
  const Splits splits = find_splits(root, classes);
  if (splits.train.empty()) {
    if (!labelled) return path;
    expect_classes_and_not_splits(root, classes);
    return root;
  }
  if (splits.is_doubtful) {
    if (!labelled) return path;
    fail(
        "{0} could be the training split, or a class beside {1}. If it is the split, name it as "
        "the data (--data {0}). If it is a class, move its images directly into it",
        splits.train.string(), listed(names_of(splits.unused)));
  }
  if (!splits.unused.empty())
    notes.push_back(fmt::format("the images in {} are not used", listed(names_of(splits.unused))));
  if (split == Split::train) return splits.train;
  if (!labelled && !splits.unlabelled_test.empty()) return splits.unlabelled_test;
  return splits.labelled_test.empty() ? splits.train : splits.labelled_test;
}

}  // namespace oarlock::io
