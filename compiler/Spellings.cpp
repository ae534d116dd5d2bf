#include "compiler/Spellings.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/GlobPattern.h"
#include "llvm/Support/Regex.h"

using llvm::StringRef;

namespace onnxc {
namespace {

struct Product {
  /// Of whole words in lower case. The first that matches decides.
  const char *pattern;
  int sm;
};
constexpr Product kProducts[] = {
    {"gb10|dgx spark", 121},
    {"thor", 110},
    {"g?b300", 103},
    {"g?b[12]00", 100},
    {"(rtx ?)?50[5-9]0(ti)?|rtx pro [0-9]+", 120},
    {"g?h[128]00|h20|hopper", 90},
    {"l4|l20|l40s?|(rtx ?)?40[5-9]0(ti)?|ada", 89},
    {"orin", 87},
    {"a100|a800|a30", 80},
    {"a2|a10g?|a16|a40|(rtx ?)?a[1-6][05]00|(rtx ?)?30[5-9]0(ti)?", 86},
    {"t4|(rtx ?)?20[6-8]0(ti)?|(gtx ?)?16[56]0|turing", 75},
};

StringRef takeDigits(StringRef &text) {
  StringRef digits = text.take_while(llvm::isDigit);
  text = text.drop_front(digits.size());
  return digits;
}

std::optional<std::string> takeSize(StringRef &text) {
  std::string size = "?";
  bool varies = true;
  if (!text.consume_front("?") && !text.consume_front("-1") && !text.consume_front("None")) {
    size = takeDigits(text);
    if (size.empty())
      return std::nullopt;
    varies = text.consume_front("..");
    if (varies)
      size += ".." + takeDigits(text).str();
  }
  // After a plain number, a colon is part of a name such as "input:0".
  if (varies && text.consume_front(":"))
    size += ":" + takeDigits(text).str();
  return size;
}

bool endsItem(StringRef rest) { return rest.empty() || StringRef(",; ").contains(rest.front()); }

/// The longest list that ends an item, so that the 0 in "a=1,2,0=3" is the next input's name.
std::vector<std::string> takeSizes(StringRef &text) {
  StringRef rest = text.ltrim(' '), closer = rest.consume_front("[")   ? "]"
                                             : rest.consume_front("(") ? ")"
                                                                       : "";
  std::vector<std::string> sizes;
  size_t whole = 0;
  while (std::optional<std::string> size = takeSize(rest = rest.ltrim(' '))) {
    sizes.push_back(*size);
    StringRef after = closer.empty() ? rest : rest.ltrim(", ");
    if (after.consume_front(closer) && endsItem(after)) {
      whole = sizes.size();
      text = after;
    }
    rest = rest.ltrim(' ');
    if (llvm::none_of(std::array{"x", "X", "×", "*", ","},
                      [&](StringRef times) { return rest.consume_front(times); }))
      break;
  }
  sizes.resize(whole);
  return sizes;
}

StringRef unquoted(StringRef name) {
  bool isQuoted = name.size() > 2 && name.front() == name.back() &&
                  (name.front() == '\'' || name.front() == '"');
  return isQuoted ? name.drop_front().drop_back() : name;
}

std::vector<std::string> plainSizes(std::span<const std::string> texts) {
  std::vector<std::string> plain;
  for (const std::string &text : texts) {
    std::vector<NamedSizes> items = parseNamedSizes(text);
    if (items.empty())
      plain.push_back(text);
    for (const NamedSizes &item : items)
      plain.push_back(item.name + "=" + llvm::join(item.sizes, "x"));
  }
  return plain;
}

} // namespace

std::vector<NamedSizes> parseNamedSizes(StringRef text) {
  char sign = text.contains('=') ? '=' : ':';
  std::vector<NamedSizes> items;
  for (size_t at = text.find(sign, 1); at != StringRef::npos;) {
    StringRef rest = text.drop_front(at + 1);
    std::vector<std::string> sizes = takeSizes(rest);
    if (sizes.empty()) {
      at = text.find(sign, at + 1);
      continue;
    }
    items.push_back({unquoted(text.take_front(at).trim(' ')).str(), std::move(sizes)});
    text = rest.ltrim(",; ");
    at = text.find(sign, 1);
  }
  return text.empty() ? items : std::vector<NamedSizes>();
}

std::string plainTarget(StringRef name) {
  name = name.trim();
  if (name.consume_front_insensitive("host:"))
    return "host:" + plainTarget(name);
  std::string lower = name.lower();
  if (lower == "host" || lower == "cpu")
    return "host";
  llvm::SmallVector<StringRef> parts;
  if (llvm::Regex("^(sm|compute|cc)?[-_ ]?([0-9]{1,2})[.]?([0-9])[af]?$").match(lower, &parts))
    return ("sm_" + parts[2] + parts[3]).str();
  std::ranges::replace_if(lower, std::not_fn(llvm::isAlnum), ' ');
  for (const Product &product : kProducts)
    if (llvm::Regex(fmt::format("(^| )({})( |$)", product.pattern)).match(lower))
      return fmt::format("sm_{}", product.sm);
  return name.str();
}

std::string plainNumberFormat(StringRef name) {
  std::string lower = name.trim().lower();
  StringRef bare = lower;
  bare.consume_front("torch.");
  return llvm::StringSwitch<StringRef>(bare)
      .Cases("f32", "fp32", "float32", "float", "single", "f32")
      .Cases("f16", "fp16", "float16", "half", "f16")
      .Cases("bf16", "bfloat16", "bf16")
      .Cases("tf32", "tensorfloat32", "tf32")
      .Cases("int8", "i8", "s8", "w8a8", "int8")
      .Cases("fp8", "f8", "float8", "e4m3", "float8_e4m3fn", "fp8")
      .Cases("int4", "i4", "4bit", "w4a16", "int4")
      .Default(name)
      .str();
}

CompileOptions withPlainSpellings(CompileOptions options) {
  std::vector<std::string> targets;
  for (StringRef list : options.targets)
    for (StringRef group : llvm::split(list, ';'))
      for (StringRef name : llvm::split(group, ','))
        if (!name.trim().empty())
          targets.push_back(plainTarget(name));
  options.targets = std::move(targets);
  for (std::string *format : {&options.precision, &options.io})
    if (*format = plainNumberFormat(*format); *format == "f32")
      format->clear();
  options.dims = plainSizes(options.dims);
  options.shapes = plainSizes(options.shapes);
  return options;
}

std::vector<std::string> matchNames(const std::string &pattern,
                                    std::span<const std::string> names) {
  if (llvm::is_contained(names, pattern))
    return {pattern};
  std::string escaped;
  for (char letter : pattern)
    escaped += letter == '[' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  llvm::GlobPattern glob = llvm::cantFail(llvm::GlobPattern::create(escaped));
  std::vector<std::string> matched;
  llvm::copy_if(names, std::back_inserter(matched),
                [&](const std::string &name) { return glob.match(name); });
  return matched;
}

} // namespace onnxc
