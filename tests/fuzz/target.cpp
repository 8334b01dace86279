#include "fuzz/target.h"

#include <zlib.h>

#include "data/files.h"
#include "oarlock/error.h"

namespace oarlock::fuzz {
namespace {

const io_test::Folder& scratch() {
  static const io_test::Folder folder;
  return folder;
}

}  // namespace

const std::vector<const Target*>& all_targets() {
  static const std::vector targets = {&kAdapter,   &kChat,     &kChatArray, &kConll, &kCsv,
                                      &kDecoder,   &kFolder,   &kIdx,       &kImage, &kIr,
                                      &kJsonLines, &kNpy,      &kNpz,       &kOnnx,  &kSafetensors,
                                      &kTemplate,  &kTokenizer};
  return targets;
}

bool accepts(const Target& target, const std::string& bytes) {
  const std::string path = write_scratch(target.file_name, bytes);
  return succeeds([&] { target.read(path); }, path);
}

bool succeeds(const std::function<void()>& action, std::string_view named) {
  try {
    action();
    return true;
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    const std::string message = error.what();
    expect(message.find(named) != std::string::npos, "a refusal names no file: " + message);
    return false;
  }
}

void expect(bool holds, const std::string& property) {
  if (!holds) throw std::logic_error(property);
}

std::string scratch_path(const std::string& name) { return scratch().file(name); }

std::string write_scratch(const std::string& name, const std::string& bytes) {
  // Writing over a file makes some file systems wait for the disk.
  std::filesystem::remove(scratch_path(name));
  return scratch().write(name, bytes);
}

std::string bytes_of(const std::string& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

std::string gzipped(const std::string& bytes) {
  const std::string path = write_scratch("packed.gz", "");
  gzFile file = gzopen(path.c_str(), "wb");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
  return bytes_of(path);
}

}  // namespace oarlock::fuzz
