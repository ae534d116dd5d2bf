// A .npz file is a zip archive of NAME.npy files.
#include "runtime/refit/Parallel.h"
#include "runtime/refit/files/Files.h"

#include <charconv>
#include <regex>
#include <zlib.h>

namespace onnxc::refit {
namespace {

struct Member {
  std::string name;
  uint64_t method, checksum, size, storedSize, offset;
};

std::vector<Member> listMembers(Bytes zip) {
  constexpr uint64_t kEntry = 0x02014b50, kLocator64 = 0x07064b50, kLocatorBytes = 20;
  size_t end = textOf(zip).rfind("PK\5\6");
  if (end == std::string_view::npos)
    refuse("the .npz file is truncated or damaged");
  uint64_t count = numberAt(zip, end + 10, 2), at = numberAt(zip, end + 16, 4);
  if (end >= kLocatorBytes && numberAt(zip, end - kLocatorBytes, 4) == kLocator64) {
    Bytes end64 = partOf(zip, numberAt(zip, end - kLocatorBytes + 8, 8), 56);
    count = numberAt(end64, 32, 8), at = numberAt(end64, 48, 8);
  }
  std::vector<Member> members;
  while (members.size() < count) {
    Bytes entry = partOf(zip, at, 46);
    if (numberAt(entry, 0, 4) != kEntry)
      refuse("the .npz file is damaged");
    Bytes name = partOf(zip, at + entry.size(), numberAt(entry, 28, 2));
    Bytes extra = partOf(zip, at + entry.size() + name.size(), numberAt(entry, 30, 2));
    Member member{std::string(textOf(name)), numberAt(entry, 10, 2), numberAt(entry, 16, 4),
                  numberAt(entry, 24, 4),    numberAt(entry, 20, 4), numberAt(entry, 42, 4)};
    // The extra field numbered 1 has what does not fit 32 bits.
    for (uint64_t field = 0; field < extra.size(); field += 4 + numberAt(extra, field + 2, 2)) {
      uint64_t next = field + 4;
      for (uint64_t *number : {&member.size, &member.storedSize, &member.offset})
        if (numberAt(extra, field, 2) == 1 && *number == UINT32_MAX)
          *number = numberAt(extra, std::exchange(next, next + 8), 8);
    }
    members.push_back(std::move(member));
    at += entry.size() + name.size() + extra.size() + numberAt(entry, 32, 2);
  }
  return members;
}

bool inflateAll(Bytes from, std::span<std::byte> to) {
  z_stream stream{};
  stream.next_in = reinterpret_cast<Bytef *>(const_cast<std::byte *>(from.data()));
  stream.next_out = reinterpret_cast<Bytef *>(to.data());
  int status = inflateInit2(&stream, -MAX_WBITS);
  while (status == Z_OK) {
    stream.avail_in = std::min<uint64_t>(from.size() - stream.total_in, UINT32_MAX);
    stream.avail_out = std::min<uint64_t>(to.size() - stream.total_out, UINT32_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  return status == Z_STREAM_END && stream.total_out == to.size();
}

/// As a tensor of its bytes.
Tensor extract(const format::MappedFile &zip, const Member &member) {
  constexpr uint64_t kMostCompression = 1032;
  Bytes header = partOf(zip.bytes, member.offset, 30);
  uint64_t start = member.offset + 30 + numberAt(header, 26, 2) + numberAt(header, 28, 2);
  Tensor file{.type = format::ElementType::U8,
              .shape = {static_cast<int64_t>(member.size)},
              .bytes = partOf(zip.bytes, start, member.storedSize),
              .owner = zip.mapping};
  Bytes stored = file.bytes;
  bool isWhole = member.method == 0 ||
                 (member.method == Z_DEFLATED && member.size / kMostCompression <= stored.size() &&
                  inflateAll(stored, {file.allocate(), member.size}));
  if (!isWhole || crc32_z(0, reinterpret_cast<const Bytef *>(file.bytes.data()),
                          file.bytes.size()) != member.checksum)
    refuse("{:?} is damaged, or compressed otherwise than NumPy does", member.name);
  return file;
}

/// Magic, version, the header's length, the header as a Python dict, and the elements.
Tensor parseNpy(Tensor tensor) {
  using enum format::ElementType;
  static const std::map<std::string, format::ElementType> kTypes = {
      {"b1", Bool}, {"i1", I8},  {"i2", I16}, {"i4", I32}, {"i8", I64}, {"u1", U8},
      {"u2", U16},  {"u4", U32}, {"u8", U64}, {"f2", F16}, {"f4", F32}, {"f8", F64}};
  static const std::regex kHeader(
      R"(\{'descr': '([<>|=])(\w+)', 'fortran_order': (\w+), 'shape': \(([\d, ]*)\))");
  static const std::regex kNumber(R"(\d+)");
  constexpr size_t kMaxHeader = 1024;

  uint64_t lengthBytes = numberAt(tensor.bytes, 6, 1) == 1 ? 2 : 4;
  Bytes header = partOf(tensor.bytes, 8 + lengthBytes, numberAt(tensor.bytes, 8, lengthBytes));
  std::string text(textOf(header).substr(0, kMaxHeader));
  std::smatch fields;
  if (!std::regex_search(text, fields, kHeader) || !kTypes.contains(fields[2]))
    refuse("array {:?} is not of booleans, integers or floats", tensor.name);
  tensor.type = kTypes.at(fields[2]);
  tensor.shape.clear();
  for (std::sregex_iterator size(fields[4].first, fields[4].second, kNumber), end; size != end;
       ++size)
    std::from_chars(&*(*size)[0].first, &*(*size)[0].second, tensor.shape.emplace_back(-1));
  tensor.bytes = tensor.bytes.subspan(8 + lengthBytes + header.size());
  checkByteCount(tensor);
  if (fields[1] == ">") {
    Tensor swapped = tensor;
    std::byte *to = swapped.allocate();
    int64_t width = format::bytesOf(tensor.type);
    for (auto from = tensor.bytes.begin(); from != tensor.bytes.end(); from += width)
      to = std::reverse_copy(from, from + width, to);
    tensor = swapped;
  }
  if (fields[3] != "True")
    return tensor;
  std::ranges::reverse(tensor.shape);
  return transposed(tensor);
}

} // namespace

std::vector<Tensor> readNpz(const format::MappedFile &file) {
  constexpr std::string_view kSuffix = ".npy";
  std::vector<Member> members = listMembers(file.bytes);
  std::vector<Tensor> tensors(members.size());
  inParallel(members.size(), [&](size_t i) {
    const std::string &name = members[i].name;
    if (!name.ends_with(kSuffix))
      refuse("it is a zip archive that holds {:?}, and no .npz file; save a PyTorch checkpoint "
             "as .safetensors",
             name);
    Tensor npy = extract(file, members[i]);
    npy.name = name.substr(0, name.size() - kSuffix.size());
    tensors[i] = parseNpy(std::move(npy));
  });
  return tensors;
}

} // namespace onnxc::refit
