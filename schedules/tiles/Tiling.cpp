#include "schedules/tiles/Tiling.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

using Numbers = llvm::MapVector<StringRef, int>;
constexpr int kTeamWarps = Tiling::kTeamWarps;

Numbers numbersOf(const Tiling &t, Spelling spelling) {
  auto listed = [](std::initializer_list<std::pair<StringRef, int>> all) {
    Numbers numbers;
    for (auto [name, number] : all)
      numbers[name] = number;
    return numbers;
  };
  int firstGroups = t.firstWarps / kTeamWarps;
  if (spelling == Spelling::Warps)
    return listed({{"row-warps", t.firstWarps},
                   {"key-warps", t.termTeams},
                   {"warp-keys", t.terms / t.termTeams},
                   {"stages", t.stages},
                   {"cluster", t.split}});
  if (spelling == Spelling::Groups)
    return listed({{"rows", t.rows},
                   {"columns", t.columns},
                   {"depth", t.terms},
                   {"stages", t.stages},
                   {"split", t.split},
                   {"row-groups", t.swapped ? t.secondTeams : firstGroups},
                   {"column-groups", t.swapped ? firstGroups : t.secondTeams},
                   {"depth-groups", t.termTeams},
                   {"window", t.window}});
  return listed({{"rows", t.rows},
                 {"columns", t.columns},
                 {"depth", t.terms},
                 {"stages", t.stages},
                 {"groups", firstGroups},
                 {"persistent", t.pipeline == Pipeline::Persistent},
                 {"multicast", t.multicast},
                 {"split", t.split},
                 {"window", t.window},
                 {"swapped", t.swapped}});
}

bool readNumbers(Schedule &s, ArrayRef<std::string> words, Numbers &numbers) {
  constexpr int kLargest = 4096;
  std::set<StringRef> given;
  for (StringRef word : words) {
    auto [name, text] = word.split('=');
    auto *found = numbers.find(name);
    if (found == numbers.end())
      return s.fail("`{}` is no parameter; they are {}", name.str(),
                    llvm::join(llvm::make_first_range(numbers), ", "));
    bool isFlag = llvm::is_contained({"window", "persistent", "swapped"}, name);
    int least = isFlag ? 0 : 1, most = isFlag ? 1 : kLargest;
    if (text.getAsInteger(10, found->second) || found->second < least || found->second > most)
      return s.fail("`{}` needs a number from {} to {}", name.str(), least, most);
    if (!given.insert(found->first).second)
      return s.fail("`{}` is given twice", name.str());
  }
  for (StringRef name : llvm::make_first_range(numbers))
    if (!given.contains(name))
      return s.fail("the parameter `{}` is missing", name.str());
  return true;
}

} // namespace

Tiling withGroups(Tiling t, const TileProgram &program, std::array<int, 3> groups) {
  t.swapped = program.widens || (program.isProduct && t.rows / groups[0] % Tiling::kSlabRows != 0);
  t.firstWarps = groups[t.swapped ? 1 : 0] * kTeamWarps;
  t.secondTeams = groups[t.swapped ? 0 : 1];
  t.termTeams = groups[2];
  return t;
}

int widestColumns(const Schedule &s, const TileProgram &program) {
  constexpr int64_t kMaxWidth = 256, kMultiple = 16;
  int64_t all = s.typical(s.axes().extent(program.dimensions.columns));
  return static_cast<int>(
      llvm::alignTo(llvm::divideCeil(all, llvm::divideCeil(all, kMaxWidth)), kMultiple));
}

std::optional<Tiling> parseTiling(Schedule &s, const TileProgram &program, Spelling spelling,
                                  ArrayRef<std::string> words) {
  Numbers n = numbersOf({}, spelling);
  if (!readNumbers(s, words, n))
    return std::nullopt;
  if (spelling == Spelling::Warps)
    return Tiling{.rows = n["row-warps"] * Tiling::kWarpRows,
                  .columns = widestColumns(s, program),
                  .terms = n["key-warps"] * n["warp-keys"],
                  .firstWarps = n["row-warps"],
                  .termTeams = n["key-warps"],
                  .stages = n["stages"],
                  .split = n["cluster"]};
  Tiling t = {.rows = n["rows"],
              .columns = n["columns"],
              .terms = n["depth"],
              .stages = n["stages"],
              .split = n["split"],
              .window = n["window"] != 0};
  if (spelling == Spelling::Groups)
    return withGroups(t, program, {n["row-groups"], n["column-groups"], n["depth-groups"]});
  t.pipeline = n["persistent"] ? Pipeline::Persistent : Pipeline::Light;
  t.swapped = n["swapped"];
  t.firstWarps = n["groups"] * kTeamWarps;
  t.multicast = n["multicast"];
  return t;
}

std::string printTiling(const Tiling &tiling, Spelling spelling) {
  std::string text;
  for (auto [name, number] : numbersOf(tiling, spelling))
    text += fmt::format(" {}={}", name.str(), number);
  return text;
}

} // namespace onnxc::schedules
