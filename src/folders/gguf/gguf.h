#pragma once

#include <string>
#include <vector>

#include "data/chat/chat_format.h"
#include "folders/decoders/settings.h"
#include "formats/gguf.h"
#include "formats/tensor_source.h"

/// A decoder in the terms of llama.cpp. What llama.cpp would compute differently is refused,
/// unless that shows only on some inputs. Then it is added to `notes`.
namespace oarlock::folders::gguf {

/// From a name that `--dtype` takes.
formats::GgufType parse_type(const std::string& dtype);

/// The keys that describe the network, whose matrices have this type.
formats::GgufMetadata architecture_keys(const decoders::Settings& settings, formats::GgufType type,
                                        Names& notes);
/// The keys that describe the tokenizer, the templates and the stop tokens.
formats::GgufMetadata vocabulary_keys(const io::ChatFormat& chat, std::int64_t vocabulary_size,
                                      Names& notes);
/// From what `decoders::weight_sources` gives. `settings` must outlast the result.
std::vector<formats::GgufTensor> tensors_of(const formats::TensorSources& weights,
                                            const decoders::Settings& settings,
                                            formats::GgufType type);

}  // namespace oarlock::folders::gguf
