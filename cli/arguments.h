#pragma once

namespace oarlock::cli {

/// Runs the command that the arguments name. False for a wrong call, which it has explained.
bool run_command(int argc, char** argv);

}  // namespace oarlock::cli
