#pragma once

#include <cstdint>
#include <vector>

#include "data/chat/token_samples.h"
#include "data/checksum.h"

namespace oarlock::io {

/// Keeps 16 bytes of each sample in memory. Its tokens, beyond the first few megabytes of them, lie
/// in a temporary file without a name, which goes with the process however that ends.
class SampleStore : public TokenSamples {
 public:
  SampleStore() = default;
  ~SampleStore() override;
  SampleStore(const SampleStore&) = delete;
  SampleStore& operator=(const SampleStore&) = delete;

  void add(const TokenSample& sample);

  std::int64_t size() const override { return std::ssize(entries_); }
  TokenSample at(std::int64_t index) const override;
  std::int64_t length(std::int64_t index) const override { return entry(index).length; }
  std::int64_t trained_count(std::int64_t index) const override { return entry(index).trained; }
  std::uint32_t checksum() const override { return checksum_.value(); }

 private:
  struct Entry {
    std::int64_t first_token;
    std::int32_t length;
    std::int32_t trained;
  };

  const Entry& entry(std::int64_t index) const;
  void spill();

  std::vector<Entry> entries_;
  /// The tokens after those in the file: twice the id, and one more if it is trained.
  std::vector<std::uint32_t> recent_;
  std::int64_t spilled_ = 0;
  int file_ = -1;
  Checksum checksum_;
};

}  // namespace oarlock::io
