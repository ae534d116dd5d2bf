#include "compiler/tune/TimingCache.h"

#include "runtime/format/OutputFile.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <fmt/format.h>

namespace json = llvm::json;

namespace onnxc::tune {

static constexpr int64_t kVersion = 1;
using Winner = TimingCache::Entry::Winner;

struct Record {
  TimingCache::Key key;
  TimingCache::Entry entry;
};

static bool fromJSON(const json::Value &value, Record &record, json::Path path) {
  auto &[key, entry] = record;
  json::ObjectMapper fields(value, path);
  if (!fields)
    return false;
  const json::Object &object = *value.getAsObject();
  entry.winner = object.get("schedule") ? Winner::Kernel
                 : object.get("tactic") ? Winner::Tactic
                                        : Winner::Default;
  return fields.map("kernel", key.kernel) && fields.map("call", key.call) &&
         fields.map("bucket", key.bucket) && fields.map("target", key.target) &&
         fields.map("gpu", entry.gpu) && fields.map("library_version", entry.libraryVersion) &&
         fields.mapOptional("schedule", entry.directives) &&
         fields.mapOptional("condition", entry.condition) &&
         fields.mapOptional("tactic", entry.tactic) &&
         fields.mapOptional("microseconds_saved", entry.microsecondsSaved);
}

static json::Object toJson(const TimingCache::Key &key, const TimingCache::Entry &entry) {
  json::Object object{{"kernel", key.kernel},
                      {"call", key.call},
                      {"bucket", key.bucket},
                      {"target", key.target},
                      {"gpu", entry.gpu},
                      {"library_version", entry.libraryVersion},
                      {"microseconds_saved", entry.microsecondsSaved}};
  if (entry.winner == Winner::Kernel) {
    object["schedule"] = entry.directives;
    object["condition"] = entry.condition;
  }
  if (entry.winner == Winner::Tactic)
    object["tactic"] = entry.tactic;
  return object;
}

TimingCache TimingCache::read(const std::filesystem::path &path) {
  auto refuse = [&](const std::string &why) {
    return std::runtime_error(fmt::format(
        "cannot use the timing cache {}, which is left as it is: {}", path.string(), why));
  };
  auto file = llvm::MemoryBuffer::getFile(path.string());
  if (file.getError() == std::errc::no_such_file_or_directory)
    return {};
  if (!file)
    throw refuse(file.getError().message());
  llvm::StringRef text = (*file)->getBuffer();
  text.consume_front("\xef\xbb\xbf");
  llvm::Expected<json::Value> value = json::parse(text);
  if (!value)
    throw refuse("it is damaged: " + llvm::toString(value.takeError()));

  json::Path::Root root("the file");
  json::ObjectMapper fields(*value, root);
  int64_t version = 0;
  std::vector<Record> records;
  if (fields && fields.map("version", version) && version != kVersion)
    throw refuse(
        fmt::format("it has version {}, and this onnxc reads version {}", version, kVersion));
  if (version != kVersion || !fields.map("entries", records))
    throw refuse("it is damaged: " + llvm::toString(root.getError()));
  TimingCache cache;
  for (const auto &[key, entry] : records)
    cache.entries[key] = entry;
  return cache;
}

void TimingCache::write(const std::filesystem::path &path) const {
  json::Array records;
  for (const auto &[key, entry] : entries)
    records.push_back(toJson(key, entry));
  json::Value whole = json::Object{{"version", kVersion}, {"entries", std::move(records)}};
  format::writeWhole(path, llvm::formatv("{0:1}\n", whole).str());
}

} // namespace onnxc::tune
