#pragma once

#include <google/protobuf/message.h>

#include "onnx/import/graph.h"

/// Fields that are newer than the oldest schema that we build with.
namespace oarlock::onnx {

constexpr int kNodeOverload = 8;
constexpr int kNodeMetadata = 9;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;
constexpr int kValueInfoMetadata = 4;
constexpr int kGraphMetadata = 16;

/// The strings or messages in a field, whether or not the schema knows it.
inline Names field_bytes(const google::protobuf::Message& message, int number) {
  Names found;
  const auto* reflection = message.GetReflection();
  if (const auto* field = message.GetDescriptor()->FindFieldByNumber(number)) {
    if (!field->is_repeated()) return {reflection->GetString(message, field)};
    for (int i = 0; i < reflection->FieldSize(message, field); ++i) {
      found.push_back(reflection->GetRepeatedMessage(message, field, i).SerializeAsString());
    }
  }
  const auto& unknown = reflection->GetUnknownFields(message);
  for (int i = 0; i < unknown.field_count(); ++i) {
    const auto& field = unknown.field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED) {
      found.emplace_back(field.length_delimited());
    }
  }
  return found;
}

}  // namespace oarlock::onnx
