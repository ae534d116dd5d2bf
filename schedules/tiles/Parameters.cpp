#include "schedules/tiles/Parameters.h"

using namespace mlir;

namespace onnxc::schedules {

Parameters parametersOf(std::initializer_list<std::pair<StringRef, int>> all) {
  Parameters numbers;
  for (auto [name, number] : all)
    numbers[name] = number;
  return numbers;
}

bool readParameters(Schedule &s, ArrayRef<std::string> words, Parameters &numbers) {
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

std::string printParameters(const Parameters &numbers) {
  std::string text;
  for (auto [name, number] : numbers)
    text += fmt::format(" {}={}", name.str(), number);
  return text;
}

} // namespace onnxc::schedules
