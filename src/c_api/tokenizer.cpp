#include "c_api/tokenizer.h"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace ol = oarlock;
using namespace oarlock::c_api;

ol::Ints ol::c_api::ids_of(const std::int64_t* ids, std::int64_t count) {
  if (count_or(count, 0, "the count of ids") == 0) return {};
  return {given(ids, "ids"), given(ids, "ids") + count};
}

oarlock_status* oarlock_tokenizer_load(const char* path, oarlock_tokenizer** tokenizer) {
  return guarded([&] {
    oarlock_tokenizer*& result = cleared(tokenizer, "tokenizer");
    result = new oarlock_tokenizer{ol::io::Tokenizer::from_file(given(path, "path"))};
  });
}

void oarlock_tokenizer_free(oarlock_tokenizer* tokenizer) { delete tokenizer; }

oarlock_status* oarlock_tokenizer_encode(const oarlock_tokenizer* tokenizer, const char* text,
                                         int64_t bytes, int32_t add_special_tokens, int64_t** ids,
                                         int64_t* count) {
  return guarded([&] {
    int64_t*& result = cleared(ids, "ids");
    *given(count, "count") = 0;
    const std::string_view view(given(text, "text"), count_or(bytes, 0, "bytes"));
    const ol::Ints found =
        given(tokenizer, "tokenizer")
            ->tokenizer.encode(view, {}, {.add_special_tokens = add_special_tokens != 0})
            .ids;
    result = new int64_t[found.size()];
    std::ranges::copy(found, result);
    *count = std::ssize(found);
  });
}

void oarlock_ids_free(int64_t* ids) { delete[] ids; }

oarlock_status* oarlock_tokenizer_decode(const oarlock_tokenizer* tokenizer, const int64_t* ids,
                                         int64_t count, int32_t skip_special_tokens, char** text,
                                         int64_t* bytes) {
  return guarded([&] {
    char*& result = cleared(text, "text");
    const std::string found = given(tokenizer, "tokenizer")
                                  ->tokenizer.decode(ids_of(ids, count), skip_special_tokens != 0);
    result = static_cast<char*>(std::malloc(found.size() + 1));
    if (result == nullptr) throw std::bad_alloc();
    std::copy_n(found.c_str(), found.size() + 1, result);
    if (bytes != nullptr) *bytes = std::ssize(found);
  });
}
