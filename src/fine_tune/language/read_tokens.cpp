#include "fine_tune/language/read_tokens.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "fine_tune/language/next_tokens.h"
#include "oarlock/usage_error.h"

namespace oarlock::fine_tune {
namespace {

/// Many models take over 100,000 tokens, and a text cut into such samples would fit no memory.
constexpr std::int64_t kUsualMaxLength = 2048;

}  // namespace

io::Data read_tokens(const std::string& path, const io::DataOptions& options,
                     const folders::DecoderFolder& folder, std::optional<std::int64_t> max_length) {
  if (options.labels == io::Labels::none)
    throw UsageError("a language model does not predict a label: use `generate`");
  const std::initializer_list<std::pair<const char*, bool>> flags = {
      {"--label", !options.label.empty()},
      {"--mean or --std", options.scaling.has_value()},
      {"--standardize", options.standardize}};
  for (const auto& [flag, is_given] : flags) {
    if (is_given) throw UsageError(fmt::format("{} has no effect on a language model", flag));
  }
  const folders::DecoderSizes& sizes = folder.decoder()->sizes();
  const std::int64_t longest = std::min(max_length.value_or(kUsualMaxLength), sizes.max_positions);
  io::OpenedSamples opened = io::open_token_samples(path, folder.chat(),
                                                    {.max_length = longest,
                                                     .encoding = options.encoding,
                                                     .columns = options.inputs,
                                                     .vocabulary = sizes.vocabulary});
  return {.dataset = std::make_shared<NextTokens>(opened.samples, std::move(opened.group_starts)),
          .notes = std::move(opened.notes),
          .lines = std::move(opened.lines),
          .label_kind = io::Labels::classes};
}

}  // namespace oarlock::fine_tune
