#include "data/chat/sample_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <system_error>

#include "base/error.h"

namespace oarlock::io {
namespace {

constexpr std::size_t kTokensInMemory = 1U << 19U;
constexpr std::int64_t kTokenBytes = sizeof(std::uint32_t);

[[noreturn]] void refuse_file(const std::error_code& error) {
  fail("cannot keep the data's tokens in a temporary file: {}. TMPDIR names its folder",
       error.message());
}

int unnamed_file() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "oarlock-XXXXXX";
  if (error) refuse_file(error);
  const int file = mkostemp(path.data(), O_CLOEXEC);
  if (file < 0) refuse_file({errno, std::generic_category()});
  unlink(path.c_str());
  return file;
}

/// `pread` and `pwrite` may stop short.
template <class Transfer, class Byte>
void transfer_all(const Transfer& transfer, int file, std::span<Byte> bytes, std::int64_t offset) {
  while (!bytes.empty()) {
    const ssize_t count = transfer(file, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) refuse_file({count < 0 ? errno : EIO, std::generic_category()});
    bytes = bytes.subspan(count);
    offset += count;
  }
}

}  // namespace

SampleStore::~SampleStore() {
  if (file_ >= 0) close(file_);
}

void SampleStore::add(const TokenSample& sample) {
  const std::size_t length = sample.ids.size();
  if (length > INT32_MAX) fail("a sample has more than 2^31 tokens");
  if (recent_.size() >= kTokensInMemory) spill();
  entries_.push_back({spilled_ + std::ssize(recent_), static_cast<std::int32_t>(length),
                      static_cast<std::int32_t>(std::ranges::count(sample.trained, true))});
  for (std::size_t i = 0; i < length; ++i) {
    if (sample.ids[i] < 0 || sample.ids[i] > INT32_MAX)
      fail("the id {} is past the limit of 2^31", sample.ids[i]);
    recent_.push_back(static_cast<std::uint32_t>(2 * sample.ids[i] + (sample.trained[i] ? 1 : 0)));
  }
  checksum_.add(Ints{entries_.back().length})
      .add_bytes(std::as_bytes(std::span(recent_).last(length)));
}

void SampleStore::spill() {
  if (file_ < 0) file_ = unnamed_file();
  transfer_all(pwrite, file_, std::as_bytes(std::span(recent_)), spilled_ * kTokenBytes);
  spilled_ += std::ssize(recent_);
  recent_.clear();
}

const SampleStore::Entry& SampleStore::entry(std::int64_t index) const {
  if (index < 0 || index >= size()) fail("there is no sample {} among {}", index, size());
  return entries_[index];
}

TokenSample SampleStore::at(std::int64_t index) const {
  const Entry& where = entry(index);
  std::vector<std::uint32_t> tokens(where.length);
  if (where.first_token < spilled_) {
    transfer_all(pread, file_, std::as_writable_bytes(std::span(tokens)),
                 where.first_token * kTokenBytes);
  } else {
    std::copy_n(recent_.begin() + (where.first_token - spilled_), where.length, tokens.begin());
  }
  TokenSample sample;
  for (const std::uint32_t token : tokens) {
    sample.ids.push_back(token / 2);
    sample.trained.push_back(token % 2 == 1);
  }
  return sample;
}

}  // namespace oarlock::io
