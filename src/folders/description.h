#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "folders/families/family.h"
#include "folders/folder_files.h"
#include "oarlock/io/image.h"
#include "oarlock/io/text.h"

/// What the settings of a folder say, in the same terms for each library that writes folders.
namespace oarlock::folders {

struct Head {
  /// 0 if there is no head.
  std::int64_t outputs = 0;
  /// One for each output, or none if they only have numbers.
  Names labels{};
  /// "cross_entropy", "bce" or "mse".
  std::string loss = "cross_entropy";

  friend bool operator==(const Head&, const Head&) = default;
};

struct ImageSettings {
  /// [C, H, W].
  Ints shape;
  io::ImageFit fit{};
  /// Of pixels from 0 to 1.
  io::Normalization scaling{};
};

/// What training may have changed in a folder's settings.
struct Changes {
  /// A head in the place of the folder's, or its own with other labels.
  std::optional<Head> head{};
  std::optional<std::int64_t> max_length{};
  std::optional<io::Normalization> scaling{};
};

struct Description {
  Architecture architecture;
  Head head{};
  /// Whether its head, or a new one, scores each token and not each sample.
  bool tags_words = false;
  /// It truncates to the length that the folder asks for.
  std::optional<io::Tokenizer> tokenizer{};
  std::optional<ImageSettings> image{};

  /// In Transformers, what a classifier calls its base model: "bert". Layers always have that name
  /// in front, and a checkpoint of the base model alone does not.
  std::string base_model{};
  /// Whether the checkpoint is the base model's even with a head, which then is a module.
  bool always_base_model = false;
  /// Sublayers whose weights lie in a folder of their own: each one's folder, by its name.
  std::map<std::string, std::string> modules{};

  /// The folder's files, with the changes made.
  Files (*changed)(Files files, const Description& description, const Changes& changes) = nullptr;
};

/// By whichever of the libraries below wrote the folder. It reads no weights, and makes its
/// parameters without values.
Description describe(FolderFiles& folder);
/// A text encoder for a head of the other kind than `describe` gives: one for tokens, or for texts.
Description describe_for_other_head(FolderFiles& folder, bool tags_words);

/// What sentence-transformers sets over the tokenizer's own settings.
struct TextOverrides {
  std::optional<std::int64_t> max_length{};
  bool lowercase = false;
};

/// From sentence_bert_config.json.
TextOverrides text_overrides(const Config& config);

Description describe_transformers(FolderFiles& folder, const TextOverrides& text = {});
Description describe_sentence_transformers(FolderFiles& folder);
Description describe_timm(FolderFiles& folder);

/// From timm's config.json.
ImageSettings timm_image_settings(const Config& config);

// The parts of a Transformers folder.

Files changed_transformers(Files files, const Description& description, const Changes& changes);
/// The head that a config's `id2label` and `problem_type` describe.
Head head_in(const Config& config);
/// Nothing if the folder has no tokenizer.
std::optional<io::Tokenizer> read_tokenizer(FolderFiles& folder, std::int64_t max_positions,
                                            const TextOverrides& overrides);
/// Nothing if the folder has no preprocessor_config.json.
std::optional<ImageSettings> read_image_processor(FolderFiles& folder,
                                                  const std::string& model_type,
                                                  std::int64_t channels);
/// A mean and a deviation for each channel, or one for all.
io::Normalization read_scaling(const Config& config, const std::string& mean_key,
                               const std::string& std_key, const io::Normalization& fallback,
                               std::int64_t channels);
/// With one number for each channel, as the libraries expect.
io::Normalization per_channel(io::Normalization scaling, std::int64_t channels);

}  // namespace oarlock::folders
