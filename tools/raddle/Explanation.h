//===- Explanation.h - What a program costs, and why ------------*- C++ -*-===//

#ifndef RADDLE_TOOLS_RADDLE_EXPLANATION_H
#define RADDLE_TOOLS_RADDLE_EXPLANATION_H

#include "pipeline/Bufferize/CopyReason.h"
#include "pipeline/Pipeline.h"
#include "pipeline/Target/Artifact.h"

#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBufferRef.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace raddle::tool {

/// A number of bytes, as a polynomial in the extents that only a call knows.
class Size {
public:
  Size(int64_t constant = 0) { add({}, constant); }
  /// Returns the bytes of a memref with the type and the dynamic extents given.
  static Size of(mlir::Value memref);

  Size &operator+=(const Size &other);
  Size operator*(const Size &other) const;

  std::optional<int64_t> getConstant() const;
  /// Returns the value for large extents, by which sizes are compared.
  double estimate() const;
  /// Like "512 KiB" or "4*arg0[1] + 64 B".
  std::string str() const;

private:
  static Size ofExtent(mlir::OpFoldResult extent);
  void add(const std::vector<std::string> &factors, int64_t coefficient);

  std::map<std::vector<std::string>, int64_t> terms;
};

/// Lines are those of the program's file, and 0 if there is none.
struct Explanation {
  struct Kernel {
    KernelReport report;
    unsigned line;
  };
  /// A tensor that one kernel stores and another of the same block reads.
  struct Boundary {
    unsigned writeLine, readLine;
    std::string reason;
  };
  struct Copy {
    CopyReason reason;
    Size size;
    unsigned line, writeLine, readLine;
    /// How often it runs, and where.
    bool isInLoop, isConditional, isInKernel;
  };
  struct Buffer {
    enum Role { Temporary, Result, Either } role;
    Size size;
    unsigned line;
    /// The steps from which and up to which it is needed, both included.
    unsigned firstStep, lastStep;
    bool isInArena;
    std::optional<int64_t> offset;
  };
  /// A launch or a copy of the host code.
  struct Step {
    std::string name;
    unsigned line;
  };
  /// A value that the host reads from the device.
  struct Wait {
    unsigned line;
    std::string cause;
    bool isInLoop;

    bool operator==(const Wait &) const = default;
  };
  /// A row in an outline of control flow.
  struct Row {
    std::string label;
    unsigned depth, line;
    /// The rows that a block may branch to.
    std::vector<size_t> successors = {};
  };

  std::string path, entry, arch;
  /// Empty if the program is not text.
  std::vector<std::string> source;
  std::vector<Row> controlBefore, controlAfter;
  std::vector<Kernel> kernels;
  std::vector<Boundary> boundaries;
  std::vector<Copy> copies;
  std::vector<Wait> waits;
  std::vector<Step> steps;
  std::vector<Buffer> buffers;
  /// The most that the buffers other than results take at one time.
  Size peak;
  std::optional<int64_t> arenaBytes;
};

llvm::StringRef getRoleName(Explanation::Buffer::Role role);
/// Returns the peak, which is only a bound if a result's buffer depends on the
/// path.
std::string describePeak(const Explanation &explanation);
/// Says what the names in sizes mean, or nothing if there is none.
llvm::StringRef getSizeLegend(const Explanation &explanation);
/// Like "in each trip of a loop, on some paths".
std::string describeFrequency(const Explanation::Copy &copy);
/// Says what the line `readLine` of a copy is to it.
llvm::StringRef describeRead(const Explanation::Copy &copy);

/// Compiles `module`, which was parsed from `program`.
mlir::FailureOr<Explanation> explain(mlir::ModuleOp module,
                                     llvm::MemoryBufferRef program,
                                     const CompileOptions &options);

void printText(llvm::raw_ostream &os, const Explanation &explanation);
void printJson(llvm::raw_ostream &os, const Explanation &explanation);
/// Writes a page that needs no other file and no script.
void printPage(llvm::raw_ostream &os, const Explanation &explanation);

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_EXPLANATION_H
