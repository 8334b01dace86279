#pragma once

#include "data/chat/chat_format.h"
#include "folders/decoder_folder.h"
#include "folders/folder_files.h"

/// What a decoder's folder says about text: its tokenizer, templates, stop tokens and sampling.
namespace oarlock::folders::decoders {

/// Reads all of those files, and parses none.
void keep_chat_files(FolderFiles& folder);

/// From the files that were kept, for a model of so many tokens.
io::ChatSettings read_chat_settings(const Files& files, std::int64_t vocabulary);
SamplingDefaults read_sampling(const Files& files);

}  // namespace oarlock::folders::decoders
