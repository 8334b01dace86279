#pragma once

#include <cstdint>
#include <string>
#include <vector>

/// Refuses outputs that cannot be written, or that would destroy something, before any work.
namespace oarlock::train {

/// Under a launcher, only the first process does, and so only it tries a write.
bool writes_outputs();

// These two refuse a path before the work that would be lost, and let an empty one pass. They try a
// write, since permissions say nothing of a full disk, and little to root.
/// An ordinary file of so many bytes, in a folder that exists.
void expect_room(const std::string& path, std::int64_t bytes = 1);
/// Such a file, or else a device or a pipe.
void expect_writable(const std::string& path);

/// Refuses an output that is one of `others`, or a data file in such a folder.
void expect_apart(const std::string& output, const std::vector<std::string>& others);

/// Refuses an output that would replace a file which is not `kind`: one that has neither one of the
/// `endings` nor the `beginning`, and is not empty.
void expect_same_kind(const std::string& output, const std::string& kind,
                      const std::vector<std::string>& endings, const std::string& beginning);
/// At most so many bytes. Empty unless it is an ordinary file.
std::string beginning_of(const std::string& path, std::size_t bytes);

}  // namespace oarlock::train
