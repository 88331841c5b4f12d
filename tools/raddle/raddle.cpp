//===- raddle.cpp - The raddle command ------------------------------------===//
//
// docs/command.md is the manual.
//
//===----------------------------------------------------------------------===//

#include "tools/raddle/Library.h"

int main(int argc, char **argv) {
  return raddle::library::runCommand(argc, argv);
}
