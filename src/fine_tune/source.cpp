#include "fine_tune/source.h"

#include "base/error.h"
#include "oarlock/onnx/export.h"

namespace oarlock::fine_tune {

void Source::export_onnx(const Network& network, const std::filesystem::path& path,
                         const Metadata& metadata) const {
  onnx::export_network(network.exported, path, network.body.inputs,
                       {network.body.output_names, metadata});
}

void Source::expect_writable(const std::filesystem::path& /*path*/) const {
  throw UsageError("--out must end in .onnx or .safetensors");
}

void Source::write(const Network& /*network*/, const std::filesystem::path& /*path*/,
                   const DataSpec& /*spec*/) const {
  throw_internal("a source that accepts a path must be able to write it");
}

}  // namespace oarlock::fine_tune
