//===- Parse.cpp - Loading a program from a file --------------------------===//

#include "pipeline/Input/Parse.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"
#include "pipeline/Input/LaterBytecode.h"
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

static InFlightDiagnostic refuse(MLIRContext &context, StringRef path) {
  return emitError(UnknownLoc::get(&context)) << "cannot read " << path << ": ";
}

/// The bytecode reader wants its buffer as aligned as any resource in it.
static std::unique_ptr<llvm::MemoryBuffer>
alignToPage(std::unique_ptr<llvm::MemoryBuffer> buffer) {
  llvm::Align page(4096);
  if (isAddrAligned(page, buffer->getBufferStart()))
    return buffer;
  auto copy = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
      buffer->getBufferSize(), buffer->getBufferIdentifier(), page);
  llvm::copy(buffer->getBuffer(), copy->getBufferStart());
  return copy;
}

OwningOpRef<ModuleOp> raddle::parseProgram(StringRef path,
                                           llvm::SourceMgr &sources,
                                           MLIRContext &context) {
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file) {
    refuse(context, path) << file.getError().message();
    return nullptr;
  }
  return parseProgram(std::move(*file), sources, context);
}

OwningOpRef<ModuleOp>
raddle::parseProgram(std::unique_ptr<llvm::MemoryBuffer> buffer,
                     llvm::SourceMgr &sources, MLIRContext &context) {
  std::string path(buffer->getBufferIdentifier());
  const char *tooDeep = nullptr;
  if (isBytecode(*buffer)) {
    buffer = alignToPage(std::move(buffer));
  } else {
    StringRef text = buffer->getBuffer();
    if (llvm::hasUTF16ByteOrderMark({text.data(), text.size()}) ||
        text.take_front(4).contains('\0')) {
      refuse(context, path)
          << "it is UTF-16, UTF-32 or binary data; save the program as "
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
  ParserConfig config(&context);
  acceptLaterBytecode(config);
  return parseSourceFile<ModuleOp>(sources, config);
}
