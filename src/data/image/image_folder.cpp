#include "data/image/image_folder.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "base/error.h"
#include "base/ints.h"
#include "base/printable.h"
#include "data/checksum.h"
#include "data/image/read_image.h"
#include "data/indices.h"
#include "data/input_file.h"
#include "data/unicode.h"
#include "oarlock/io/image.h"

namespace oarlock::io {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kLargestChosenSide = 224;

bool is_hidden(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

struct Listing {
  std::vector<std::string> images;
  std::vector<std::string> others;

  void add(const fs::path& path, std::vector<fs::path> ancestors = {}) {
    if (!is_folder(path)) {
      (has_image_name(path) ? images : others).push_back(path.string());
      return;
    }
    const fs::path real = fs::canonical(path);
    if (std::ranges::count(ancestors, real) > 0) fail("{} links to its own folder", path.string());
    ancestors.push_back(real);
    for (const fs::path& entry : visible_entries(path)) add(entry, ancestors);
  }
};

/// `wanted` has -1 where the images decide.
Ints choose_shape(const std::vector<std::string>& paths, Ints wanted,
                  std::vector<std::string>& notes) {
  std::map<Ints, std::int64_t> sizes;
  std::int64_t channels = 1;
  for (const std::string& path : paths) {
    try {
      const Ints shape = inspect_image(path, Decode::header).shape;
      channels = std::max(channels, shape[0]);
      ++sizes[{shape[1], shape[2]}];
    } catch (const Error&) {
      // A damaged file is reported when it is read, unless there is no other to go by.
      if (sizes.empty() && &path == &paths.back()) throw;
    }
  }
  Ints size =
      std::ranges::max_element(sizes, {}, [](const auto& entry) { return entry.second; })->first;
  if (sizes.size() > 1) {
    const std::int64_t longest = std::max({size[0], size[1], kLargestChosenSide});
    for (std::int64_t& side : size) side = ceil_div(side * kLargestChosenSide, longest);
  }
  const Ints found = {channels, size[0], size[1]};
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (wanted[i] == -1) wanted[i] = found[i];
  }
  if (sizes.size() > 1) {
    notes.push_back(fmt::format("the images have {} different sizes: all are resized to {}x{}",
                                sizes.size(), wanted[1], wanted[2]));
  }
  return wanted;
}

}  // namespace

std::vector<fs::path> visible_entries(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) fail("cannot read the folder {}: {}", folder.string(), error.message());
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : entries) {
    if (!is_hidden(entry.path())) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

bool holds_images(const fs::path& folder) {
  std::set<fs::path> seen;
  for (std::vector<fs::path> open = {folder}; !open.empty();) {
    const fs::path next = open.back();
    open.pop_back();
    if (!seen.insert(fs::canonical(next)).second) continue;
    for (const fs::path& entry : visible_entries(next)) {
      if (is_folder(entry)) {
        open.push_back(entry);
      } else if (has_image_name(entry)) {
        return true;
      }
    }
  }
  return false;
}

std::vector<std::string> image_files(const std::string& folder) {
  Listing listing;
  listing.add(folder);
  return listing.images;
}

ImageFolder::ImageFolder(const std::string& folder, ImageFolderOptions options)
    : options_(std::move(options)) {
  Listing listing;
  std::vector<std::string> names;
  const bool is_one_file = !options_.labelled && has_image_name(folder) && !is_folder(folder);
  for (const fs::path& entry :
       is_one_file ? std::vector<fs::path>{folder} : visible_entries(folder)) {
    if (options_.labelled && !is_folder(entry)) {
      listing.others.push_back(entry.string());
      continue;
    }
    listing.add(entry);
    if (options_.labelled && listing.images.size() == names.size()) {
      notes_.push_back(fmt::format("{} has no images, so it is not a class", entry.string()));
    }
    names.resize(listing.images.size(), composed(as_utf8(entry.filename().string())));
  }
  paths_ = std::move(listing.images);
  if (paths_.empty()) {
    fail("{} has no {} images{}", folder, kImageFormats,
         options_.labelled ? " in a folder for each class" : "");
  }
  if (!listing.others.empty()) {
    notes_.push_back(fmt::format("skipped {} file(s) that are not {} images{}, such as {}",
                                 listing.others.size(), kImageFormats,
                                 options_.labelled ? " of a class" : "", listing.others.front()));
  }
  if (options_.labelled) assign_labels(folder, names);
  Ints& shape = options_.image_shape;
  if (shape.empty()) shape = {-1, -1, -1};
  if (shape.size() == 3 && std::ranges::count(shape, -1) > 0)
    shape = choose_shape(paths_, shape, notes_);
  if (shape.size() != 3 || (shape[0] != 1 && shape[0] != 3) || std::ranges::min(shape) < 1) {
    fail("images are read as [1, H, W] or [3, H, W], not {}", to_string(shape));
  }
}

void ImageFolder::assign_labels(const std::string& folder, const std::vector<std::string>& names) {
  std::vector<std::string>& classes = options_.classes;
  if (classes.empty()) classes = sorted_names(names);
  std::map<std::string, std::int64_t> labels;
  for (std::int64_t i = 0; i < std::ssize(classes); ++i) labels.emplace(classes[i], i);
  for (const std::string& name : names) {
    if (!labels.contains(name)) {
      fail("{} has a folder '{}', but the classes are: {}", folder, name, listed(classes));
    }
    labels_.push_back(labels[name]);
  }
}

std::optional<std::uint32_t> ImageFolder::checksum() const {
  Ints sizes;
  for (const std::string& path : paths_) {
    std::error_code reported_when_read;
    sizes.push_back(static_cast<std::int64_t>(fs::file_size(path, reported_when_read)));
  }
  return Checksum().add(sizes).add(labels_).value();
}

Fields ImageFolder::sample(std::int64_t index) const {
  check_indices({index}, size());
  const Ints& shape = image_shape();
  Fields fields = {
      fit_image(shape[1], shape[2], options_.fit)(read_image(paths_[index], shape[0]))};
  if (options_.labelled) fields.emplace_back(Ints{}, Ints{labels_[index]});
  return fields;
}

}  // namespace oarlock::io
