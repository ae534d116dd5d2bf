// Where a run's time goes, by call.
#pragma once

#include "tools/onnxc/Session.h"

#include <llvm/Support/JSON.h>

namespace onnxc::cli {

class Profile {
public:
  /// Times the calls on the session's bound inputs. `precision` picks the peak arithmetic rate.
  Profile(Session &session, std::string_view precision);

  llvm::json::Value toJson() const;
  void print() const;

private:
  std::vector<onnxc_step_profile> steps;
  /// Per second, or 0 where unknown.
  double peakBytes = 0, peakFlops = 0;
};

} // namespace onnxc::cli
