//===- Parse.cpp - Loading a program from a file --------------------------===//

#include "pipeline/Input/Parse.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;

/// The parser, the printer and most passes recurse once for each level.
static constexpr int kMaxNesting = 10'000;

/// Returns the first bracket of `text` that is nested too deeply, or null.
static const char *findExcessNesting(StringRef text) {
  int depth = 0;
  while (!text.empty()) {
    if (text.consume_front("//")) {
      text = text.substr(text.find_first_of("\r\n"));
    } else if (text.consume_front("\"")) {
      do
        text = text.substr(text.find_first_of("\"\\\n"));
      while (text.starts_with("\\") && !(text = text.substr(2)).empty());
      text = text.substr(1);
    } else if (!text.consume_front("->") && !text.consume_front("<=") &&
               !text.consume_front(">=")) {
      if (StringRef("([{<").contains(text.front()) && ++depth > kMaxNesting)
        return text.data();
      if (StringRef(")]}>").contains(text.front()) && depth > 0)
        --depth;
      text = text.drop_front();
    }
  }
  return nullptr;
}

OwningOpRef<ModuleOp> raddle::parseProgram(StringRef path,
                                           llvm::SourceMgr &sources,
                                           MLIRContext &context) {
  auto refuse = [&] {
    return emitError(UnknownLoc::get(&context))
           << "cannot read " << path << ": ";
  };
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file) {
    refuse() << file.getError().message();
    return nullptr;
  }
  std::unique_ptr<llvm::MemoryBuffer> buffer = std::move(*file);

  const char *tooDeep = nullptr;
  if (!isBytecode(*buffer)) {
    StringRef text = buffer->getBuffer();
    if (llvm::hasUTF16ByteOrderMark({text.data(), text.size()}) ||
        text.take_front(4).contains('\0')) {
      refuse() << "it is UTF-16, UTF-32 or binary data; save the program as "
                  "UTF-8 text or as MLIR bytecode";
      return nullptr;
    }
    if (text.consume_front("\xEF\xBB\xBF"))
      buffer = llvm::MemoryBuffer::getMemBufferCopy(text, path);
    tooDeep = findExcessNesting(buffer->getBuffer());
  }
  sources.AddNewSourceBuffer(std::move(buffer), SMLoc());

  if (tooDeep) {
    auto [line, column] =
        sources.getLineAndColumn(SMLoc::getFromPointer(tooDeep));
    emitError(FileLineColLoc::get(&context, path, line, column))
        << "regions and brackets are nested more than " << kMaxNesting
        << " deep";
    return nullptr;
  }
  context.allowUnregisteredDialects();
  return parseSourceFile<ModuleOp>(sources, &context);
}
