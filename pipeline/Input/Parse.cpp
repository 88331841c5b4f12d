//===- Parse.cpp - Loading a program from a file --------------------------===//

#include "pipeline/Input/Parse.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "pipeline/Input/LaterBytecode.h"
#include "pipeline/Input/Prescan.h"
#include "pipeline/Limits/Limits.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
using namespace raddle;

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

/// Unlike MLIR's own way to a module, this verifies nothing.
static OwnedModule parseUnverified(const SharedSources &sources,
                                   MLIRContext &context) {
  context.allowUnregisteredDialects();
  ParserConfig config(&context, /*verifyAfterParse=*/false);
  acceptLaterBytecode(config);
  ScopedDiagnosticHandler explain(&context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error &&
        isBytecode(*sources->getMemoryBuffer(sources->getMainFileID())))
      diagnostic.attachNote() << "the bytecode is damaged, or MLIR 22 cannot "
                                 "read it; try the program as text";
    return failure();
  });
  Block block;
  LocationAttr start;
  if (failed(parseSourceFile(sources, &block, config, &start)))
    return nullptr;
  if (llvm::hasSingleElement(block) && isa<ModuleOp>(block.front())) {
    auto module = cast<ModuleOp>(block.front());
    module->remove();
    return module;
  }
  auto module = ModuleOp::create(start);
  module.getBody()->getOperations().splice(module.getBody()->end(),
                                           block.getOperations());
  return module;
}

OwnedModule raddle::parseProgram(StringRef path, const SharedSources &sources,
                                 MLIRContext &context) {
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file) {
    refuse(context, path) << file.getError().message();
    return nullptr;
  }
  return parseProgram(std::move(*file), sources, context);
}

OwnedModule raddle::parseProgram(std::unique_ptr<llvm::MemoryBuffer> buffer,
                                 const SharedSources &sources,
                                 MLIRContext &context) {
  std::string path(buffer->getBufferIdentifier());
  std::optional<TextFault> fault;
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
    fault = prescan(buffer->getBuffer());
  }
  sources->AddNewSourceBuffer(std::move(buffer), SMLoc());

  if (fault) {
    auto [line, column] = sources->getLineAndColumn(fault->place);
    emitError(FileLineColLoc::get(&context, path, line, column),
              fault->message);
    return nullptr;
  }
  OwnedModule module = parseUnverified(sources, context);
  if (!module || failed(limits::checkNesting(*module)) ||
      failed(verify(*module)))
    return nullptr;
  return module;
}
