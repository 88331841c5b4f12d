//===- Outputs.h - Writes all files or none ---------------------*- C++ -*-===//

#ifndef RADDLE_TOOLS_RADDLE_OUTPUTS_H
#define RADDLE_TOOLS_RADDLE_OUTPUTS_H

#include "mlir/IR/MLIRContext.h"
#include "mlir/Support/LLVM.h"

#include <string>
#include <vector>

namespace raddle::tool {

/// The files of one command. Each is written under a temporary name beside its
/// place, and they are renamed only when all are complete.
class Outputs {
public:
  /// No output may replace the file `program`.
  Outputs(mlir::MLIRContext *context, llvm::StringRef program)
      : context(context), program(program) {}
  Outputs(const Outputs &) = delete;
  ~Outputs();

  /// The path "-" is standard output.
  void add(llvm::StringRef path, std::string contents);
  mlir::LogicalResult write();

private:
  struct File {
    std::string path;
    std::string contents;
    /// Both are empty for a pipe or a device, which cannot be replaced.
    std::string place = {};
    std::string temporary = {};
  };

  mlir::LogicalResult stage(File &file);
  mlir::LogicalResult check(const File &file, std::error_code error) const;

  mlir::MLIRContext *context;
  std::string program;
  std::vector<File> files;
};

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_OUTPUTS_H
